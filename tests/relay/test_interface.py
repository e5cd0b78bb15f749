"""What both back ends promise. With Redis, `here` and `there` are two workers."""

import asyncio
import random
import subprocess
import sys

import pytest

from turnloom import MisuseError
from turnloom.relay import Follower, KeyRunningError, MemoryRelay, RelayError, UnknownKeyError, cancel_reason

from .producers import Producer, is_unknown, read, read_through, read_to_error, soon, until


async def test_a_follower_gets_the_past_and_then_the_present(pair):
    here, there = await pair()
    producer = Producer(b"one ", b"", b"two ")
    await here.start("k", producer)
    follower = await there.follow("k")
    assert isinstance(follower, Follower) and follower.running and follower.outcome is None
    assert await read_through(follower, b"two ") == b"one two "
    producer.send(b"\xff\x00three", None)
    assert await read(follower) == b"\xff\x00three"
    assert producer.cleaned.is_set()
    assert (follower.outcome, producer.cancel_reason, cancel_reason()) == ("done", None, None)
    late = await there.follow("k")
    assert not late.running
    assert await read(late) == b"one two \xff\x00three"


async def test_the_producer_runs_with_nobody_listening(pair):
    here, _ = await pair()
    producer = Producer(b"a", None)
    await here.start("k", producer)
    await soon(producer.cleaned.wait())
    assert await read(here.follow("k")) == b"a"


async def test_an_unknown_key_is_not_an_empty_stream(pair):
    here, there = await pair()
    await here.start("empty", Producer(None))
    assert await read(there.follow("empty")) == b""
    with pytest.raises(UnknownKeyError):
        await there.follow("other")
    with pytest.raises(UnknownKeyError):
        await read(there.follow("other"))


async def test_of_many_starts_at_once_one_wins(pair):
    relays = await pair()
    producers = [Producer(b"%d" % number) for number in range(20)]
    starts = [relays[number % 2].start("k", producer) for number, producer in enumerate(producers)]
    results = await asyncio.gather(*starts, return_exceptions=True)
    assert sum(isinstance(result, KeyRunningError) for result in results) == 19
    winner = results.index(None)
    producers[winner].send(None)
    assert await read(relays[0].follow("k")) == b"%d" % winner
    assert sum(producer.cleaning.is_set() for producer in producers) == 1


async def test_a_finished_key_starts_again_and_old_followers_see_only_their_run(pair):
    here, there = await pair()
    first = Producer(b"old")
    await here.start("k", first)
    old = await there.follow("k")
    first.send(None)
    await read(here.follow("k"))
    await there.start("k", Producer(b"new", None))
    assert await read(here.follow("k")) == b"new"
    assert await read(old) == b"old"


async def test_a_caller_cancelled_inside_start_leaves_a_running_stream(pair):
    here, there = await pair()
    producer = Producer(b"a", None)
    starting = asyncio.create_task(here.start("k", producer))
    await asyncio.sleep(0)
    starting.cancel()
    await soon(producer.cleaned.wait())
    assert await read(there.follow("k")) == b"a"


async def test_slow_and_departed_followers_hold_nobody_up(pair):
    here, there = await pair()
    producer, body = Producer(b"first"), random.Random(1).randbytes(3_000_000)
    await here.start("k", producer)
    slow, leaving = there.follow("k"), there.follow("k")
    assert await anext(slow) == await anext(leaving) == b"first"
    waiting = asyncio.ensure_future(anext(leaving))
    await asyncio.sleep(0)
    waiting.cancel()
    producer.send(*(body[start : start + 1000] for start in range(0, len(body), 1000)), None)
    assert await read(there.follow("k")) == b"first" + body
    pieces = [piece async for piece in slow]
    assert b"".join(pieces) == body
    assert max(map(len, pieces)) <= 64 * 1024


async def test_a_backlog_comes_in_whole_frames(pair):
    here, there = await pair()
    body = b"data: %b\n\n" % (b"x" * 1000) * 200
    await here.start("k", Producer(body, None))
    pieces = [piece async for piece in there.follow("k")]
    assert len(pieces) > 1 and b"".join(pieces) == body
    assert all(piece.endswith(b"\n\n") for piece in pieces)


async def test_hundreds_of_followers_each_get_every_byte_once(pair):
    here, there = await pair()

    async def count(key):
        for number in range(30):
            yield f"{key}:{number} ".encode()
            await asyncio.sleep(0.005)

    keys = [f"k{number}" for number in range(150)]
    await asyncio.gather(*(here.start(key, count(key)) for key in keys))
    bodies = await asyncio.gather(*(read(relay.follow(key)) for key in keys for relay in (here, there, there)))
    assert bodies == ["".join(f"{key}:{n} " for n in range(30)).encode() for key in keys for _ in range(3)]


@pytest.mark.parametrize("key", ["", "a b:{c}*\n", "会話", "\ud800", "k" * 1024])
async def test_any_string_is_a_key(pair, key):
    here, there = await pair()
    await here.start(key, Producer(b"a", None))
    assert await read(there.follow(key)) == b"a"


async def test_a_stream_at_the_size_limit_is_whole_and_one_past_it_fails(pair):
    here, there = await pair(max_bytes=10)
    await here.start("fits", Producer(b"12345", b"67890", None))
    assert await read(there.follow("fits")) == b"1234567890"
    producer = Producer(b"12345", b"678901")
    await here.start("k", producer)
    received, error = await read_to_error(there.follow("k"))
    assert received == b"12345" and "max_bytes" in error
    assert producer.cleaned.is_set() and producer.cancel_reason == "too-large"


async def test_time_to_live_counts_from_the_end(pair):
    here, there = await pair(ttl=0.3)
    silent = Producer(b"a")
    await here.start("silent", silent)
    await here.start("brief", Producer(None))
    await until(lambda: is_unknown(there, "brief"))
    assert await anext(there.follow("silent")) == b"a"
    silent.send(None)
    await until(lambda: is_unknown(there, "silent"))


async def test_at_the_key_limit_the_oldest_finished_stream_goes_and_no_running_one(pair):
    here, there = await pair(max_keys=3)
    await here.start("running", Producer())
    for key in ("old", "recent", "recent"):
        await here.start(key, Producer(None))
        await read(here.follow(key))
    assert not await is_unknown(there, "old")
    await here.start("second", Producer())
    assert [await is_unknown(there, key) for key in ("running", "old", "recent")] == [False, True, False]
    await here.start("third", Producer())
    with pytest.raises(RelayError, match="max_keys"):
        await here.start("fourth", Producer())
    with pytest.raises(KeyRunningError):
        await here.start("third", Producer())


async def test_closing_cleans_up_producers_and_fails_their_followers(pair):
    here, there = await pair()
    producer = Producer(b"a")
    await here.start("k", producer)
    followers = [await here.follow("k"), await there.follow("k")]
    await here.aclose()
    assert producer.cleaned.is_set()
    for follower in followers:
        assert await read_to_error(follower) == (b"a", "the relay was closed before the stream ended")
    with pytest.raises(RelayError, match="closed"):
        await here.start("k", Producer())
    async with here:
        await here.start("k", Producer(b"again", None))
        assert await read(there.follow("k")) == b"again"


async def test_misuse_is_refused_at_once(pair):
    here, _ = await pair()
    for key, chunks in [("k", [b"a"]), (7, Producer()), ("k" * 1025, Producer())]:
        with pytest.raises(MisuseError):
            await here.start(key, chunks)
    for options in [{"ttl": 0}, {"max_bytes": -1}, {"max_keys": None}, {"ttl": float("inf")}]:
        with pytest.raises(MisuseError, match=next(iter(options))):
            await pair(**options)


async def test_a_relay_works_without_async_with():
    relay = MemoryRelay()
    await relay.start("k", Producer(b"a", None))
    assert await read(relay.follow("k")) == b"a"
    await relay.aclose()


def test_without_redis_py_only_the_redis_relay_complains():
    code = (
        "import sys; sys.modules['redis'] = None\n"
        "from turnloom.relay import MemoryRelay, RedisRelay\n"
        "MemoryRelay(); RedisRelay('redis://127.0.0.1')"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stderr.endswith("MisuseError: RedisRelay needs redis-py: pip install 'redis[hiredis]'\n")
