"""What only Redis can do wrong: go away, hang, lose a reply, or lose its data."""

import asyncio
import signal
import traceback
from contextlib import asynccontextmanager, suppress

import pytest
from redis.asyncio import Redis

from tests.support.processes import free_port, redis_server
from turnloom import MisuseError
from turnloom.relay import RedisRelay, RelayError

from .producers import VERCEL_OPENING, Producer, is_unknown, read, read_through, read_to_error, soon, types, until

PASSWORD = "hunter2-secret"


@pytest.fixture
def own_redis():
    with redis_server("--requirepass", PASSWORD) as redis:
        redis.url = redis.url.replace("//", f"//:{PASSWORD}@")
        yield redis


@asynccontextmanager
async def lossy_proxy(port, is_lost):
    """Passes every command on, and hangs up in place of the reply to one that `is_lost`."""
    handlers = []

    async def handle(from_client, to_client):
        handlers.append(asyncio.current_task())
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", port)
        lost = False

        async def commands():
            nonlocal lost
            with suppress(ConnectionError):
                while data := await from_client.read(65536):
                    lost = is_lost(data)
                    to_redis.write(data)
            to_redis.close()

        forwarding = asyncio.create_task(commands())
        with suppress(ConnectionError):
            while (data := await from_redis.read(65536)) and not lost:
                to_client.write(data)
        to_client.close()
        await forwarding

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        yield f"redis://:{PASSWORD}@127.0.0.1:{server.sockets[0].getsockname()[1]}"
        await asyncio.gather(*handlers)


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


async def test_lost_replies_neither_double_nor_drop_a_chunk(own_redis, opened):
    commands = []

    def every_other_write_and_read(data):
        if b"XREAD" not in data and b"\r\nwrite\r\n" not in data:
            return False
        commands.append(data)
        return commands.count(data) == 1

    async with lossy_proxy(own_redis.port, every_other_write_and_read) as url, RedisRelay(url) as relay:
        producer = Producer()
        await relay.start("k", producer)
        follower = relay.follow("k")
        for chunk in (b"<1>", b"<2>", b"<3>"):
            producer.send(chunk)
            assert await read_through(follower, chunk) == chunk
        producer.send(None)
        assert await read(follower) == b""
    assert sum(b"<2>" in command for command in commands) == 2
    direct = await opened(RedisRelay(own_redis.url))
    assert await read(direct.follow("k")) == b"<1><2><3>"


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
