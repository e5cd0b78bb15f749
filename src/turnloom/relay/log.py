"""One run's bytes as this process knows them, and the followers that read them."""

import asyncio
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Literal, Self

from ..ui.ending import ending
from .errors import RelayError

Outcome = Literal["done", "stopped", "failed", "too-large", "closed", "dead", "lost", "unavailable"]

# Browsers see these, so they are fixed texts.
_ERRORS: dict[Outcome, str] = {
    "failed": "the stream's producer failed",
    "too-large": "the stream grew past the relay's size limit (max_bytes)",
    "closed": "the relay was closed before the stream ended",
    "dead": "the worker that was producing the stream died",
    "lost": "Redis no longer holds the stream",
    "unavailable": "Redis is unavailable",
}

# No more than this is copied for a follower, however far behind it is, or written to Redis as one entry.
PIECE_BYTES = 64 * 1024


class Log:
    """Only grows, then ends. It knows nothing of its followers, so none of them can hold it up."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.outcome: Outcome | None = None
        self.error: str | None = None
        self._changed = asyncio.Event()

    def append(self, chunk: bytes) -> None:
        self.data += chunk
        self._wake()

    def end(self, outcome: Outcome, error: str | None = None) -> None:
        """Adds whatever ending the UI protocol still lacks. `error` is for the server's eyes only."""
        if outcome != "done":
            self.data += ending(bytes(self.data), error=_ERRORS.get(outcome))
        self.outcome, self.error = outcome, error or _ERRORS.get(outcome)
        self._wake()

    def piece(self, start: int) -> bytes:
        return bytes(self.data[start : start + PIECE_BYTES])

    async def changed(self) -> None:
        await self._changed.wait()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()


class Follower:
    """An async iterator over one run. Await it to look the key up before the first read."""

    def __init__(self, find: Callable[[], Awaitable[tuple[Log, bool]]]) -> None:
        self._find = find
        self._log: Log | None = None
        self._position = 0
        self._closed = False
        self.running = False
        """Whether the stream was running when its key was looked up."""

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self._opened().__await__()
        return self

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if self._closed:
            raise StopAsyncIteration
        log = await self._opened()
        while self._position == len(log.data):
            if log.outcome is not None:
                await self.aclose()
                raise RelayError(log.error) if log.error else StopAsyncIteration
            await log.changed()
        piece = log.piece(self._position)
        self._position += len(piece)
        return piece

    async def aclose(self) -> None:
        """Optional: dropping a follower frees as much."""
        self._log, self._closed = None, True

    async def _opened(self) -> Log:
        if self._log is None:
            self._log, self.running = await self._find()
        return self._log
