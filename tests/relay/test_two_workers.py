"""Two server processes and a real Redis: one produces, and the other follows and stops."""

import asyncio
import signal
import time

import httpx
import pytest

from .producers import frames, read, read_through, soon, types, until
from .worker import TIMEOUT, worker


@pytest.fixture(scope="module")
def other(redis_url):
    with worker(redis_url) as running:
        yield running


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
    assert (await client.get(f"{other.url}/stop")).status_code == 204
    assert (await client.post(f"{producing.url}/stop")).status_code == 200
    assert (await client.post(f"{other.url}/stop")).status_code == 409
    async with client.stream("GET", f"{other.url}/stop") as response:
        chunks = response.aiter_bytes()
        body = await read_through(chunks, b'"10 "')
        await client.delete(f"{other.url}/stop")
        stored = producing.stored()
        body += await read(chunks)
    assert stored == [(counted_text(body), "stopped")]
    assert types(body)[-2:] == ["abort", "[DONE]"]
    assert (await client.get(f"{producing.url}/stop")).content == body


async def test_a_killed_producer_is_an_error_in_time_and_frees_its_key(client, producing, other):
    await client.post(f"{producing.url}/kill")
    async with client.stream("GET", f"{other.url}/kill") as response:
        chunks = response.aiter_bytes()
        body = await read_through(chunks, b'"10 "')
        producing.kill()
        killed = time.monotonic()
        body += await read_to_broken_connection(chunks)
    assert time.monotonic() - killed < TIMEOUT * 1.2 + 5  # The stated time, and slack for a busy machine.
    assert counted_text(body)
    [error] = [frame for frame in frames(body) if frame["type"] in ("error", "abort", "finish")]
    assert "died" in error["errorText"]
    async with client.stream("GET", f"{other.url}/kill") as late:
        assert await read_to_broken_connection(late.aiter_bytes()) == body
    assert (await client.post(f"{other.url}/kill")).status_code == 200


async def test_a_frozen_worker_that_wakes_cannot_write_into_the_next_run(client, producing, other):
    async def restarted():
        return (await client.post(f"{other.url}/freeze")).status_code == 200

    async def has_stored():
        return producing.stored()

    await client.post(f"{producing.url}/freeze")
    producing.process.send_signal(signal.SIGSTOP)
    try:
        await until(restarted)
    finally:
        producing.process.send_signal(signal.SIGCONT)
    await until(has_stored)
    await client.delete(f"{producing.url}/freeze")
    body = (await client.get(f"{other.url}/freeze")).content
    assert counted_text(body) == other.stored()[-1][0]


@pytest.mark.parametrize("back_end", ["memory", "redis"])
async def test_sigterm_with_the_documented_setting_stores_every_turn(client, redis_url, other, back_end):
    keys = [f"deploy-{back_end}-{number}" for number in range(10)]
    with worker(redis_url if back_end == "redis" else None, "--timeout-graceful-shutdown", "1") as leaving:
        followers = []
        for key in keys:
            await client.post(f"{leaving.url}/{key}")
            response = await client.send(client.build_request("GET", f"{leaving.url}/{key}"), stream=True)
            followers.append(response.aiter_bytes())
            await read_through(followers[-1], b'"0 "')
        leaving.process.send_signal(signal.SIGTERM)
        seen = await soon(asyncio.gather(*map(read_to_broken_connection, followers)))
        await asyncio.to_thread(leaving.process.wait, 30)
        stored = leaving.stored()
    assert not any(b"abort" in body for body in seen)
    assert [reason for text, reason in stored if text.startswith("0 1 ")] == ["closed"] * len(keys)
    if back_end == "redis":  # A page that reconnects gets all that was stored, and learns why it ends there.
        bodies = []
        for key in keys:
            async with client.stream("GET", f"{other.url}/{key}") as response:
                bodies.append(await read_to_broken_connection(response.aiter_bytes()))
        assert sorted(map(counted_text, bodies)) == sorted(text for text, _ in stored)
        assert all(frames(body)[-3]["messageMetadata"] == {"relayOutcome": "closed"} for body in bodies)


async def test_at_sigterm_the_documented_response_tells_its_page_and_the_turn_is_stored(client, redis_url):
    pytest.importorskip("sse_starlette")
    with worker(redis_url, "--timeout-graceful-shutdown", "10") as leaving:
        await client.post(f"{leaving.url}/told")
        async with client.stream("GET", f"{leaving.url}/told?sse") as response:
            chunks = response.aiter_bytes()
            body = await read_through(chunks, b'"1 "')
            leaving.process.send_signal(signal.SIGTERM)
            body += await read(chunks)
        await asyncio.to_thread(leaving.process.wait, 30)
        [(text, reason)] = leaving.stored()
    assert text.startswith(counted_text(body)) and reason == "closed"
    assert types(body)[-2] == "error" and frames(body)[-3]["messageMetadata"] == {"relayOutcome": "interrupted"}
