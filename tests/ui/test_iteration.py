"""`ui.encode` and `ui.aencode`."""

import asyncio

import httpx
import pytest
from starlette.responses import StreamingResponse

import turnloom as tl
from tests.support.loopback import HANG, Reply, serving
from tests.support.synthetic import frames, turn_of
from turnloom import ui

from .scenarios import ASK, ASKING, OVERLOADED
from .support import PROTOCOLS, encoder_for, play, read, ready_ids

both = pytest.mark.parametrize("protocol", PROTOCOLS)
ERRORS = ("error", "RUN_ERROR")


async def asynchronously(items):
    for item in items:
        yield item


async def collect(body):
    return [chunk async for chunk in body]


def raising(events, error):
    yield from events
    raise error


@both
@pytest.mark.parametrize("wire_events", [ASKING, ASKING[:-4], [*ASKING[:7], OVERLOADED], []])
async def test_a_stream_is_encoded_to_its_end_and_its_turn_error_is_not_raised(protocol, wire_events):
    chunks = list(ui.encode(tl.stream(frames(wire_events)), encoder_for(protocol)))
    stream = tl.astream(asynchronously(frames(wire_events)))
    assert await collect(ui.aencode(stream, encoder_for(protocol))) == chunks
    assert all(chunks)
    assert len(read(b"".join(chunks), *ERRORS)) == (wire_events != ASKING)
    assert len(read(b"".join(chunks), "start-step", "STEP_STARTED")) == 1


@both
@pytest.mark.parametrize("events", [[], ASK[:3], ASK])
def test_a_turn_error_is_reported_even_if_its_last_event_was_not(protocol, events):
    source = raising(events, tl.TurnError(turn_of([OVERLOADED])))
    body = b"".join(ui.encode(source, encoder_for(protocol, error_text=lambda failure: failure.code)))
    assert "overloaded_error" in read(body)[-1].values()


@both
@pytest.mark.parametrize("events", [[], ASK[:-1]])
def test_events_that_stop_early_are_not_a_success(protocol, events):
    body = b"".join(ui.encode(events, protocol))
    assert read(body)[-1]["type"] in ERRORS
    assert not ready_ids(protocol, body)


@both
async def test_any_other_exception_is_reported_without_its_text_and_raised(protocol):
    chunks, async_chunks = [], []
    with pytest.raises(KeyError):
        chunks.extend(ui.encode(raising(ASK[:3], KeyError("password")), encoder_for(protocol)))
    with pytest.raises(KeyError):
        async for chunk in ui.aencode(asynchronously(raising(ASK[:3], KeyError("password"))), encoder_for(protocol)):
            async_chunks.append(chunk)
    assert chunks == async_chunks
    assert read(chunks[-1])[-1]["type"] in ERRORS
    assert b"password" not in chunks[-1]


@pytest.mark.parametrize("reads", [0, 2])
def test_closing_early_hangs_up_on_the_provider(reads):
    with serving(Reply([*frames(ASKING[:3]), HANG])) as server, httpx.Client(trust_env=False) as client:
        response = client.send(client.build_request("POST", server.url), stream=True)
        body = ui.encode(tl.stream(response, "anthropic"), "vercel")
        assert all(next(body) for _ in range(reads))
        body.close()
        assert response.is_closed
        assert server.client_left.wait(10)


@pytest.mark.parametrize("how", ["unread", "closed", "cancelled"])
async def test_leaving_early_hangs_up_on_the_provider(how):
    with serving(Reply([*frames(ASKING[:3]), HANG])) as server:
        async with httpx.AsyncClient(trust_env=False) as client:
            response = await client.send(client.build_request("POST", server.url), stream=True)
            body = ui.aencode(tl.astream(response, "anthropic"), "ag-ui")
            while how != "unread" and b"Look it up." not in await anext(body):
                pass
            if how == "cancelled":
                with pytest.raises(TimeoutError):
                    await asyncio.wait_for(collect(body), 0.01)
            else:
                await body.aclose()
            assert response.is_closed
            assert await asyncio.to_thread(server.client_left.wait, 10)


@both
async def test_reading_on_after_a_cancelled_read_gives_an_ending(protocol):
    async def stalling():
        for event in ASK[:3]:
            yield event
        await asyncio.Event().wait()

    body = ui.aencode(stalling(), encoder_for(protocol))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(collect(body), 0.01)
    assert read(b"".join(await collect(body)))[-1]["type"] in ERRORS


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_body_can_be_handed_straight_to_starlette(is_async):
    body = ui.aencode(asynchronously(ASK), "vercel") if is_async else ui.encode(ASK, "vercel")
    transport = httpx.ASGITransport(StreamingResponse(body, headers=body.headers))
    async with httpx.AsyncClient(transport=transport) as client:
        response = await client.post("http://localhost/")
    assert response.headers["content-type"] == "text/event-stream"
    assert response.content == play("vercel", ASK, "finish")


def test_misuse_is_refused_before_anything_is_read():
    with pytest.raises(tl.MisuseError, match="choose from vercel, ag-ui"):
        ui.encode(ASK, "agui")
    with pytest.raises(tl.MisuseError, match="see aencode"):
        ui.encode(asynchronously(ASK), "vercel")
    with pytest.raises(tl.MisuseError, match="see encode"):
        ui.aencode(ASK, "vercel")
