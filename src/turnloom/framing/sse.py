"""Server-sent events, as the WHATWG standard has them, plus the ways in which providers report errors.

An `error` event or field becomes the payload `{"error": ...}`, and JSON with no `data:` before it is a payload too.
"""

from collections.abc import Iterable, Iterator

import msgspec

from ..model.limits import event_too_large
from .framer import DONE

_CR, _LF = 13, 10
_KEEP_ALIVES = frozenset((b"ping", b"keepalive", b"keep-alive", b"heartbeat"))
_MAX_HEADS = 64


class SseFramer:
    __slots__ = ("_after_cr", "_heads", "_limit", "_pending", "torn")

    def __init__(self, max_event_bytes: int) -> None:
        self._limit = max_event_bytes
        self._pending = bytearray()
        self._after_cr = False
        # What has stood before "data: " in ordinary one-line events: nothing, or an "event:" line.
        self._heads = {b""}
        self.torn = False

    def feed(self, chunk: bytes) -> Iterable[bytes]:
        if _CR in chunk or self._after_cr:
            chunk = self._with_line_feeds(chunk)
        if not self._pending and len(chunk) <= self._limit:
            # Nearly every chunk of a live stream is exactly one ordinary event.
            head, _, rest = chunk.partition(b"data: ")
            data, _, end = rest.partition(b"\n")
            if end == b"\n" and head in self._heads:
                return (data,)
        return self._split(chunk)

    def close(self) -> Iterable[bytes]:
        block = bytes(self._pending).strip(b"\n")
        self._pending.clear()
        payloads = self._read_block(block)
        self.torn = not any(payloads) and any(line and line[:1] != b":" for line in block.strip().split(b"\n"))
        return payloads

    def _with_line_feeds(self, chunk: bytes) -> bytes:
        if not chunk:
            return chunk
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        return chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")

    def _split(self, chunk: bytes) -> Iterator[bytes]:
        pending, heads, limit = self._pending, self._heads, self._limit
        if pending.endswith(b"\n"):
            # A blank line may straddle two chunks.
            pending.pop()
            chunk = b"\n" + chunk
        *blocks, tail = chunk.split(b"\n\n")
        if blocks and pending:
            blocks[0] = b"".join((pending, blocks[0]))
            pending.clear()
        for block in blocks:
            head, _, data = block.partition(b"data: ")
            if head in heads and _LF not in data and len(block) <= limit:
                yield data
            else:
                yield from self._read_block(block.lstrip(b"\n"))
        pending += tail if pending else tail.lstrip(b"\n")
        if len(pending) - pending.endswith(b"\n") > limit:
            raise event_too_large(limit)

    def _read_block(self, block: bytes) -> list[bytes]:
        if len(block) > self._limit:
            raise event_too_large(self._limit)
        name, data, errors, bare = b"", [], [], list[bytes]()
        for line in block.split(b"\n"):
            field, _, value = line.partition(b":")
            if field == b"data":
                data.append(value.removeprefix(b" "))
            elif field == b"event":
                name = value.strip()
            elif field == b"error":
                errors.append(_as_error(value))
            elif field and (bare or line[:1] == b"{"):
                bare.append(line)
        if name == b"error" or name in _KEEP_ALIVES:
            data = [named_payload(name, b"\n".join(data))] if data else []
        elif len(data) == 1:
            self._remember_head(block)
        elif not all(map(_stands_alone, data)):
            data = [b"\n".join(data)]
        return [*errors, *data, b"\n".join(bare)] if bare else errors + data

    def _remember_head(self, block: bytes) -> None:
        line, _, rest = block.partition(b"\n")
        if (
            line.startswith(b"event:")
            and rest.startswith(b"data: ")
            and len(line) < 80
            and len(self._heads) < _MAX_HEADS
        ):
            self._heads.add(line + b"\n")


def named_payload(name: bytes, data: bytes) -> bytes:
    """The payload of an event with this name. Only errors and keep-alives say anything by their name."""
    return _as_error(data) if name == b"error" else b"" if name in _KEEP_ALIVES else data


def _stands_alone(line: bytes) -> bool:
    """Logs and `grep` drop the blank lines between events. Lines like these cannot be pieces of one document."""
    return line == DONE or (line.startswith(b"{") and line.endswith(b"}"))


def _as_error(value: bytes) -> bytes:
    value = value.strip()
    if not value.startswith(b"{"):
        value = msgspec.json.encode(value.decode("utf-8", "replace") or "the provider reported an error")
    return b'{"error":%b}' % value
