"""Redis is healthy, but connections drop or go silent, or another server becomes the primary."""

import asyncio
import time
from contextlib import suppress

import pytest
from redis import ResponseError
from redis.asyncio import Redis, Sentinel

from tests.support.processes import redis_server
from turnloom.relay import RedisRelay, RelayError

from .network import Endpoint
from .producers import Producer, chat, fill_pool, read, read_through, soon, until


@pytest.fixture
def servers():
    with (
        redis_server("--repl-diskless-sync-delay", "0") as primary,
        redis_server("--repl-diskless-sync-delay", "0", "--replicaof", "127.0.0.1", primary.port) as replica,
    ):
        yield primary, replica
        for server in (primary, replica):  # Asked to stop, a primary would wait for its replica to catch up.
            server.kill()


@pytest.fixture
async def endpoint(servers, opened):
    return await opened(Endpoint(servers[0].port))


async def command(server, *words):
    async with Redis.from_url(server.url) as admin:
        return await admin.execute_command(*words)


async def replicated(primary, replica):
    await command(primary, "SET", "mark", mark := str(time.monotonic()).encode())

    async def has_mark():
        with suppress(ConnectionError):
            return await command(replica, "EXISTS", "mark") and await command(replica, "GET", "mark") == mark

    await until(has_mark)


async def switch(endpoint, old, new):
    """A managed failover: the name leads to the new primary, and the old one keeps its clients as a replica."""
    await command(new, "REPLICAOF", "NO", "ONE")
    endpoint.port = new.port
    await command(old, "REPLICAOF", "127.0.0.1", new.port)


async def test_a_managed_failover_fails_no_call_and_no_stream(servers, endpoint, opened):
    here, there = [await opened(RedisRelay(endpoint.url)) for _ in range(2)]
    await asyncio.gather(fill_pool(here), there.stop("unknown"))
    producer = Producer(b"a")
    await here.start("k", producer)
    follower = there.follow("k")
    await read_through(follower, b"a")
    await replicated(*servers)
    await switch(endpoint, *servers)
    await asyncio.gather(*(chat(relay, f"{id(relay)}-{number}") for relay in (here, there) for number in range(20)))
    producer.send(b"b")
    assert await read_through(follower, b"b") == b"b"
    await soon(there.stop("k"))
    assert await read(there.follow("k")) == b"ab"


@pytest.mark.parametrize("then", [(), (b"<4>",), (b"<4>", None)])
async def test_what_the_new_primary_missed_is_sent_again(servers, endpoint, opened, then):
    here, there = [await opened(RedisRelay(endpoint.url)) for _ in range(2)]
    producer = Producer(b"<1>")
    await here.start("k", producer)
    follower = there.follow("k")
    await read_through(follower, b"<1>")
    await replicated(*servers)
    await command(servers[1], "REPLICAOF", "NO", "ONE")
    for chunk in (b"<2>", b"<3>"):
        producer.send(chunk)
        await read_through(follower, chunk)
    await switch(endpoint, *servers)
    producer.send(*then)
    newcomer = await opened(RedisRelay(servers[1].url))
    await read_through(newcomer.follow("k"), b"<3>")
    producer.send(None)
    assert (
        b"<1><2><3>" + await read(follower) == await read(newcomer.follow("k")) == b"<1><2><3><4>"[: 12 if then else 9]
    )


async def test_a_demoted_primary_is_never_believed(servers, endpoint, opened):
    old, new = servers
    await replicated(old, new)
    stale = await opened(RedisRelay(endpoint.url))
    await fill_pool(stale)
    await command(new, "REPLICAOF", "NO", "ONE")
    await command(new, "CONFIG", "SET", "repl-diskless-sync-delay", "100")  # The old one does not catch up.
    await command(new, "CONFIG", "SET", "repl-diskless-sync", "yes")
    await (await opened(RedisRelay(new.url))).start("k", Producer(b"a", None))
    await switch(endpoint, old, new)
    assert await read(stale.follow("k")) == b"a"
    with pytest.raises(RelayError, match=r"read.only"):
        await opened(RedisRelay(old.url))


async def test_sentinel_leads_a_ready_client_to_the_new_primary(servers):
    primary, replica = servers
    await replicated(primary, replica)
    with redis_server("--sentinel", config=f"sentinel monitor chats 127.0.0.1 {primary.port} 1") as monitor:

        async def fails_over():
            with suppress(ResponseError):  # It has not met the replica yet.
                await command(monitor, "SENTINEL", "FAILOVER", "chats")
                return True

        sentinel = Sentinel([("127.0.0.1", monitor.port)])
        async with sentinel.sentinels[0], sentinel.master_for("chats") as client, RedisRelay(client) as relay:
            producer = Producer(b"a")
            await relay.start("k", producer)
            follower = relay.follow("k")
            await read_through(follower, b"a")
            await replicated(primary, replica)
            await until(fails_over)
            primary.kill()
            producer.send(b"b", None)
            await chat(relay, "next")
            assert await read(follower) == b"b"


async def test_lost_replies_neither_double_nor_drop_anything(redis_url, opened, caplog):
    commands = []

    def first_try(data):
        commands.append(data)
        return (b"XREAD" in data or b"EVALSHA" in data) and commands.count(data) == 1

    endpoint = await opened(Endpoint(int(redis_url.rpartition(":")[2])))
    relay = await opened(RedisRelay(endpoint.url))
    endpoint.loses_reply = first_try
    await chat(relay, "lossy")
    producer = Producer()
    await relay.start("lossy", producer)
    follower = relay.follow("lossy")
    for chunk in (b"<1>", b"<2>", b"<3>"):
        producer.send(chunk)
        assert await read_through(follower, chunk) == chunk
    await soon(relay.stop("lossy"))
    assert await read(follower) == b""
    assert sum(b"<2>" in command for command in commands) == 2
    direct = await opened(RedisRelay(redis_url))
    assert await read(direct.follow("lossy")) == b"<1><2><3>"
    assert "is ended" not in caplog.text


async def test_a_pool_of_silent_connections_fails_no_call_and_no_stream(redis_url, opened):
    endpoint = await opened(Endpoint(int(redis_url.rpartition(":")[2])))
    relay = await opened(RedisRelay(endpoint.url, timeout=3, prefix="silent:"))
    await fill_pool(relay)
    producer = Producer(b"a")
    await relay.start("k", producer)
    follower = await relay.follow("k")
    endpoint.silence_open_connections()
    for number in range(10):
        await chat(relay, str(number))
    producer.send(b"b", None)
    assert await read(follower) == b"ab"
