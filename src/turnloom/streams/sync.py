"""Synchronous iteration. Nothing is read ahead, so a slow consumer slows the read."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any, Self, Unpack

from ..assembler import Assembler
from ..model.errors import MisuseError
from ..model.events import Event
from ..recording.capture import Recorder
from ..recording.entries import MAX_ERROR_BODY
from ..recording.playback import FilePath
from .base import AssemblyOptions, BaseStream, recorder_for
from .sources import Source, sync_source

Resume = Callable[[str, int], Any]


class Stream(BaseStream):
    """The events of one turn. After `TurnFinished` it raises `TurnError`, unless the turn is complete."""

    _source: Source[Iterable[Any]]

    def __init__(
        self,
        assembler: Assembler,
        source: Source[Iterable[Any]],
        resume: Resume | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        super().__init__(assembler, source, recorder)
        self._resume = resume
        self._events: Generator[Event, None, None] | None = None
        self._started = False
        self._released = False

    def __iter__(self) -> Iterator[Event]:
        # Outside a `with` block only the loop holds the generator, so that a `break` closes the response at once.
        return self._events or self._run()

    def __next__(self) -> Event:
        self._events = self._events or self._run()
        return next(self._events)

    def __enter__(self) -> Self:
        self._events = self._events or self._run()
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the source. `turn` keeps what has arrived."""
        if self._events is not None:
            self._events.close()
        self._started = True
        self._abandon()
        self._release()

    def _run(self) -> Generator[Event, None, None]:
        if self._started:
            return
        self._started = True
        assembler = self._assembler
        try:
            while True:
                try:
                    items = self._items()
                    for first in items:
                        take, leave_at_end = self._intake(first)
                        for item in chain((first,), items):
                            yield from take(item)
                            if assembler.stopped or (leave_at_end and assembler.ended):
                                self._released = not assembler.stopped
                                break
                        break
                except MisuseError:
                    raise
                except Exception as error:
                    self._note_exception(error)
                self._release()
                if not self._reopen():
                    break
            yield from self._finish(self._failure)
        finally:
            self._abandon()
            self._release()
        self._raise_unless_complete()

    def _items(self) -> Iterator[Any]:
        if not self._is_refused():
            return iter(self._source.items)
        body = b""
        with suppress(Exception):  # The status says enough.
            for chunk in self._source.items:
                body += chunk
                if len(body) > MAX_ERROR_BODY:
                    break
        self._note_refusal(body)
        return iter(())

    def _reopen(self) -> bool:
        if self._resume is None or (point := self._resume_point()) is None:
            return False
        try:
            given = self._resume(*point)
        except Exception as error:
            self._note_exception(error)
            return False
        if given is not None:
            self._switch_to(sync_source(given))
            self._released = False
        return given is not None

    def _release(self) -> None:
        if not self._released and self._source.close is not None:
            self._released = True
            with suppress(Exception):  # A connection that has already broken may complain again.
                self._source.close()


def stream(
    source: Any,
    wire: str | None = None,
    provider: str | None = None,
    *,
    resume: Resume | None = None,
    record: FilePath | None = None,
    **options: Unpack[AssemblyOptions],
) -> Stream:
    """The events of a response, an `EventSource`, an SDK's stream, or an iterable of bytes or of framed events.

    If a Responses stream is cut, `resume(response_id, starting_after)` may return a source for the rest, or `None`.
    `record` names a new file in which to keep the stream, for `Recording.load`.
    """
    assembler, source = Assembler(wire, provider, **options), sync_source(source)
    return Stream(assembler, source, resume, recorder_for(record, wire, provider, **options))
