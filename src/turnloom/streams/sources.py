"""Responses, SDK streams and plain iterables, all as one kind of source.

They are told by what they offer, so that no client library becomes a dependency.
"""

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping
from typing import Any, Generic, TypeVar

from msgspec import Struct

from ..model.errors import MisuseError

_Items = TypeVar("_Items")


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
    if hasattr(given, "iter_raw"):
        if not given.is_stream_consumed and not hasattr(given.stream, "__iter__"):
            raise MisuseError("this response is asynchronous: use astream")
        items = given.iter_raw() if _needs_no_decoding(given) else given.iter_bytes()
        return Source(items, given.close, False, True, given, given.status_code, given.headers)
    if isinstance(given, bytes | bytearray | memoryview):
        return Source((given,))
    if isinstance(given, str | Mapping) or not isinstance(given, Iterable):
        hint = (
            "use astream" if isinstance(given, AsyncIterable) else "pass a response, or an iterable of bytes or events"
        )
        raise MisuseError(f"cannot stream from a {type(given).__name__}: {hint}")
    return Source(given, getattr(given, "close", None), is_http=hasattr(given, "response"))


def async_source(given: Any) -> Source[AsyncIterable[Any]]:
    given = _unwrapped(given)
    if hasattr(given, "aiter_raw"):
        if not given.is_stream_consumed and not hasattr(given.stream, "__aiter__"):
            raise MisuseError("this response is synchronous: use stream")
        items = given.aiter_raw() if _needs_no_decoding(given) else given.aiter_bytes()
        close = None if given.is_closed else given.aclose
        return Source(items, close, False, True, given, given.status_code, given.headers)
    if isinstance(given, AsyncIterable):
        close = getattr(given, "aclose", None) or getattr(given, "close", None)
        return Source(given, close, is_http=hasattr(given, "response"))
    source = sync_source(given)
    return Source(_in_turn(source.items), source.close)


def _unwrapped(given: Any) -> Any:
    """The response inside an EventSource, whose own parser has no size limit and drops some errors."""
    return given.response if type(given).__name__ == "EventSource" else given


def _needs_no_decoding(response: Any) -> bool:
    """Then httpx's decoding layer, a tenth of the cost of an event, can be skipped."""
    return not response.is_stream_consumed and "content-encoding" not in response.headers


async def _in_turn(items: Iterable[Any]) -> AsyncIterator[Any]:
    for item in items:
        yield item
