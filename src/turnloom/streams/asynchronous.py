"""Asynchronous iteration, on asyncio or trio: the twin of `sync`. It starts no task and reads nothing ahead."""

from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any, Self, Unpack

from ..assembler import Assembler
from ..model.errors import MisuseError
from ..model.events import Event
from ..recording.capture import Recorder
from ..recording.entries import MAX_ERROR_BODY
from ..recording.playback import FilePath
from .base import AssemblyOptions, BaseStream, recorder_for
from .sources import Source, async_source

AsyncResume = Callable[[str, int], Awaitable[Any]]
_CLOSE_TIMEOUT = 5.0


class AsyncStream(BaseStream):
    """The events of one turn. After `TurnFinished` it raises `TurnError`, unless the turn is complete."""

    def __init__(
        self,
        assembler: Assembler,
        source: Source[AsyncIterable[Any]],
        resume: AsyncResume | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        super().__init__(assembler, source, recorder)
        self._resume = resume
        self._events: AsyncGenerator[Event, None] | None = None
        self._iterator: AsyncIterator[Any] | None = None
        self._started = False
        self._released = False

    def __aiter__(self) -> AsyncIterator[Event]:
        # Outside `async with` only the loop holds the generator, so that after a `break` the event loop closes it.
        return self._events or self._run()

    async def __anext__(self) -> Event:
        self._events = self._events or self._run()
        return await anext(self._events)

    async def __aenter__(self) -> Self:
        self._events = self._events or self._run()
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """Closes the source. `turn` keeps what has arrived."""
        if self._events is not None:
            await self._events.aclose()
        self._started = True
        self._abandon()
        await self._release()

    async def _run(self) -> AsyncGenerator[Event, None]:
        if self._started:
            return
        self._started = True
        assembler = self._assembler
        try:
            while True:
                try:
                    self._iterator = aiter(self._source.items)
                    if self._is_refused():
                        await self._read_refusal(self._iterator)
                        break
                    take, leave_at_end = None, False
                    async for item in self._iterator:
                        if take is None:
                            take, leave_at_end = self._intake(item)
                        for event in take(item):
                            yield event
                        if assembler.stopped or (leave_at_end and assembler.ended):
                            self._released = not assembler.stopped
                            break
                except MisuseError:
                    raise
                except Exception as error:
                    self._note_exception(error)
                await self._release()
                if not await self._reopen():
                    break
            for event in self._finish(self._failure):
                yield event
        finally:
            self._abandon()
            await self._release()
        self._raise_unless_complete()

    async def _read_refusal(self, chunks: AsyncIterator[bytes]) -> None:
        body = b""
        with suppress(Exception):  # The status says enough.
            async for chunk in chunks:
                body += chunk
                if len(body) > MAX_ERROR_BODY:
                    break
        self._note_refusal(body)

    async def _reopen(self) -> bool:
        if self._resume is None or (point := self._resume_point()) is None:
            return False
        try:
            given = await self._resume(*point)
        except Exception as error:
            self._note_exception(error)
            return False
        if given is not None:
            self._switch_to(async_source(given))
            self._released = False
        return given is not None

    async def _release(self) -> None:
        if self._released:
            return
        self._released = True
        import anyio  # Here, so that `import turnloom` stays light.

        # Shielded, because a cancellation must not leak the connection.
        with anyio.move_on_after(_CLOSE_TIMEOUT, shield=True):
            for close in (self._source.close, getattr(self._iterator, "aclose", None)):
                with suppress(Exception):  # A connection that has already broken may complain again.
                    if close is not None and isinstance(closing := close(), Awaitable):
                        await closing


def astream(
    source: Any,
    wire: str | None = None,
    provider: str | None = None,
    *,
    resume: AsyncResume | None = None,
    record: FilePath | None = None,
    **options: Unpack[AssemblyOptions],
) -> AsyncStream:
    """The twin of `stream`. Use it in `async with`, so that a `break` closes the source before the block ends."""
    assembler, source = Assembler(wire, provider, **options), async_source(source)
    return AsyncStream(assembler, source, resume, recorder_for(record, wire, provider, **options))
