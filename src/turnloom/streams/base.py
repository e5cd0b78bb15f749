"""All that the sync and async streams share, which is everything but the reading."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypedDict, Unpack

from ..assembler import Assembler, Bytes
from ..framing.objects import payload_of
from ..model.errors import BadInput, Failure, StorageError
from ..model.events import Event
from ..model.limits import Limits
from ..model.turns import Turn, TurnError
from ..recording.capture import Recorder
from ..recording.credentials import credentials_behind
from ..recording.entries import Header
from ..recording.playback import FilePath
from ..wires.base.reader import ThinkTags
from .faults import exception_failure, refusal_failure, status_error
from .sources import Source

_Take = Callable[[Any], list[Event]]
_STOPPED_EARLY = Failure("cut", "the stream was closed before it ended")


class AssemblyOptions(TypedDict, total=False):
    choice: int
    think_tags: ThinkTags
    limits: Limits | None


def recorder_for(
    path: FilePath | None, wire: str | None, provider: str | None, **options: Unpack[AssemblyOptions]
) -> Recorder | None:
    return None if path is None else Recorder(path, Header(wire=wire, provider=provider, **options))


class BaseStream:
    def __init__(self, assembler: Assembler, source: Source[Any], recorder: Recorder | None) -> None:
        self._assembler = assembler
        self._source = source
        self._failure: Failure | None = None
        self._cause: Exception | None = None
        self._resumed_after: int | None = None
        self._recorder = recorder
        if recorder is not None:
            recorder.response(source.status, source.headers)

    @property
    def turn(self) -> Turn:
        """The private turn: whatever has arrived, also after an error, a break or a cancellation."""
        return self._assembler.turn

    @property
    def response(self) -> Any:
        """The HTTP response, for its headers, or `None` if the source has none."""
        return self._source.response

    @property
    def recording_error(self) -> OSError | StorageError | None:
        """Why the file named by `record` stopped short of the stream, as on a full disk. It is logged too."""
        return self._recorder.error if self._recorder else None

    def partial_input(self, index: int) -> Any:
        """See `Assembler.partial_input`."""
        return self._assembler.partial_input(index)

    def _is_refused(self) -> bool:
        return not 200 <= (self._source.status or 200) < 300

    def _note_refusal(self, body: bytes) -> None:
        source = self._source
        self._failure = refusal_failure(source.status or 0, body, source.headers)
        self._cause = status_error(source.response)
        if self._recorder is not None:
            self._recorder.error_body(body, credentials_behind(source.response))

    def _note_exception(self, error: Exception) -> None:
        self._failure, self._cause = exception_failure(error), error

    def _intake(self, first: object) -> tuple[_Take, bool]:
        """How to hand this source's items to the assembler, and whether to leave the source at the turn's end."""
        framed = self._source.framed
        feed: _Take = self._assembler.feed
        push: _Take = self._assembler.push
        if self._recorder is not None:
            feed, push = partial(_feed_recorded, self._recorder, feed), partial(_push_recorded, self._recorder, push)
        if framed is None and isinstance(first, str) and not first.lstrip().startswith("{"):
            return lambda text: feed(text.encode("utf-8", "replace")), False
        if framed or (framed is None and not isinstance(first, bytes | bytearray | memoryview)):
            return push, not self._source.is_http
        return feed, False

    def _resume_point(self) -> tuple[str, int] | None:
        """Where a cut stream could go on from. An attempt that brought nothing new is the last."""
        if self._failure is not None and self._failure.kind != "transport":
            return None
        after, id = self._assembler.resume(), self.turn.id
        if after is not None and self._recorder is not None:
            self._recorder.resumed()
        if after is None or id is None or after == self._resumed_after:
            return None
        self._resumed_after = after
        return id, after

    def _switch_to(self, source: Source[Any]) -> None:
        self._source, self._failure, self._cause = source, None, None

    def _finish(self, failure: Failure | None) -> list[Event]:
        if self._recorder is not None:
            credentials = credentials_behind(self._source.response) or credentials_behind(self._cause)
            self._recorder.close(failure, credentials)
        return self._assembler.close(failure)

    def _abandon(self) -> None:
        """Closes the turn if the reading has not. A reader that left early cannot know that nothing more was coming."""
        self._finish(self._failure or _STOPPED_EARLY)

    def _raise_unless_complete(self) -> None:
        if self.turn.status != "complete":
            raise TurnError(self.turn) from self._cause


def _feed_recorded(recorder: Recorder, feed: _Take, chunk: object) -> list[Event]:
    if isinstance(chunk, Bytes):  # Anything else is for the assembler to refuse.
        recorder.chunk(bytes(chunk))
    return feed(chunk)


def _push_recorded(recorder: Recorder, push: _Take, event: object) -> list[Event]:
    try:
        payload = payload_of(event)
    except BadInput as bad:
        recorder.close(bad.failure)
        return push(event)
    if payload:
        recorder.chunk(payload, framed=True)
    return push(payload)
