"""What the page in the browser has open, and all that can be said to it. Each protocol spells these verbs."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from ..model.turns import Turn
from .content import input_or_text
from .frames import Fields

ProseKind = Literal["text", "reasoning"]
_NO_RESULT = "The response ended before the tool returned."
INTERRUPTED = "The response ended before the call could run."


@dataclass(slots=True, eq=False)
class ShownCall:
    """A call as the page knows it. `id` is the page's, which need not be the provider's."""

    id: str
    name: str
    server: bool = False
    sent: list[str] = field(default_factory=list)
    # Set once the provider is known to have run the call.
    output: Fields | None = None

    def sent_input(self) -> Any:
        return input_or_text("".join(self.sent))


class Ready(NamedTuple):
    call: ShownCall
    input: Any
    # The whole text of the arguments, if what was sent turned out to be wrong.
    correction: str | None


class Page(ABC):
    headers: ClassVar[dict[str, str]] = {
        "content-type": "text/event-stream",
        "cache-control": "no-cache",
        "x-accel-buffering": "no",
    }

    def __init__(self) -> None:
        self.ended = False
        self.turns: list[Turn] = []
        # The frames that would end the open step, text and reasoning, outermost first.
        self._owed: dict[bytes, None] = {}
        self._streaming: dict[str, ShownCall] = {}
        self._unanswered: dict[str, ShownCall] = {}

    @abstractmethod
    def start(self) -> bytes: ...

    @abstractmethod
    def open_step(self, number: int) -> bytes: ...

    @abstractmethod
    def open_prose(self, key: str, kind: ProseKind) -> tuple[bytes, bytes]:
        """The frames that start a part, and the template of its deltas. `key` is unique in this response."""

    @abstractmethod
    def close_prose(self, key: str, kind: ProseKind) -> bytes: ...

    @abstractmethod
    def withdraw_prose(self, key: str, kind: ProseKind, text: str) -> bytes:
        """Says that a part no longer stands. Neither protocol can remove one."""

    @abstractmethod
    def open_call(self, key: str, call: ShownCall) -> tuple[bytes, bytes]:
        """As `open_prose`."""

    @abstractmethod
    def source(self, key: str, url: str | None, title: str | None) -> bytes: ...

    @abstractmethod
    def file(self, key: str, url: str, media_type: str) -> bytes: ...

    @abstractmethod
    def finish(self) -> bytes:
        """Ends a response whose last turn, if any, is complete."""

    @abstractmethod
    def observe(self, fields: Fields) -> None:
        """Takes a frame that another page object made, in order to end its response."""

    @abstractmethod
    def _announce(self, calls: Sequence[Ready]) -> bytes: ...

    @abstractmethod
    def _reject(self, call: ShownCall, reason: str) -> bytes: ...

    @abstractmethod
    def _result(self, call: ShownCall, content: object, *, is_error: bool) -> bytes: ...

    @abstractmethod
    def _abort(self) -> bytes: ...

    @abstractmethod
    def _fail(self, text: str, code: str | None) -> bytes: ...

    def show_progress(self, call: ShownCall) -> bytes:
        """Says in mid-turn that the provider has run a call, if the protocol can without announcing it as ready."""
        return b""

    def announce(self, calls: Sequence[Ready]) -> bytes:
        """Declares calls ready, which lets the page run them."""
        for ready in calls:
            self._note_ready(ready.call.id)
        return self._announce(calls)

    def drop(self, call: ShownCall, reason: str) -> bytes:
        """Ends a call without ever declaring it ready."""
        del self._streaming[call.id]
        return self._reject(call, reason)

    def result(self, call: ShownCall, content: object, *, is_error: bool = False) -> bytes:
        self._unanswered.pop(call.id, None)
        return self._result(call, content, is_error=is_error)

    def close_step(self) -> bytes:
        """Ends the step, and whatever is still open in it."""
        dropped = [self.drop(call, INTERRUPTED) for call in list(self._streaming.values())]
        return b"".join(dropped) + self._pay(*reversed(self._owed))

    def stop(self, error: str | None, code: str | None = None) -> bytes:
        """Leaves nothing open or waiting, then fails with `error`, or without one aborts."""
        frames = [self.close_step()]
        frames += [self.result(call, _NO_RESULT, is_error=True) for call in list(self._unanswered.values())]
        return b"".join(frames) + (self._abort() if error is None else self._fail(error, code))

    def _note_ready(self, id: str) -> None:
        if id in self._streaming:
            self._unanswered[id] = self._streaming.pop(id)

    def _owe(self, *frames: bytes) -> None:
        self._owed |= dict.fromkeys(frames)

    def _pay(self, *frames: bytes) -> bytes:
        for frame in frames:
            self._owed.pop(frame, None)
        return b"".join(frames)
