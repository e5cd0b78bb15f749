"""Two server processes and a real Redis: one produces, and the other follows and stops."""

import signal
import sys
import time

import httpx
import pytest

from tests.support.processes import service

from .producers import frames, read, read_through, types, until

TIMEOUT = 3


def worker(redis_url):
    return service(sys.executable, "-m", "tests.relay.worker", redis_url, TIMEOUT)


@pytest.fixture(scope="module")
def other(redis_url):
    with worker(redis_url) as running:
        yield running.url


@pytest.fixture
def producing(redis_url):
    with worker(redis_url) as running:
        yield running


@pytest.fixture
async def client():
    async with httpx.AsyncClient(timeout=30, trust_env=False) as client:
        yield client


def counted_text(body):
    text = "".join(frame["delta"] for frame in frames(body) if frame["type"] == "text-delta")
    assert text.split() == [str(number) for number in range(len(text.split()))]
    return text


async def read_to_broken_connection(chunks):
    body = b""
    with pytest.raises(httpx.RemoteProtocolError):
        async for chunk in chunks:
            body += chunk
    return body


async def test_start_on_one_then_follow_and_stop_on_the_other(client, producing, other):
    assert (await client.get(f"{other}/stop")).status_code == 204
    assert (await client.post(f"{producing.url}/stop")).status_code == 200
    assert (await client.post(f"{other}/stop")).status_code == 409
    async with client.stream("GET", f"{other}/stop") as response:
        chunks = response.aiter_bytes()
        body = await read_through(chunks, b'"10 "')
        await client.delete(f"{other}/stop")
        stored = (await client.get(f"{producing.url}/stored")).json()
        body += await read(chunks)
    assert stored == [counted_text(body)]
    assert types(body)[-2:] == ["abort", "[DONE]"]
    assert (await client.get(f"{producing.url}/stop")).content == body


async def test_a_killed_producer_is_an_error_in_time_and_frees_its_key(client, producing, other):
    await client.post(f"{producing.url}/kill")
    async with client.stream("GET", f"{other}/kill") as response:
        chunks = response.aiter_bytes()
        body = await read_through(chunks, b'"10 "')
        producing.kill()
        killed = time.monotonic()
        body += await read_to_broken_connection(chunks)
    assert time.monotonic() - killed < TIMEOUT * 1.2 + 5  # The stated time, and slack for a busy machine.
    assert counted_text(body)
    [error] = [frame for frame in frames(body) if frame["type"] in ("error", "abort", "finish")]
    assert "died" in error["errorText"]
    async with client.stream("GET", f"{other}/kill") as late:
        assert await read_to_broken_connection(late.aiter_bytes()) == body
    assert (await client.post(f"{other}/kill")).status_code == 200


async def test_a_frozen_worker_that_wakes_cannot_write_into_the_next_run(client, producing, other):
    async def restarted():
        return (await client.post(f"{other}/freeze")).status_code == 200

    async def has_stored():
        return (await client.get(f"{producing.url}/stored")).json()

    await client.post(f"{producing.url}/freeze")
    producing.process.send_signal(signal.SIGSTOP)
    try:
        await until(restarted)
    finally:
        producing.process.send_signal(signal.SIGCONT)
    await until(has_stored)
    await client.delete(f"{producing.url}/freeze")
    body = (await client.get(f"{other}/freeze")).content
    assert counted_text(body) == (await client.get(f"{other}/stored")).json()[-1]
