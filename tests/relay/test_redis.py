"""What only Redis can do wrong: go away, hang, fill up, or lose its data."""

import asyncio
import signal
import traceback

import pytest
from redis.asyncio import Redis

from tests.support.processes import free_port, redis_server
from turnloom import MisuseError
from turnloom.relay import KeyRunningError, RedisRelay, RelayError

from .network import PASSWORD
from .producers import VERCEL_OPENING, Producer, is_unknown, read, read_through, read_to_error, soon, types, until


async def test_a_silent_producer_outlives_both_its_lease_and_the_time_to_live(redis_url, opened):
    relay = await opened(RedisRelay(redis_url, timeout=2, ttl=0.3))
    producer = Producer(b"a")
    await relay.start("silent", producer)
    early = asyncio.create_task(read(relay.follow("silent")))
    await asyncio.sleep(2.6)
    late = await relay.follow("silent")
    producer.send(b"b", None)
    assert await early == await read(late) == b"ab"


@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP])
async def test_when_redis_dies_or_hangs_errors_say_so_and_the_producer_cleans_up(own_redis, opened, fate, caplog):
    here, there = [await opened(RedisRelay(own_redis.url, timeout=1.5)) for _ in range(2)]
    producer, refused = Producer(VERCEL_OPENING), Producer(b"a", None)
    await here.start("k", producer)
    follower = there.follow("k")
    await read_through(follower, b"Hello")
    own_redis.process.send_signal(fate)
    try:
        calls = there.start("other", refused), there.follow("k"), there.stop("k")
        errors = await soon(asyncio.gather(*calls, return_exceptions=True))
        body, message = await read_to_error(follower)
        await soon(producer.cleaned.wait())
    finally:
        own_redis.kill()
    assert "error" in types(body) and str(own_redis.port).encode() not in body
    assert all(isinstance(error, RelayError) for error in errors)
    for text in [message, caplog.text, *("".join(traceback.format_exception(error)) for error in errors)]:
        assert f"Redis at 127.0.0.1:{own_redis.port} is unavailable" in text
        assert PASSWORD not in text
    assert await read(refused) == b"a"


async def test_the_relay_works_again_once_redis_is_back(opened):
    with redis_server() as redis:
        relay = await opened(RedisRelay(redis.url, timeout=3))
        producer = Producer(b"a")
        await relay.start("k", producer)
        follower = relay.follow("k")
        await read_through(follower, b"a")
    with redis_server(port=redis.port):
        _, error = await read_to_error(follower)
        assert "Redis" in error
        await soon(producer.cleaned.wait())
        await relay.start("k", Producer(b"b", None))
        assert await read(relay.follow("k")) == b"b"


@pytest.mark.parametrize(("evicted", "cause"), [("log", "Redis no longer holds"), ("lease", "died")])
async def test_evicted_data_is_an_error_never_a_gap(own_redis, opened, evicted, cause):
    relay, admin = await opened(RedisRelay(own_redis.url, timeout=3)), await opened(Redis.from_url(own_redis.url))
    producer = Producer(b"a")
    await relay.start("k", producer)
    follower = relay.follow("k")
    await read_through(follower, b"a")
    await admin.delete(*await admin.keys(f"turnloom:{evicted}:*"))
    producer.send(b"b")
    body, error = await read_to_error(follower)
    assert body == b"" and cause in error
    await soon(producer.cleaned.wait())
    assert producer.cancel_reason == "lost"


async def test_a_crowd_shares_a_few_connections_and_nothing_is_left_behind(own_redis, opened):
    admin = await opened(Redis.from_url(own_redis.url))
    async with RedisRelay(f"{own_redis.url}?max_connections=2&decode_responses=1&protocol=3", ttl=60) as relay:
        await asyncio.gather(*(relay.start(str(key), Producer(b"a")) for key in range(300)))
        followers = await asyncio.gather(*(relay.follow(str(key)) for key in range(300)))
        assert {await anext(follower) for follower in followers} == {b"a"}
        assert len(await admin.client_list()) <= 11
        assert all([await admin.pttl(name) > 0 for name in await admin.keys()])
        too_late = asyncio.gather(*(relay.follow("unknown") for _ in range(1000)), return_exceptions=True)
        await asyncio.sleep(0)
    assert all(isinstance(error, RelayError) for error in await too_late)
    assert all([0 < await admin.pttl(name) <= 60_000 for name in await admin.keys()])

    async def only_the_admin_is_connected():
        return len(await admin.client_list()) == 1

    await until(only_the_admin_is_connected)


async def test_a_stream_that_nobody_follows_any_more_is_no_longer_fetched(own_redis, opened):
    relay, admin = await opened(RedisRelay(own_redis.url, timeout=3)), await opened(Redis.from_url(own_redis.url))
    await relay.start("k", Producer(b"a"))
    assert await anext(relay.follow("k")) == b"a"

    async def reads_only_its_inbox():
        while "XREAD" not in (command := (await monitor.next_command())["command"]):
            pass
        return ":log:" not in command

    async with admin.monitor() as monitor:
        await until(reads_only_its_inbox)


async def test_prefixes_keep_applications_apart(redis_url, opened):
    ours, theirs = [await opened(RedisRelay(redis_url, prefix=prefix)) for prefix in ("ours:", "theirs:")]
    await ours.start("k", Producer())
    assert await is_unknown(theirs, "k")


async def test_a_wrong_password_or_port_fails_on_entry(own_redis, opened):
    for url in (own_redis.url.replace(PASSWORD, PASSWORD + "x"), f"redis://:{PASSWORD}@127.0.0.1:{free_port()}"):
        with pytest.raises(RelayError, match="Redis at") as caught:
            await opened(RedisRelay(url))
        assert PASSWORD not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("url", [f"redis://me:{PASSWORD}/x@127.0.0.1", f"http://:{PASSWORD}@127.0.0.1", "", None])
def test_a_malformed_url_is_refused_without_being_quoted(url):
    with pytest.raises(MisuseError, match="Redis URL") as caught:
        RedisRelay(url)
    assert PASSWORD not in "".join(traceback.format_exception(caught.value))


async def test_a_full_redis_refuses_new_streams_and_an_evicting_one_is_warned_of(own_redis, opened, caplog):
    admin = await opened(Redis.from_url(own_redis.url))
    await admin.config_set("maxmemory", "1gb")
    relay = await opened(RedisRelay(own_redis.url, timeout=100))  # Longer than `soon` waits.
    await relay.start("k", Producer(b"a", None))
    assert await read(relay.follow("k")) == b"a"
    await admin.config_set("maxmemory", "1")
    with pytest.raises(RelayError, match="maxmemory"):
        await soon(relay.start("k", Producer()))
    assert await read(relay.follow("k")) == b"a"
    assert "evict" not in caplog.text
    await admin.config_set("maxmemory", "1gb")
    await admin.config_set("maxmemory-policy", "volatile-lru")
    await opened(RedisRelay(own_redis.url))
    assert "volatile-lru, not noeviction" in caplog.text


async def test_the_script_touches_only_keys_that_it_declares(own_redis, opened):
    admin = await opened(Redis.from_url(own_redis.url))
    async with RedisRelay(own_redis.url):
        pass  # Loads the script, so that every later call is an EVALSHA.
    async with admin.monitor() as monitor:
        async with RedisRelay(own_redis.url, max_keys=1) as relay:
            for key in ("k", "k", "other"):
                await relay.start(key, Producer(b"a"))
                await read_through(relay.follow(key), b"a")
                await soon(relay.stop(key))
        await admin.echo("end")
        declared, used = [], set()
        while (seen := await soon(monitor.next_command()))["command"] != "ECHO end":
            command, *words = seen["command"].split()
            if command == "EVALSHA":
                declared = words[2 : 2 + int(words[1])]
            elif seen["client_type"] == "lua":
                assert words[0] in declared
                used.add(words[0].split(":")[1])
    assert used == {"key", "lease", "log", "inbox", "probe"}


@pytest.mark.parametrize(("database", "has_slots"), [("", True), ("", False), ("/1", True)])
async def test_a_cluster_is_refused_on_entry(opened, database, has_slots):
    with redis_server("--cluster-enabled", "yes", "--cluster-port", free_port()) as node:
        if has_slots:
            async with Redis.from_url(node.url) as admin:
                await admin.execute_command("CLUSTER", "ADDSLOTS", *range(16384))
        with pytest.raises(RelayError, match="does not work with Redis Cluster"):
            await opened(RedisRelay(node.url + database))


async def test_streams_in_the_first_releases_layout_can_be_followed_and_stopped(own_redis, opened):
    """The test plays a worker of that release, as in a rolling deploy."""
    relay, old = await opened(RedisRelay(own_redis.url)), await opened(Redis.from_url(own_redis.url))
    await old.set("turnloom:key:k", "run1")
    await old.hset("turnloom:lease:run1", mapping={"key": "k", "worker": "worker1"})
    await old.xadd("turnloom:log:run1", {"data": b""}, "1-0")
    await old.xadd("turnloom:log:run1", {"data": VERCEL_OPENING}, "2-0")
    with pytest.raises(KeyRunningError):
        await relay.start("k", Producer())
    follower = await relay.follow("k")
    assert follower.running and await read_through(follower, b"Hello") == VERCEL_OPENING
    stopping = asyncio.create_task(relay.stop("k"))
    await until(lambda: old.exists("turnloom:inbox:worker1"))
    assert (await old.xrange("turnloom:inbox:worker1"))[0][1] == {b"stop": b"run1"}
    await old.xadd("turnloom:log:run1", {"outcome": "stopped"}, "99999999999999-0")
    await old.delete("turnloom:lease:run1")
    await soon(stopping)
    assert types(await read(follower))[-2:] == ["abort", "[DONE]"]

    await relay.start("k", Producer(b"new", None))
    await read(relay.follow("k"))
    assert await old.xrange(b"turnloom:log:" + await old.get("turnloom:key:k")) == [
        (b"1-0", {b"data": b""}),
        (b"2-0", {b"data": b"new"}),
        (b"99999999999999-0", {b"outcome": b"done"}),
    ]
