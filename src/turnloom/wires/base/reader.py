"""What every reader offers. A reader translates one wire's events into calls on the builder."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, Literal

from msgspec import Struct

from ...assembly.builder import Builder
from ...model.events import Delta
from ...model.turns import StopReason, Usage
from .fields import Json
from .notes import BasePartNotes, BaseTurnNotes

ThinkTags = bool | Literal["open"]
# What a typed decoder raises for an event that is not a plain delta. msgspec's errors are ValueErrors.
NOT_A_DELTA = (ValueError, RecursionError)


class ReadOptions(Struct, frozen=True):
    choice: int = 0
    think_tags: ThinkTags = False


class Reader(ABC):
    stop_reasons: ClassVar[Mapping[str, StopReason]]
    part_notes: ClassVar[type[BasePartNotes]]
    turn_notes: ClassVar[type[BaseTurnNotes]]
    # Whether events after the end marker still count.
    reads_past_end: ClassVar[bool] = False

    def __init__(self, builder: Builder, options: ReadOptions) -> None:
        self.builder = builder
        self.options = options
        builder.notes = self.notes = self.turn_notes()
        builder.new_notes = self.part_notes
        # The wire's end marker has come: from here on, no fault of the transport can spoil the turn.
        self.ended = False
        # The sequence number of the last event, on a wire whose streams can be resumed.
        self.position: int | None = None
        self.resumed = False

    @staticmethod
    @abstractmethod
    def recognises(event: Json) -> bool:
        """Whether the event, or whole response body, can only be of this wire."""

    @staticmethod
    def recognises_error(event: Json) -> bool:
        """Whether an error that came with no other event has this wire's shape. The first wire to say so is taken."""
        return False

    @abstractmethod
    def read_delta(self, payload: bytes) -> Delta | None:
        """The hot path: a plain delta to an open part, decoded straight from bytes.

        For anything else it changes nothing and returns `None`, and the event goes to `read`. It is only a
        shortcut: `read` alone must give the same events and the same turn.
        """

    @abstractmethod
    def read(self, event: Json) -> None:
        """Any event, or a whole response body. The caller deals with a top-level `error` afterwards."""

    @abstractmethod
    def usage(self) -> Usage:
        """The counts so far."""

    def read_done(self) -> None:  # noqa: B027
        """The `[DONE]` sentinel, which most wires can ignore."""

    def flush(self) -> None:  # noqa: B027
        """No more input will come, for whatever reason: hands over anything held back."""

    def read_eof(self) -> None:  # noqa: B027
        """The bytes ended cleanly, between two events."""

    def _stop(self, raw: str | None) -> None:
        if raw:
            self.builder.stop(raw, self.stop_reasons.get(raw, "other"))

    def _end(self) -> None:
        self.builder.complete()
        self.ended = True
