"""The routes. A chat's id is its key in the relay, so a chat has one answer running at a time."""

import hashlib
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from turnloom import ui
from turnloom.relay import KeyRunningError, MemoryRelay, RedisRelay, RelayError, UnknownKeyError

from . import legacy
from .answer import answer, logger
from .model import Model
from .settings import Settings
from .store import Store

STATIC = Path(__file__).parent / "static"
COOKIE = "chat_owner"
COOKIE_SECONDS = 365 * 24 * 3600
MAX_BODY_BYTES = 256 * 1024
STREAM_HEADERS = ui.VercelEncoder().headers


def owner(request: Request) -> str:
    """The cookie stands in for your application's sign-in."""
    if not (token := request.cookies.get(COOKIE)):
        raise HTTPException(401, "This chat needs its cookie. Reload the page.")
    return hashlib.sha256(token.encode()).hexdigest()


def authorised_chat(request: Request) -> str:
    chat: str = request.path_params["chat"]
    if not request.state.store.owns(owner(request), chat):
        raise HTTPException(404, "There is no such chat.")
    return chat


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            raise HTTPException(413, f"A message may be at most {MAX_BODY_BYTES // 1024} KiB.")
    return bytes(body)


async def page(request: Request) -> Response:
    headers = {"content-security-policy": "default-src 'self'; frame-ancestors 'none'", "cache-control": "no-store"}
    response = FileResponse(STATIC / "index.html", headers=headers)
    token = request.cookies.get(COOKIE) or secrets.token_urlsafe()
    response.set_cookie(COOKIE, token, max_age=COOKIE_SECONDS, httponly=True, samesite="lax")
    return response


async def list_chats(request: Request) -> Response:
    model = request.state.model
    chats = request.state.store.chats(owner(request))
    return JSONResponse({"model": model.label, "live": model.is_live, "chats": chats})


async def create_chat(request: Request) -> Response:
    return JSONResponse({"id": request.state.store.create_chat(owner(request))}, 201)


async def read_messages(request: Request) -> Response:
    return JSONResponse(ui.to_messages(request.state.store.history(authorised_chat(request)), "vercel"))


async def read_exchanges(request: Request) -> Response:
    return JSONResponse(legacy.exchanges(request.state.store.history(authorised_chat(request))))


async def ask(request: Request) -> Response:
    chat, state = authorised_chat(request), request.state
    body, stored = legacy.upgrade_request(await read_body(request)), state.store.history(chat)
    try:
        posted = ui.read_request(body, "vercel", stored, browser_tools=())
        if not (posted.message or posted.approvals or (posted.regenerate and posted.history)):
            raise HTTPException(400, "The request holds nothing new. Reload the page.")
        await state.relay.start(chat, answer(state.store, state.model, chat, stored, posted))
    except ui.RequestError as error:
        raise HTTPException(error.http_status, str(error)) from None
    except KeyRunningError:
        raise HTTPException(409, "This chat is still answering.") from None
    # This page rebuilds a continued reply from its replay. `useChat` keeps the reply, and would need `skip`.
    return ui.EventStreamResponse(await state.relay.follow(chat), headers=STREAM_HEADERS)


async def resume(request: Request) -> Response:
    try:
        chunks = await request.state.relay.follow(authorised_chat(request))
    except UnknownKeyError:
        return Response(status_code=204)
    return ui.EventStreamResponse(chunks, headers=STREAM_HEADERS) if chunks.running else Response(status_code=204)


async def stop(request: Request) -> Response:
    await request.state.relay.stop(authorised_chat(request))
    return Response(status_code=204)


async def relay_unavailable(request: Request, error: Exception) -> Response:
    logger.error("%s", error)
    return PlainTextResponse("The chat is unavailable just now.", 503)


def create_app(settings: Settings | None = None) -> Starlette:
    settings = settings or Settings.from_environment()

    @asynccontextmanager
    async def lifespan(app: Starlette) -> AsyncIterator[dict[str, Any]]:
        model = Model(settings)
        # The relay closes first, while its producers can still store their turns.
        with closing(Store(settings.db)) as store:
            async with model.client, RedisRelay(settings.redis) if settings.redis else MemoryRelay() as relay:
                yield {"store": store, "model": model, "relay": relay}

    routes = [
        Route("/", page),
        Route("/api/chats", list_chats),
        Route("/api/chats", create_chat, methods=["POST"]),
        Route("/api/chats/{chat}", read_exchanges),
        Route("/api/chats/{chat}", ask, methods=["POST"]),
        Route("/api/chats/{chat}/messages", read_messages),
        Route("/api/chats/{chat}/stream", resume),
        Route("/api/chats/{chat}/stop", stop, methods=["POST"]),
        Mount("/static", StaticFiles(directory=STATIC)),
    ]
    return Starlette(routes=routes, lifespan=lifespan, exception_handlers={RelayError: relay_unavailable})
