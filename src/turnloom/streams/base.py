"""All that the sync and async streams share, which is everything but the reading."""

from collections.abc import Callable
from typing import Any, TypedDict

from ..assembler import Assembler
from ..model.errors import Failure, TurnError
from ..model.events import Event
from ..model.limits import Limits
from ..model.turns import Turn
from ..wires.failures import http_failure
from ..wires.reader import ThinkTags
from .faults import exception_failure, retry_after, status_error
from .sources import Source

MAX_ERROR_BODY = 64 * 1024
_STOPPED_EARLY = Failure("cut", "the stream was closed before it ended")


class AssemblyOptions(TypedDict, total=False):
    choice: int
    think_tags: ThinkTags
    limits: Limits | None


class BaseStream:
    def __init__(self, assembler: Assembler, source: Source[Any]) -> None:
        self._assembler = assembler
        self._source = source
        self._failure: Failure | None = None
        self._cause: Exception | None = None
        self._resumed_after: int | None = None

    @property
    def turn(self) -> Turn:
        """The private turn: whatever has arrived, also after an error, a break or a cancellation."""
        return self._assembler.turn

    @property
    def response(self) -> Any:
        """The HTTP response, for its headers, or `None` if the source has none."""
        return self._source.response

    def partial_input(self, index: int) -> Any:
        """See `Assembler.partial_input`."""
        return self._assembler.partial_input(index)

    def _is_refused(self) -> bool:
        return not 200 <= (self._source.status or 200) < 300

    def _note_refusal(self, body: bytes) -> None:
        source = self._source
        self._failure = http_failure(source.status or 0, body, retry_after(source.headers))
        self._cause = status_error(source.response)

    def _note_exception(self, error: Exception) -> None:
        self._failure, self._cause = exception_failure(error), error

    def _intake(self, first: object) -> tuple[Callable[[Any], list[Event]], bool]:
        """How to hand this source's items to the assembler, and whether to leave the source at the turn's end."""
        framed = self._source.framed
        if framed is None and isinstance(first, str) and not first.lstrip().startswith("{"):
            return self._feed_text, False
        if framed or (framed is None and not isinstance(first, bytes | bytearray | memoryview)):
            return self._assembler.push, not self._source.is_http
        return self._assembler.feed, False

    def _feed_text(self, text: str) -> list[Event]:
        return self._assembler.feed(text.encode("utf-8", "replace"))

    def _resume_point(self) -> tuple[str, int] | None:
        """Where a cut stream could go on from. An attempt that brought nothing new is the last."""
        if self._failure is not None and self._failure.kind != "transport":
            return None
        after, id = self._assembler.resume(), self.turn.id
        if after is None or id is None or after == self._resumed_after:
            return None
        self._resumed_after = after
        return id, after

    def _switch_to(self, source: Source[Any]) -> None:
        self._source, self._failure, self._cause = source, None, None

    def _abandon(self) -> None:
        """Closes the turn if the reading has not. A reader that left early cannot know that nothing more was coming."""
        self._assembler.close(self._failure or _STOPPED_EARLY)

    def _raise_unless_complete(self) -> None:
        if self.turn.status != "complete":
            raise TurnError(self.turn) from self._cause
