"""aiohttp's sessions and responses."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import AbstractAsyncContextManager
from typing import Any

from ..source import Source
from .credentials import credentials_behind

_SSE_HEADERS = {"Accept": "text/event-stream", "Cache-Control": "no-store"}


def is_session(client: Any) -> bool:
    return hasattr(client, "ws_connect")


def is_response(given: Any) -> bool:
    return hasattr(given, "release") and is_content(getattr(given, "content", None))


def is_content(given: Any) -> bool:
    """A response's `content`, which by itself yields lines of a limited length."""
    return hasattr(given, "iter_any")


def send(session: Any, method: str, url: Any, request: dict[str, Any]) -> AbstractAsyncContextManager[Any]:
    given = {name.lower() for name in (*request["headers"], *session.headers)}
    request["headers"].update((name, value) for name, value in _SSE_HEADERS.items() if name.lower() not in given)
    # A session that raises for a status discards the body, which holds the provider's error.
    sending: AbstractAsyncContextManager[Any] = session.request(method, url, **{"raise_for_status": False} | request)
    return sending


def async_source(response: Any) -> Source[AsyncIterable[bytes]]:
    return Source(
        items=_body_of(response) if response.content.at_eof() else chunks_of(response.content),
        framed=False,
        closers=(response.close,),
        is_http=True,
        response=response,
        status=response.status,
        headers=response.headers,
        credentials=credentials_behind(response),
    )


async def chunks_of(content: Any) -> AsyncIterator[bytes]:
    try:
        while chunk := await content.readany():
            yield chunk
    except Exception as error:
        if content.exception() is None:
            raise
        # aiohttp raises as soon as the connection breaks, even if bytes that came before that are still unread.
        content.set_exception(None)
        try:
            unread = content.read_nowait()
        finally:
            content.set_exception(error)
        yield unread
        raise


async def _body_of(response: Any) -> AsyncIterator[bytes]:
    """For a response that is empty, or that the caller has read already."""
    yield await response.read()
