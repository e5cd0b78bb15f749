"""One turn's frames from a WebSocket that carries many Responses turns, one after another or interleaved."""

from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator
from typing import Any
from weakref import WeakKeyDictionary

import msgspec

from ..framing.objects import payload_of
from ..model import jsontext
from ..model.errors import BadInput
from ..model.limits import Limits

_MAX_HELD_BYTES = Limits().max_turn_bytes
_OPENINGS = ("response.created", "response.queued")
_REPLIES = ("response.steer.", "response.inject.")


class _Head(msgspec.Struct, gc=False):
    type: str = ""
    stream_id: str | None = None
    sequence_number: int | None = None


class _Held:
    """Frames that were read on the way to another turn's, by `stream_id`."""

    def __init__(self) -> None:
        self.lanes: dict[str | None, deque[bytes]] = {}
        self.size = 0


_decode_head = msgspec.json.Decoder(_Head).decode
_held_by_socket: WeakKeyDictionary[Any, _Held] = WeakKeyDictionary()


class _Lane:
    """Follows the first response that opens, and sets the frames of the others aside for later turns."""

    def __init__(self, socket: object) -> None:
        self._held = _held_by_socket.setdefault(socket, _Held())
        self._chosen = False
        self._id: str | None = None

    def backlog(self) -> Iterator[bytes]:
        held = self._held
        for id, frames in list(held.lanes.items()):
            while frames and (not self._chosen or id == self._id):
                payload = frames.popleft()
                held.size -= len(payload)
                if not frames:
                    del held.lanes[id]
                if self._admits(payload):
                    yield payload

    def take(self, frame: object) -> bytes | None:
        if isinstance(error := getattr(frame, "data", None), Exception):
            raise error  # aiohttp delivers a broken connection as a message.
        payload = payload_of(frame)
        return payload if self._admits(payload) else None

    def _admits(self, payload: bytes) -> bool:
        head = _head_of(payload)
        if head.stream_id is None and not head.type.startswith("response."):
            return True  # It concerns the whole connection.
        if not self._chosen:
            if _is_left_over(head):
                return False
            self._chosen, self._id = True, head.stream_id
        if head.stream_id == self._id:
            return True
        self._held.lanes.setdefault(head.stream_id, deque()).append(payload)
        self._held.size += len(payload)
        if self._held.size > _MAX_HELD_BYTES:
            raise BadInput(f"more than {_MAX_HELD_BYTES:,} bytes of other responses are waiting to be read", "limit")
        return False


def frames_of(socket: Iterable[Any]) -> Iterator[bytes]:
    lane = _Lane(socket)
    yield from lane.backlog()
    yield from filter(None, map(lane.take, socket))


async def async_frames_of(socket: AsyncIterable[Any]) -> AsyncIterator[bytes]:
    lane = _Lane(socket)
    for held in lane.backlog():
        yield held
    async for frame in socket:
        if payload := lane.take(frame):
            yield payload


def _head_of(payload: bytes) -> _Head:
    try:
        return _decode_head(payload)
    except (ValueError, RecursionError):
        pass
    try:
        # msgspec refuses half a surrogate pair even in a field that it skips.
        return msgspec.convert(jsontext.parse(payload, {}), _Head)
    except ValueError:
        return _Head()  # The assembler will say what is wrong with it.


def _is_left_over(head: _Head) -> bool:
    """The rest of a turn that failed or was abandoned, or the reply to a message that was sent during it."""
    if head.type.startswith(_REPLIES):
        return True
    return head.type.startswith("response.") and head.type not in _OPENINGS and bool(head.sequence_number)
