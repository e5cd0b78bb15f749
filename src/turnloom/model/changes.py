"""What rendering a history returns."""

from typing import Any, ClassVar, Literal

from msgspec import Struct

from .masking import Masked

ChangeKind = Literal["dropped", "added", "renamed", "changed"]


class Change(Struct, frozen=True):
    """One difference between the history and the request. `part_index` is `None` for a whole message."""

    message_index: int
    part_index: int | None
    kind: ChangeKind
    reason: str

    def __str__(self) -> str:
        return f"{place(self.message_index, self.part_index)}: {self.kind}: {self.reason}"


class Request(Masked, frozen=True):
    """`body` is fresh plain data to merge into the request; `changes` says how it differs from the history."""

    body: dict[str, Any]
    changes: tuple[Change, ...] = ()

    _hidden: ClassVar[tuple[str, ...]] = ("body",)


def place(message_index: int, part_index: int | None) -> str:
    return f"message {message_index}" if part_index is None else f"message {message_index}, part {part_index}"
