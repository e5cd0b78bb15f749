"""A web worker under a real uvicorn. Its model counts for ever, and it stores each turn as a line of a file."""

import asyncio
import itertools
import json
import os
import sys
import tempfile
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

from starlette.applications import Starlette
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

import turnloom
from tests.support.processes import service
from turnloom import ui
from turnloom.relay import KeyRunningError, MemoryRelay, RedisRelay, UnknownKeyError, cancel_reason

TIMEOUT = 3


@contextmanager
def worker(redis_url, *uvicorn_options):
    """With no URL it has a `MemoryRelay`. `stored()` gives the text and the cancel reason of each turn."""
    command = sys.executable, "-m", "uvicorn", f"{__name__}:app", "--log-level", "critical", *uvicorn_options
    with tempfile.TemporaryDirectory() as folder:
        (turns := Path(folder, "turns.jsonl")).touch()
        with service(*command, env={"RELAY_URL": redis_url or "", "RELAY_TURNS": str(turns)}) as running:
            running.stored = lambda: [tuple(json.loads(line)) for line in turns.read_text().splitlines()]
            yield running


async def counting_model():
    for number in itertools.count():
        yield {"id": "1", "choices": [{"index": 0, "delta": {"content": f"{number} "}}]}
        await asyncio.sleep(0.01)


async def answer():
    async with turnloom.astream(counting_model(), "openai-chat") as stream:
        try:
            async for chunk in ui.aencode(stream, "vercel"):
                yield chunk
        finally:
            await asyncio.sleep(0.05)  # As a database would.
            with open(os.environ["RELAY_TURNS"], "a") as turns:
                print(json.dumps([stream.turn.text, cancel_reason()]), file=turns)


async def stream(request):
    relay, key = request.state.relay, request.path_params["key"]
    try:
        if request.method == "GET":
            response = ui.EventStreamResponse if "sse" in request.query_params else StreamingResponse
            return response(await relay.follow(key))
        await (relay.start(key, answer()) if request.method == "POST" else relay.stop(key))
    except UnknownKeyError:
        return Response(status_code=204)
    except KeyRunningError:
        return Response(status_code=409)
    return Response()


@asynccontextmanager
async def lifespan(app):
    url = os.environ["RELAY_URL"]
    async with RedisRelay(url, timeout=TIMEOUT) if url else MemoryRelay() as relay:
        yield {"relay": relay}


app = Starlette(routes=[Route("/{key}", stream, methods=["GET", "POST", "DELETE"])], lifespan=lifespan)
