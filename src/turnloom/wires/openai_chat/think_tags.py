"""Splits inline `<think>` text from the answer, however the tags are divided among deltas."""

from collections.abc import Iterator
from typing import Literal

OPEN, CLOSE = "<think>", "</think>"
_MAX_LEADING_SPACE = 256

Piece = tuple[Literal["open", "thought", "close", "text"], str]


class ThinkTagSplitter:
    """Only a tag at the very start opens reasoning, because an answer may mention the tag itself.

    With `opened`, the chat template has supplied the opening tag, so the content starts as reasoning.
    """

    def __init__(self, *, opened: bool) -> None:
        self._opened = opened
        self._state: Literal["start", "thought", "text"] = "start"
        self._held = ""

    @property
    def passes_through(self) -> bool:
        return self._state == "text"

    def feed(self, text: str) -> Iterator[Piece]:
        text, self._held = self._held + text, ""
        if self._state == "start":
            bare = text.lstrip()
            if bare.startswith(OPEN):
                self._state = "thought"
                yield "open", text[: len(text) - len(bare) + len(OPEN)]
                text = bare[len(OPEN) :]
            elif OPEN.startswith(bare) and len(text) < _MAX_LEADING_SPACE:
                self._held = text
                return
            elif self._opened:
                self._state = "thought"
                yield "open", ""
            else:
                self._state = "text"
        if self._state == "thought":
            thought, tag, text = text.partition(CLOSE)
            if not tag:
                start = thought.rfind("<", -len(CLOSE))
                if start >= 0 and CLOSE.startswith(thought[start:]):
                    thought, self._held = thought[:start], thought[start:]
            yield "thought", thought
            if tag:
                self._state = "text"
                yield "close", tag
        if text:
            yield "text", text

    def flush(self) -> Iterator[Piece]:
        """What looked like the start of a tag and turned out to be none."""
        held, self._held = self._held, ""
        if held:
            yield "thought" if self._state == "thought" else "text", held
