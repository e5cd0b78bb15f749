"""Responses, SDK streams, sockets and plain iterables, all as one kind of source.

They are told by what they offer, so that no client library becomes a dependency.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, Generic, TypeVar

from msgspec import Struct

from ..model.errors import MisuseError
from .sockets import async_frames_of, frames_of

_Items = TypeVar("_Items")
_READ_SIZE = 64 * 1024


class Source(Struct, Generic[_Items], frozen=True):
    # Chunks of bytes, or framed events.
    items: _Items
    # Releases the connection. An async source's may return an awaitable.
    close: Callable[[], Any] | None = None
    # Whether the items are framed events; `None` leaves it to the first item.
    framed: bool | None = None
    # The items belong to one HTTP response, which is read to its end so that its connection can be reused.
    # Other framed sources, such as a WebSocket, are left just after the turn's last event, for the next turn.
    is_http: bool = False
    response: Any = None
    status: int | None = None
    headers: Mapping[str, str] = {}


def sync_source(given: Any) -> Source[Iterable[Any]]:
    given = _unwrapped(given)
    if hasattr(given, "iter_raw"):  # httpx and httpx2
        if not given.is_stream_consumed and not hasattr(given.stream, "__iter__"):
            raise MisuseError("this response is asynchronous: use astream")
        items = given.iter_raw() if _needs_no_decoding(given) else given.iter_bytes()
        return Source(items, given.close, False, True, given, given.status_code, given.headers)
    if hasattr(given, "iter_content"):  # requests
        return Source(_requests_chunks(given), given.close, False, True, given, given.status_code, given.headers)
    if isinstance(given, bytes | bytearray | memoryview):
        return Source((given,))
    if _is_whole_response(given):
        return Source((given,), framed=True)
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        raise MisuseError(f"cannot stream from a {type(given).__name__}: {_hint(given)}")
    if _is_socket(given):
        return Source(frames_of(given), framed=True)
    return _iterable_source(given, getattr(given, "close", None))


def async_source(given: Any) -> Source[AsyncIterable[Any]]:
    given = _unwrapped(given)
    if hasattr(given, "aiter_raw"):
        if not given.is_stream_consumed and not hasattr(given.stream, "__aiter__"):
            raise MisuseError("this response is synchronous: use stream")
        items = given.aiter_raw() if _needs_no_decoding(given) else given.aiter_bytes()
        close = None if given.is_closed else given.aclose
        return Source(items, close, False, True, given, given.status_code, given.headers)
    if _is_aiohttp_response(given):
        return Source(_aiohttp_chunks(given), given.close, False, True, given, given.status, given.headers)
    if hasattr(given, "iter_any"):  # An aiohttp response's content, which by itself yields lines of a limited length.
        return Source(given.iter_any(), framed=False)
    if isinstance(given, AsyncIterable):
        if _is_socket(given):
            return Source(async_frames_of(given), framed=True)
        return _iterable_source(given, getattr(given, "aclose", None) or getattr(given, "close", None))
    source = sync_source(given)
    if source.is_http or _is_socket(given):
        raise MisuseError(f"a {type(given).__name__} is synchronous, and would block the event loop: use stream")
    return Source(_in_turn(source.items), source.close, source.framed)


def _unwrapped(given: Any) -> Any:
    if type(given).__name__ == "EventSource":  # Its own parser has no size limit, or a low one, and drops some errors.
        return given.response
    if isinstance(given, Mapping) and "ResponseMetadata" in given:  # boto3
        return given.get("stream") or given.get("body") or given
    return getattr(given, "http_response", given)  # An SDK's raw or streaming response.


def _iterable_source(given: Any, close: Callable[[], Any] | None) -> Source[Any]:
    # openai's helpers keep their response private.
    response = getattr(given, "response", None) or getattr(given, "_response", None)
    # boto3's stream and cohere's generator show none, but there is one behind them.
    name = getattr(given, "__qualname__", type(given).__name__)
    is_http = response is not None or name.endswith(("EventStream", "Client.chat_stream"))
    return Source(given, close, is_http=is_http, response=response)


def _is_whole_response(given: Any) -> bool:
    """What an SDK returns for a request that did not ask for a stream."""
    return hasattr(given, "model_dump") or (isinstance(given, Mapping) and "ResponseMetadata" in given)


def _is_socket(given: Any) -> bool:
    return (hasattr(given, "recv") and hasattr(given, "send")) or hasattr(given, "receive_str")


def _is_aiohttp_response(given: Any) -> bool:
    return hasattr(given, "release") and hasattr(getattr(given, "content", None), "iter_any")


def _hint(given: Any) -> str:
    if isinstance(given, AsyncIterable) or _is_aiohttp_response(given):
        return "use astream"
    if hasattr(given, "__enter__") or hasattr(given, "__aenter__"):
        return "enter it in a with block, and pass what that gives"
    return "await it first" if isinstance(given, Awaitable) else "pass a response, or an iterable of bytes or events"


def _needs_no_decoding(response: Any) -> bool:
    """Then httpx's decoding layer, a tenth of the cost of an event, can be skipped."""
    return not response.is_stream_consumed and "content-encoding" not in response.headers


def _requests_chunks(response: Any) -> Iterator[bytes]:
    raw = response.raw
    if getattr(raw, "chunked", True) or raw.closed or not hasattr(raw, "read1"):
        yield from response.iter_content(None)
        return
    # Without chunked encoding, iter_content would wait for the whole body.
    while chunk := raw.read1(_READ_SIZE, decode_content=True):
        yield chunk


async def _aiohttp_chunks(response: Any) -> AsyncIterator[bytes]:
    content = response.content
    if content.at_eof():
        yield await response.read()  # The caller has read it already.
        return
    try:
        async for chunk in content.iter_any():
            yield chunk
    except Exception:
        # aiohttp raises as soon as the connection breaks, and has no public way to the bytes that came before that.
        yield b"".join(getattr(content, "_buffer", ()))
        raise


async def _in_turn(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item
