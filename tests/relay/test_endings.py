"""Stopped and failing producers, on both back ends."""

import asyncio
from contextlib import suppress

import pytest

import turnloom
from turnloom import ui
from turnloom.relay import cancel_reason

from .producers import VERCEL_OPENING, Producer, frames, read, read_through, read_to_error, soon, types

HELLO = b'data: {"id":"1","choices":[{"index":0,"delta":{"content":"Hello"}}]}\n\n'
FINISH = b'data: {"id":"1","choices":[{"index":0,"delta":{},"finish_reason":"stop"}]}\n\ndata: [DONE]\n\n'
ENDINGS = {"finish", "abort", "error", "RUN_FINISHED", "RUN_ERROR"}


def encoder_for(protocol):
    return ui.VercelEncoder() if protocol == "vercel" else ui.AgUiEncoder("thread", "run")


async def with_aencode(stream, protocol):
    async for chunk in ui.aencode(stream, protocol):
        yield chunk


async def by_hand(stream, protocol):
    encoder = encoder_for(protocol)
    async for event in stream:
        yield encoder.encode(event)
    yield encoder.finish()


async def with_its_own_abort(stream, protocol):
    encoder = encoder_for(protocol)
    try:
        async for event in stream:
            yield encoder.encode(event)
    except asyncio.CancelledError:
        yield encoder.abort()
        raise


async def storing(turns, upstream, encode, protocol):
    stream = turnloom.astream(upstream, "openai-chat")
    try:
        async with stream:
            async for chunk in encode(stream, protocol):
                yield chunk
    finally:
        await asyncio.sleep(0.01)
        turns.append(stream.turn)


def endings(body):
    return [frame for frame in frames(body) if frame["type"] in ENDINGS]


@pytest.mark.parametrize("protocol", ["vercel", "ag-ui"])
@pytest.mark.parametrize("encode", [with_aencode, by_hand, with_its_own_abort])
async def test_stop_stores_the_partial_turn_and_ends_the_protocol_once(pair, encode, protocol):
    here, there = await pair()
    turns, upstream = [], Producer(HELLO)
    await here.start("k", storing(turns, upstream, encode, protocol))
    follower = there.follow("k")
    body = await read_through(follower, b"Hello")
    await soon(there.stop("k"))
    assert [(turn.text, turn.status) for turn in turns] == [("Hello", "incomplete")]
    body += await read(follower)
    assert follower.outcome == upstream.cancel_reason == "stopped"
    [ending] = endings(body)
    assert ending["type"] == "abort" if protocol == "vercel" else ending["outcome"] == {"type": "cancelled"}
    assert {"text-end", "TEXT_MESSAGE_END"} & set(types(body))
    assert await read(here.follow("k")) == body


@pytest.mark.parametrize("protocol", ["vercel", "ag-ui"])
@pytest.mark.parametrize("encode", [with_aencode, by_hand, with_its_own_abort])
async def test_a_shutdown_never_looks_like_a_stop(pair, encode, protocol):
    here, there = await pair()
    upstream = Producer(HELLO)
    await here.start("k", storing([], upstream, encode, protocol))
    follower = there.follow("k")
    body = await read_through(follower, b"Hello")
    await soon(here.aclose())
    body += (await read_to_error(follower))[0]
    assert follower.outcome == upstream.cancel_reason == "closed"
    [ending] = endings(body)
    if protocol == "vercel":
        assert ending["type"] == "error" and frames(body)[-3]["messageMetadata"] == {"relayOutcome": "closed"}
    else:
        assert (ending["type"], ending["code"]) == ("RUN_ERROR", "closed")


async def test_a_producer_may_word_its_own_error_at_a_shutdown(pair):
    here, there = await pair()

    async def answer():
        encoder = ui.VercelEncoder()
        try:
            yield encoder.start()
            await asyncio.Future()
        except asyncio.CancelledError:
            yield encoder.fail(f"We have {cancel_reason()}.")
            raise

    await here.start("k", answer())
    follower = await there.follow("k")
    await soon(here.aclose())
    body, _ = await read_to_error(follower)
    assert endings(body) == [{"type": "error", "errorText": "We have closed."}]


async def test_a_producer_that_goes_on_after_its_last_frame_is_still_stopped(pair):
    here, there = await pair(cleanup_timeout=100)

    async def answer():
        yield VERCEL_OPENING + b'data: {"type":"finish"}\n\n'
        while True:
            await asyncio.sleep(0.01)
            yield b": ping\n\n"

    await here.start("k", answer())
    await soon(there.stop("k"))
    assert b"abort" not in await read(there.follow("k"))


async def test_stopping_aencode_itself_closes_the_providers_stream(pair):
    here, there = await pair()
    upstream = Producer(HELLO)
    stream = turnloom.astream(upstream, "openai-chat")
    await here.start("k", ui.aencode(stream, "vercel"))
    await read_through(there.follow("k"), b"Hello")
    await soon(there.stop("k"))
    assert upstream.cleaned.is_set() and stream.turn.text == "Hello"
    assert types(await read(there.follow("k")))[-2:] == ["abort", "[DONE]"]


@pytest.mark.parametrize("protocol", ["vercel", "ag-ui"])
async def test_a_stop_that_comes_while_a_whole_turn_is_being_stored_breaks_nothing(pair, protocol):
    here, there = await pair()
    encoder = encoder_for(protocol)
    assembler = turnloom.Assembler("openai-chat")
    chunks = [encoder.encode(event) for event in assembler.feed(HELLO + FINISH) + assembler.close()]
    chunks.append(encoder.finish())
    producer = Producer(*chunks, None)
    producer.may_clean.clear()
    await here.start("k", producer)
    await soon(producer.cleaning.wait())
    asyncio.get_running_loop().call_later(0.1, producer.may_clean.set)
    await soon(there.stop("k"))
    assert producer.cleaned.is_set()
    assert await read(there.follow("k")) == b"".join(chunks)


async def test_followers_see_the_end_only_after_the_cleanup_which_a_second_stop_leaves_alone(pair):
    here, there = await pair()
    producer = Producer(b"a")
    producer.may_clean.clear()
    await here.start("k", producer)
    waiting = [asyncio.create_task(read(there.follow("k"))), asyncio.create_task(there.stop("k"))]
    await soon(producer.cleaning.wait())
    waiting += [asyncio.create_task(relay.stop("k")) for relay in (here, there)]
    done, _ = await asyncio.wait(waiting, timeout=0.1)
    assert not done
    producer.may_clean.set()
    assert await soon(asyncio.gather(*waiting)) == [b"a", None, None, None]
    assert producer.cleaned.is_set()


async def test_a_stop_before_the_first_step_still_runs_the_cleanup(pair):
    here, _ = await pair()
    producer = Producer()
    await soon(asyncio.gather(here.start("k", producer), here.stop("k")))
    assert await read(here.follow("k")) == b""
    assert producer.cleaned.is_set()


async def test_stopping_a_finished_or_unknown_key_changes_nothing(pair):
    here, there = await pair()
    await there.stop("k")
    await here.start("k", Producer(VERCEL_OPENING, None))
    await read(there.follow("k"))
    await there.stop("k")
    assert await read(there.follow("k")) == VERCEL_OPENING


@pytest.mark.parametrize("swallows", [False, True])
async def test_a_producer_that_never_awaits_or_swallows_the_cancellation_is_stopped(pair, swallows):
    here, there = await pair()
    cleaned = []

    async def stubborn():
        try:
            while True:
                yield b""
                if swallows:
                    await nap()
        finally:
            cleaned.append(True)

    async def nap():
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(0.01)

    await here.start("k", stubborn())
    await soon(there.stop("k"))
    assert cleaned == [True]
    assert await read(there.follow("k")) == b""


async def test_a_cleanup_that_hangs_is_given_up_on(pair, caplog):
    here, there = await pair(cleanup_timeout=0.05)
    producer = Producer(b"a")
    producer.may_clean.clear()
    await here.start("k", producer)
    await soon(there.stop("k"))
    assert await read_to_error(there.follow("k")) == (b"a", "the stream's producer failed")
    assert "did not clean up" in caplog.text


@pytest.mark.parametrize("fault", [ValueError("key sk-secret"), asyncio.CancelledError("sk-secret"), "sk-secret"])
async def test_a_failing_producer_is_an_error_that_tells_followers_nothing(pair, fault):
    here, there = await pair()
    producer = Producer(VERCEL_OPENING, fault)
    await here.start("k", producer)
    body, error = await read_to_error(there.follow("k"))
    assert producer.cleaned.is_set()
    assert types(body)[3] == "text-end"
    assert [frame["type"] for frame in endings(body)] == ["error"]
    assert "secret" not in error + body.decode()


async def test_a_producers_exception_is_logged(pair, caplog):
    here, _ = await pair()
    await here.start("k", Producer(ValueError("the real cause")))
    await read_to_error(here.follow("k"))
    assert "the real cause" in caplog.text
