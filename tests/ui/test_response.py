"""`ui.EventStreamResponse`, as an ASGI application."""

import asyncio
import subprocess
import sys

import pytest

import turnloom as tl
from turnloom import ui

from .scenarios import ASK
from .support import PROTOCOLS, play, read, through_clients

PING = b": ping\n\n"


async def serve(response, sent):
    async def send(message):
        sent.append(message.get("body", b""))

    await response({"type": "http", "method": "POST"}, asyncio.Event().wait, send)
    return b"".join(sent)


async def chunks_of(*chunks):
    for chunk in chunks:
        if isinstance(chunk, Exception):
            raise chunk
        yield chunk


async def test_comments_are_sent_in_a_silence_but_never_inside_a_frame():
    async def slow(body, sent):
        yield body[:10]
        await asyncio.sleep(0.05)
        yield body[10 : (end := body.index(b"\n\n") + 2)]
        while PING not in sent:
            await asyncio.sleep(0.01)
        yield body[end:]

    bodies = {}
    for protocol in PROTOCOLS:
        whole, sent = play(protocol, ASK, "finish"), []
        body = await asyncio.wait_for(serve(ui.EventStreamResponse(slow(whole, sent), ping=0.005), sent), 30)
        assert PING in body and body.replace(PING, b"") == whole
        bodies[protocol] = {"slow": body}
    assert all(verdicts["slow"]["ok"] for verdicts in through_clients(bodies).values())


@pytest.mark.parametrize("protocol", PROTOCOLS)
async def test_a_body_that_raises_or_stops_short_is_an_error_on_the_page(protocol):
    half, sent = play(protocol, ASK[:3]), []
    with pytest.raises(KeyError):
        await serve(ui.EventStreamResponse(chunks_of(half, KeyError("password"))), sent)
    for body in (b"".join(sent), await serve(ui.EventStreamResponse(chunks_of(half)), [])):
        assert read(body)[-1]["type"] in ("error", "RUN_ERROR") and b"password" not in body


async def test_skip_counts_bytes_across_chunks():
    replay, body = play("vercel", ASK), play("vercel", "finish")
    response = ui.EventStreamResponse(chunks_of(replay[:5], replay[5:] + body[:7], body[7:]), skip=len(replay))
    assert await serve(response, []) == body


def test_it_takes_a_bodys_headers_and_refuses_a_synchronous_one():
    assert ui.EventStreamResponse(ui.aencode(chunks_of(), "vercel")).headers["x-vercel-ai-ui-message-stream"] == "v1"
    with pytest.raises(tl.MisuseError, match="async iterable"):
        ui.EventStreamResponse(ui.encode(ASK, "vercel"))


def test_only_this_class_needs_the_server_extra():
    source = (
        "import sys; sys.modules['sse_starlette'] = None; from turnloom.ui import *; print('starlette' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", f"{source}; from turnloom.ui import EventStreamResponse"], capture_output=True, text=True
    )
    assert done.stdout == "False\n" and 'needs the "server" extra' in done.stderr
