"""Closing a busy relay stores every turn."""

import asyncio
import time

import pytest

from turnloom.relay import MemoryRelay
from turnloom.ui.ending import ResponseTracker

from .producers import VERCEL_OPENING, Producer, read_through, read_to_error, soon, types

DELTA = b'data: {"type":"text-delta","id":"a","delta":"word "}\n\n'


async def storing(store, *chunks):
    try:
        for chunk in chunks:
            yield chunk
        await asyncio.Future()
    finally:
        await store()


async def test_an_ending_does_not_read_the_stream_again(pair, monkeypatch):
    here, there = await pair()
    await here.start("k", Producer(VERCEL_OPENING, *[DELTA] * 20_000, b": last\n\n"))
    follower = there.follow("k")
    await read_through(follower, b": last")
    fed, feed = [], ResponseTracker.feed
    monkeypatch.setattr(ResponseTracker, "feed", lambda self, chunk: (fed.append(len(chunk)), feed(self, chunk)))
    await soon(here.aclose())
    assert types((await read_to_error(follower))[0]) == ["text-end", "message-metadata", "error", "[DONE]"]
    assert 0 < sum(fed) < 20_000


async def test_every_stream_of_a_busy_relay_is_stored_and_delivered_whole(pair):
    here, there = await pair()
    body, stored = VERCEL_OPENING + DELTA * 2000, []

    async def store():
        await asyncio.sleep(0.05)
        stored.append(True)

    await asyncio.gather(*(here.start(str(key), storing(store, body)) for key in range(200)))
    followers = [await there.follow(str(key)) for key in range(200)]
    await soon(here.aclose())
    assert len(stored) == 200
    for follower in followers:
        assert (await read_to_error(follower))[0].startswith(body) and follower.outcome == "closed"


@pytest.mark.parametrize("database", ["one connection", "blocking"])
async def test_a_producer_is_not_blamed_for_the_time_that_the_others_take(database):
    connection, stored = asyncio.Lock(), []

    async def store():
        if database == "blocking":
            time.sleep(0.02)
            await asyncio.sleep(0.02)
            await asyncio.sleep(0.02)
        else:
            async with connection:
                await asyncio.sleep(0.02)
        stored.append(True)

    async with MemoryRelay(cleanup_timeout=0.3) as relay:
        for key in range(30):
            await relay.start(str(key), storing(store))
    assert len(stored) == 30


async def test_a_cleanup_that_hangs_does_not_hold_the_close_up(pair, caplog):
    here, _ = await pair(cleanup_timeout=0.2)
    hanging, quick = Producer(), Producer()
    hanging.may_clean.clear()
    await asyncio.gather(here.start("hanging", hanging), here.start("quick", quick))
    await soon(here.aclose())
    assert quick.cleaned.is_set() and "'hanging' did not clean up" in caplog.text


async def test_a_close_that_is_cancelled_still_finishes(pair):
    here, there = await pair()
    producer = Producer(b"a")
    producer.may_clean.clear()
    await here.start("k", producer)
    follower = await there.follow("k")
    closing = asyncio.create_task(here.aclose())
    await soon(producer.cleaning.wait())
    closing.cancel()
    await asyncio.wait([closing])
    producer.may_clean.set()
    assert (await read_to_error(follower))[0] == b"a"
    assert producer.cleaned.is_set() and follower.outcome == "closed"
