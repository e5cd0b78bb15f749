"""What every writer offers. The replay plan decides what is sent; a writer says what it can carry, and spells it."""

import base64
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, ClassVar, cast

from msgspec import Struct, field

from ...assembly.notes import Notes
from ...model.changes import Change, ChangeKind
from ...model.parts import Media, Part, Text, ToolResult, ToolUse
from ...model.turns import Role, Turn
from .fields import Json


class Target(Struct, frozen=True):
    wire: str
    provider: str
    model: str | None = None
    stored: bool = False


class IdRule(Struct, frozen=True):
    """Which call ids a target takes, and how to make one from a digest of letters and digits."""

    valid: re.Pattern[str] = re.compile(r"[A-Za-z0-9_-]{1,64}")
    # A format string over `digest`, `name` and `number`, the call's position in the request.
    template: str = "call_{digest:.24}"


class PlannedPart(Struct, eq=False):
    """A part on its way into the request.

    A call's `id` and a result's `tool_use_id` are already the ones to send. A call's `input` is a fresh object, or a
    free-text tool's string, and its `arguments` is the matching text.
    """

    part: Part
    message_index: int
    part_index: int | None  # None for what the plan added.
    # What this wire's reader noted, fresh from the part's state. Empty unless the target issued the part.
    notes: Notes = field(default_factory=dict)
    # The target issued this part, or the application wrote it.
    is_own: bool = True
    # A result's call, or the part that a signature rides on.
    call: "PlannedPart | None" = None
    # The prompt is to be cached up to the end of this part.
    cache: bool = False

    @property
    def is_client_call(self) -> bool:
        return isinstance(self.part, ToolUse) and not self.part.server

    @property
    def is_answered(self) -> bool:
        """The reader found this void call's answer in the turn itself, so the call is sent but gets no result."""
        return bool(self.notes.get("answered"))

    @property
    def tool_use(self) -> ToolUse:
        return cast(ToolUse, self.part)

    @property
    def tool_result(self) -> ToolResult:
        return cast(ToolResult, self.part)


class PlannedMessage(Struct):
    """One message of the request. A user step holds either all of a turn's results, in call order, or none."""

    role: Role
    entries: list[PlannedPart]
    message_index: int
    # The turn that an assistant step is made from, if the target issued it, and that turn's notes.
    turn: Turn | None = None
    notes: Notes = field(default_factory=dict)
    # Given a model, the turn is of another, so its reasoning has been dropped.
    other_model: bool = False

    @property
    def has_results(self) -> bool:
        return isinstance(self.entries[0].part, ToolResult)


class Writer(ABC):
    """One is made for each rendering. The plan calls `filter_replayable` for each turn in order, then `write` once."""

    # The first message after the system prompt must be the user's.
    user_goes_first: ClassVar[bool] = False
    # How many entries may be marked for the prompt cache.
    max_cache_points = 0

    def __init__(self, target: Target) -> None:
        self.target = target
        self.changes: list[Change] = []

    def report(self, entry: PlannedPart, kind: ChangeKind, reason: str) -> None:
        self.changes.append(Change(entry.message_index, entry.part_index, kind, reason))

    def report_message(self, message_index: int, kind: ChangeKind, reason: str) -> None:
        self.changes.append(Change(message_index, None, kind, reason))

    def keep(self, entries: Iterable[PlannedPart], objection: Callable[[PlannedPart], str | None]) -> list[PlannedPart]:
        """The entries to which there is no objection. The others are reported as dropped."""
        kept = []
        for entry in entries:
            if reason := objection(entry):
                self.report(entry, "dropped", reason)
            else:
                kept.append(entry)
        return kept

    def filler(self, message_index: int, reason: str) -> PlannedMessage:
        """A user message that says nothing, for where the roles need one."""
        self.report_message(message_index, "added", f"a placeholder message, because {reason}")
        return PlannedMessage("user", [PlannedPart(Text("(no content)"), message_index, None)], message_index)

    def id_rule(self) -> IdRule:
        return IdRule()

    def takes_free_text(self, call: PlannedPart) -> bool:
        """Whether a call's input may be sent as a bare string. If not, it is wrapped in an object."""
        return False

    def takes_system_in_place(self) -> bool:
        """Whether a system message may stand in mid-history. If not, the plan makes it the user's."""
        return True

    def takes_empty_text(self, text: PlannedPart) -> bool:
        """Whether a `Text` with nothing but white space is sent."""
        return False

    @abstractmethod
    def takes_media(self, media: Media, *, in_result: bool) -> bool:
        """Whether a user message, or a tool result, can hold this. A result's media may be moved to the user."""

    @abstractmethod
    def filter_replayable(self, step: PlannedMessage) -> list[PlannedPart]:
        """The entries of an assistant step that this wire can take back, with each drop reported.

        The plan has already removed what no wire takes: foreign reasoning, server calls and native blocks, and parts
        that were withdrawn or cut. Returning nothing drops the turn.
        """

    @abstractmethod
    def write(self, system: list[PlannedPart], steps: list[PlannedMessage]) -> Json:
        """The request body. `system` is the text of the system messages that open the history."""


def runs(
    steps: Iterable[PlannedMessage], key: Callable[[PlannedMessage], Any]
) -> Iterator[tuple[Role, list[PlannedPart]]]:
    """The entries of neighbouring steps with an equal key, together, for wires whose roles must alternate."""
    for _, group in groupby(steps, key):
        together = list(group)
        yield together[0].role, [entry for step in together for entry in step.entries]


def result_parts(result: ToolResult) -> tuple[Text | Media, ...]:
    return (Text(result.content),) if isinstance(result.content, str) else result.content


def result_text(result: ToolResult, *, mark_error: bool = False) -> str:
    """A result's text. `mark_error` is for wires with no error flag, on which the model must be told in words."""
    text = "\n".join(part.text for part in result_parts(result) if isinstance(part, Text))
    return f"Error: {text}" if mark_error and result.is_error else text


def base64_of(media: Media) -> str:
    return base64.b64encode(media.data or b"").decode()


def url_of(media: Media) -> str:
    return media.url or f"data:{media.media_type};base64,{base64_of(media)}"
