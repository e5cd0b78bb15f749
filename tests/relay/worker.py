"""A web worker for test_two_workers.py: `python -m tests.relay.worker REDIS_URL TIMEOUT --port PORT`."""

import asyncio
import itertools
import sys
from contextlib import asynccontextmanager

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.routing import Route

import turnloom
from turnloom import ui
from turnloom.relay import KeyRunningError, RedisRelay, UnknownKeyError

stored = []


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
            stored.append(stream.turn.text)


async def stream(request):
    relay, key = request.state.relay, request.path_params["key"]
    try:
        if request.method == "GET":
            return StreamingResponse(await relay.follow(key))
        await (relay.start(key, answer()) if request.method == "POST" else relay.stop(key))
    except UnknownKeyError:
        return Response(status_code=204)
    except KeyRunningError:
        return Response(status_code=409)
    return Response()


@asynccontextmanager
async def lifespan(app):
    async with RedisRelay(sys.argv[1], timeout=float(sys.argv[2])) as relay:
        yield {"relay": relay}


if __name__ == "__main__":
    routes = [
        Route("/stored", lambda request: JSONResponse(stored)),
        Route("/{key}", stream, methods=["GET", "POST", "DELETE"]),
    ]
    uvicorn.run(Starlette(routes=routes, lifespan=lifespan), port=int(sys.argv[-1]), log_level="critical")
