"""Producers that a test steers, and ways to read what comes out."""

import asyncio
import json

import pytest

from turnloom.relay import RelayError, UnknownKeyError, cancel_reason


class Producer:
    """Yields what it is sent, raises an exception that it is sent, and ends at `None`. Its cleanup awaits."""

    def __init__(self, *items):
        self._items = asyncio.Queue()
        self.cleaning, self.may_clean, self.cleaned = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.may_clean.set()
        self.send(*items)

    def send(self, *items):
        for item in items:
            self._items.put_nowait(item)

    async def __aiter__(self):
        try:
            while (item := await self._items.get()) is not None:
                if isinstance(item, BaseException):
                    raise item
                yield item
        finally:
            self.cancel_reason = cancel_reason()
            self.cleaning.set()
            await self.may_clean.wait()
            await asyncio.sleep(0.01)
            self.cleaned.set()


async def soon(awaitable):
    async with asyncio.timeout(30):
        return await awaitable


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.01)


async def read(follower):
    async with asyncio.timeout(30):
        return b"".join([chunk async for chunk in follower])


async def read_through(follower, mark):
    received = b""
    while mark not in received:
        received += await soon(anext(follower))
    return received


async def read_to_error(follower):
    received = b""
    with pytest.raises(RelayError) as caught:
        while True:
            received += await soon(anext(follower))
    return received, str(caught.value)


async def is_unknown(relay, key):
    try:
        await relay.follow(key)
    except UnknownKeyError:
        return True
    return False


async def chat(relay, key):
    await soon(relay.start(key, Producer(b"hi", None)))
    assert await read(relay.follow(key)) == b"hi"


async def fill_pool(relay):
    await asyncio.gather(*(chat(relay, f"warm-{number}") for number in range(20)))


def frames(body):
    lines = [line.removeprefix(b"data: ") for line in body.split(b"\n\n") if line]
    return [{"type": "[DONE]"} if line == b"[DONE]" else json.loads(line) for line in lines]


def types(body):
    return [frame["type"] for frame in frames(body)]


VERCEL_OPENING = (
    b'data: {"type":"start"}\n\n'
    b'data: {"type":"text-start","id":"a"}\n\n'
    b'data: {"type":"text-delta","id":"a","delta":"Hello"}\n\n'
)
