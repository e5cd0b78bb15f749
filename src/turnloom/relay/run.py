"""One run of a producer: reading it, interrupting it, and letting it clean up."""

import asyncio
import logging
from collections.abc import AsyncIterable, Callable
from contextlib import AsyncExitStack
from typing import Any

from ..ui.ending import ending
from .log import Log, Outcome

logger = logging.getLogger("turnloom.relay")

# A producer that never awaits must still let the other tasks run.
_CHUNKS_PER_PAUSE = 1000


class Run:
    def __init__(self, id: str, key: str, max_bytes: int) -> None:
        self.id = id
        self.key = key
        self.log = Log()
        self._max_bytes = max_bytes
        self._last_chunk_start = 0
        self._cancelled = False
        self._outcome: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()

    def settle(self, outcome: Outcome) -> None:
        """Ends the run. Only the first call counts, so a second stop cannot interrupt the cleanup."""
        if not self._outcome.done():
            self._outcome.set_result(outcome)

    async def produce(self, chunks: AsyncIterable[bytes], grew: Callable[["Run"], None], patience: float) -> Outcome:
        """Returns once the producer has cleaned up, or has used up `patience` seconds trying."""
        reading = asyncio.create_task(self._read(chunks, grew))
        # A generator that is cancelled before its first step would never reach its `finally`.
        await asyncio.sleep(0)
        either: list[asyncio.Future[Any]] = [reading, self._outcome]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        self.settle("failed")  # No effect, unless the producer raised.
        outcome = self._outcome.result()
        if not reading.done() and outcome not in ("done", "too-large"):
            if self._has_sent_its_ending():
                outcome = "done"  # It is storing its turn, which a cancellation would break off.
            else:
                self._cancelled = reading.cancel()
        await asyncio.wait([reading], timeout=patience)
        if not reading.done():
            logger.error("the producer of %r did not clean up within %g s, and is cancelled", self.key, patience)
            reading.cancel()
            await asyncio.wait([reading], timeout=patience)
            return "failed"
        if not reading.cancelled() and (error := reading.exception()):
            logger.error("the producer of %r failed", self.key, exc_info=error)
            return "failed"
        return outcome

    async def _read(self, chunks: AsyncIterable[bytes], grew: Callable[["Run"], None]) -> None:
        async with AsyncExitStack() as cleanup:
            iterator = aiter(chunks)
            for source in (chunks,) if iterator is chunks else (chunks, iterator):
                if close := getattr(source, "aclose", None):
                    cleanup.push_async_callback(close)
            count = late = 0
            async for chunk in iterator:
                # A cancelled producer may send its own ending. One that sends more has missed the cancellation.
                late += self._cancelled
                if late > 1:
                    return
                if len(self.log.data) + len(chunk) > self._max_bytes:
                    logger.error("the stream %r is larger than max_bytes=%d, and is ended", self.key, self._max_bytes)
                    self.settle("too-large")
                    return
                if chunk:
                    self._last_chunk_start = len(self.log.data)
                    self.log.append(chunk)
                    grew(self)
                count += 1
                if count % _CHUNKS_PER_PAUSE == 0:
                    await asyncio.sleep(0)
            self.settle("done")

    def _has_sent_its_ending(self) -> bool:
        """Bytes of no known protocol need no ending either, so ask whether the last chunk was one."""
        sent = bytes(self.log.data)
        return not ending(sent, error=None) and bool(ending(sent[: self._last_chunk_start], error=None))
