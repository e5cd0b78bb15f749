"""The one shape that the adapters give to a response, an SDK's stream, a socket or a plain iterable."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from msgspec import Struct

_Items = TypeVar("_Items")


class Source(Struct, Generic[_Items], frozen=True, kw_only=True):
    # Chunks of bytes, or framed events.
    items: _Items
    # Whether the items are framed events; `None` leaves it to the first item.
    framed: bool | None = None
    # Each is called in order to release the connection. An async source's may return an awaitable.
    closers: Sequence[Callable[[], Any]] = ()
    # Makes a read that is blocked in another thread return at once. It never blocks.
    interrupt: Callable[[], None] | None = None
    # The items belong to one HTTP response, which is read to its end so that its connection can be reused.
    # Other framed sources, such as a WebSocket, are left just after the turn's last event, for the next turn.
    is_http: bool = False
    response: Any = None
    status: int | None = None
    headers: Mapping[str, str] = {}
    credentials: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"<Source of {type(self.items).__name__}>"  # Error trackers print the locals of a traceback.
