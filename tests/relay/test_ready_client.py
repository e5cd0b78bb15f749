"""A `RedisRelay` on the application's own redis-py client."""

import asyncio
import traceback

import pytest
import redis
from redis.asyncio import BlockingConnectionPool, Redis, RedisCluster

from tests.support.processes import free_port
from turnloom import MisuseError
from turnloom.relay import RedisRelay, RelayError

from .producers import Producer, chat, fill_pool, is_unknown, read, read_through, soon

CLIENTS = {
    "defaults": lambda url: Redis.from_url(url),
    "RESP2, decoding": lambda url: Redis.from_url(url, protocol=2, decode_responses=True),
    "RESP3, decoding": lambda url: Redis.from_url(url, protocol=3, decode_responses=True),
    "one connection": lambda url: Redis.from_url(url, single_connection_client=True),
    "a blocking pool": lambda url: Redis.from_pool(BlockingConnectionPool.from_url(url, max_connections=10)),
}


@pytest.mark.parametrize("kind", CLIENTS)
async def test_any_settings_work_and_the_client_is_left_as_it_was(own_redis, opened, kind):
    client = await opened(CLIENTS[kind](own_redis.url))
    await client.xadd("mine", {"a": "b"})
    reply = await client.xread({"mine": 0})
    async with RedisRelay(client) as here, RedisRelay(client) as there:
        await fill_pool(here)
        assert await is_unknown(there, "会話\ud800")
        await here.start("会話\ud800", Producer(b"\xff\x00"))
        follower = await there.follow("会話\ud800")
        assert follower.running and await read_through(follower, b"\x00") == b"\xff\x00"
        await soon(there.stop("会話\ud800"))
        assert await read(follower) == b""
        assert not (await there.follow("会話\ud800")).running
    assert len(await client.client_list()) > 1
    assert await client.xread({"mine": 0}) == reply


async def test_a_short_socket_timeout_does_not_break_the_blocking_read(own_redis, opened):
    client = await opened(Redis.from_url(own_redis.url, socket_timeout=2))
    async with client.monitor() as monitor, RedisRelay(client, timeout=100):
        while "BLOCK" not in (words := (await soon(monitor.next_command()))["command"].split()):
            pass
    assert int(words[words.index("BLOCK") + 1]) < 2000


class Vault(redis.CredentialProvider):
    def __init__(self):
        self.password, self.failures = "first", 0

    def get_credentials(self):
        if self.failures:
            self.failures -= 1
            raise LookupError(f"no successor to {self.password}")
        return "app", self.password

    async def get_credentials_async(self):
        return self.get_credentials()


async def test_credentials_may_rotate_under_a_stream_and_need_only_the_documented_rights(own_redis, opened):
    admin, vault = await opened(Redis.from_url(own_redis.url)), Vault()
    rights = "~turnloom:* +@read +@write +@scripting +@connection -@dangerous"
    await admin.execute_command("ACL", "SETUSER", "app", "on", ">first", *rights.split())
    client = await opened(Redis(host="127.0.0.1", port=own_redis.port, credential_provider=vault))
    relay, producer = await opened(RedisRelay(client)), Producer(b"a")
    await relay.start("k", producer)
    follower = relay.follow("k")
    await read_through(follower, b"a")
    vault.password, vault.failures = "second", 3
    await admin.execute_command("ACL", "SETUSER", "app", "resetpass", ">second")
    await admin.execute_command("CLIENT", "KILL", "USER", "app")
    producer.send(b"b", None)
    rest, _ = await asyncio.gather(read(follower), chat(relay, "next"))
    assert rest == b"b" and vault.failures == 0


async def test_a_client_that_cannot_connect_fails_on_entry(opened):
    client = await opened(Redis.from_url(f"redis://:hush-hush@127.0.0.1:{(port := free_port())}"))
    with pytest.raises(RelayError, match=f"Redis at 127.0.0.1:{port} is unavailable") as caught:
        await opened(RedisRelay(client))
    assert "hush-hush" not in "".join(traceback.format_exception(caught.value))


async def test_other_kinds_of_client_are_refused():
    with pytest.raises(MisuseError, match=r"redis\.asyncio\.Redis, not redis\.client\.Redis"):
        RedisRelay(redis.Redis("127.0.0.1", free_port()))
    cluster = RedisCluster("127.0.0.1", free_port())
    with pytest.raises(MisuseError, match="Redis Cluster"):
        RedisRelay(cluster)
    await cluster.aclose()


async def test_the_relays_retries_never_disturb_the_applications_own_commands(own_redis, opened):
    client = await opened(Redis.from_url(own_redis.url))
    relay = await opened(RedisRelay(client))
    await client.config_set("maxmemory", "1")

    async def echo(word):
        while not refused.done():
            assert await client.echo(word) == word
            await asyncio.sleep(0)

    refused = asyncio.gather(*(relay.start(str(key), Producer()) for key in range(50)), return_exceptions=True)
    await soon(asyncio.gather(*(echo(b"%d" % number) for number in range(5))))
    assert all("maxmemory" in str(error) for error in await refused)
