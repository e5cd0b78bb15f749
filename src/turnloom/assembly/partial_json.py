"""The value of a JSON document that is still arriving.

Each character is parsed once. A snapshot copies only the containers and the string that are still open, and shares
what has closed, which never changes again. At the first thing that is not JSON, the value stops growing.
"""

import json
import math
import re
from typing import Any, Literal

from ..model.jsontext import mend
from ..model.limits import MAX_JSON_DEPTH, MAX_JSON_VALUES

_SPACE = " \t\n\r"
# Whole characters and escapes. The first half of a surrogate pair waits until it is known what follows it.
_STRING_RUN = re.compile(
    r"""(?: [^"\\]++ | \\["\\/bfnrt]
          | \\u (?i: d[89ab][0-9a-f]{2} )
                (?: \\u (?i: d[c-f][0-9a-f]{2} ) | (?= [^\\] | \\[^u] | \\u (?i: [^d] | d[^c-f] )))
          | \\u (?i: (?!d[89ab]) [0-9a-f]{4} ) )*+""",
    re.VERBOSE,
)
_LONGEST_ESCAPE = len(r"\ud83d\ude80")
_WORD = re.compile(r"[-+.\w]*+")
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_LITERALS = {"true": True, "false": False, "null": None}
_LONGEST_WORD = 4300  # Python's own limit on the digits of an integer.
_NOTHING: Any = object()

_Expecting = Literal["value", "key", "colon", "comma", "value_text", "key_text", "nothing"]


class PartialJson:
    __slots__ = ("_expecting", "_held", "_keys", "_open", "_root", "_string", "_values")

    def __init__(self) -> None:
        self._expecting: _Expecting = "value"
        self._open: list[Any] = []  # The open containers, outermost first. Each joins its parent when it closes.
        self._keys: list[str] = []  # For each of them, the key of the value being read.
        self._string = ""
        self._held = ""  # A number, literal or escape that may go on.
        self._root = _NOTHING
        self._values = 0

    def feed(self, text: str) -> None:
        if self._expecting == "nothing":
            return
        text, self._held, at = self._held + text, "", 0
        while at < len(text):
            at = self._read_string(text, at) if self._expecting.endswith("text") else self._read_token(text, at)

    def value(self, default: Any = None) -> Any:
        """The value so far, or `default` if none has begun."""
        if self._root is not _NOTHING:
            return self._root
        value = self._string if self._expecting == "value_text" else _scalar(self._held)
        for container, key in zip(reversed(self._open), reversed(self._keys), strict=True):
            if value is _NOTHING:
                value = container.copy()
            else:
                value = [*container, value] if type(container) is list else {**container, key: value}
        return default if value is _NOTHING else value

    def _read_string(self, text: str, at: int) -> int:
        run = _matched(_STRING_RUN, text, at)
        at += len(run)
        self._string += mend(json.loads(f'"{run}"', strict=False)) if "\\" in run else run
        if at == len(text):
            return at
        if text[at] == "\\":
            if len(text) - at >= _LONGEST_ESCAPE:
                return self._give_up(text)
            self._held = text[at:]
            return len(text)
        string, self._string = self._string, ""
        if self._expecting == "key_text":
            self._keys[-1], self._expecting = string, "colon"
        else:
            self._put(string)
        return at + 1

    def _read_token(self, text: str, at: int) -> int:
        char, expecting = text[at], self._expecting
        if char in _SPACE:
            return at + 1
        if expecting == "nothing" or self._values > MAX_JSON_VALUES:
            return self._give_up(text)
        if char == '"' and expecting in ("key", "value"):
            self._expecting = "key_text" if expecting == "key" else "value_text"
        elif char == ":" and expecting == "colon":
            self._expecting = "value"
        elif char == "," and expecting == "comma":
            self._expecting = "value" if type(self._open[-1]) is list else "key"
        elif char in "]}" and self._may_close(list if char == "]" else dict):
            self._keys.pop()
            self._put(self._open.pop())
        elif char in "[{" and expecting == "value" and len(self._open) < MAX_JSON_DEPTH:
            self._open.append([] if char == "[" else {})
            self._keys.append("")
            self._expecting = "value" if char == "[" else "key"
        else:
            return self._read_word(text, at) if expecting == "value" else self._give_up(text)
        return at + 1

    def _may_close(self, kind: type) -> bool:
        if not self._open or type(self._open[-1]) is not kind:
            return False
        return self._expecting == "comma" or (
            not self._open[-1] and self._expecting == ("value" if kind is list else "key")
        )

    def _read_word(self, text: str, at: int) -> int:
        word = _matched(_WORD, text, at)
        if at + len(word) == len(text) and len(word) <= _LONGEST_WORD:
            self._held = word
        elif (value := _scalar(word)) is not _NOTHING:
            self._put(value)
        else:
            return self._give_up(text)
        return at + len(word)

    def _put(self, value: Any) -> None:
        self._values += 1
        self._expecting = "comma"
        if not self._open:
            self._root, self._expecting = value, "nothing"
        elif type(container := self._open[-1]) is list:
            container.append(value)
        else:
            container[self._keys[-1]] = value

    def _give_up(self, text: str) -> int:
        self._root, self._expecting = self.value(_NOTHING), "nothing"
        return len(text)


def _matched(pattern: re.Pattern[str], text: str, at: int) -> str:
    match = pattern.match(text, at)
    return match[0] if match else ""


def _scalar(word: str) -> Any:
    number = _NUMBER.fullmatch(word) if 0 < len(word) <= _LONGEST_WORD else None
    if number is None:
        return _LITERALS.get(word, _NOTHING)
    if number[1] is None and number[2] is None:
        return int(word)
    return float(word) if math.isfinite(float(word)) else _NOTHING
