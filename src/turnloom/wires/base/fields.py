"""Typed access to a provider's JSON.

Content of the wrong type stops the reading, since skipping it would pass a loss off as success. Metadata of the
wrong type counts as absent. Null is absent everywhere.
"""

from collections.abc import Container
from typing import Any

import msgspec

from ...model import jsontext
from ...model.errors import BadInput

Json = dict[str, Any]


class WrongType(BadInput):
    def __init__(self, key: str, expected: str) -> None:
        super().__init__(f'an event is malformed: "{key}" is not {expected}')
        self.key, self.expected = key, expected


def string(holder: Json, key: str) -> str:
    value = holder.get(key)
    if type(value) is str:
        return value
    if value is None:
        return ""
    raise WrongType(key, "a string")


def mapping(holder: Json, key: str) -> Json:
    value = holder.get(key)
    if type(value) is dict:
        return value
    if value is None or value == []:  # PHP encodes an empty object as [].
        return {}
    raise WrongType(key, "an object")


def mappings(holder: Json, key: str) -> list[Json]:
    value = holder.get(key)
    if value is None:
        return []
    if type(value) is list and all(type(item) is dict or item is None for item in value):
        return [item for item in value if item is not None]
    raise WrongType(key, "a list of objects")


def optional_str(holder: Any, *path: str) -> str | None:
    """A piece of metadata that is a string with something in it."""
    value = dig(holder, *path)
    return value or None if type(value) is str else None


def optional_int(holder: Any, *path: str) -> int | None:
    """A piece of metadata that is a whole number."""
    value = dig(holder, *path)
    return int(value) if type(value) in (int, float) and 0 <= value < 2**63 else None


def dig(holder: Any, *path: str) -> Any:
    for key in path:
        holder = holder.get(key) if type(holder) is dict else None
    return holder


def total(*counts: int | None) -> int | None:
    """The sum of the counts that were given, if any was."""
    given = [n for n in counts if n is not None]
    return sum(given) if given else None


def first(*counts: int | None) -> int | None:
    return next((n for n in counts if n is not None), None)


def extras(holder: Json, typed: Container[str]) -> Json:
    """The fields that are set and that no typed field of ours holds."""
    return {key: value for key, value in holder.items() if value is not None and key not in typed}


def arguments_text(value: Any) -> str:
    """A call's arguments as text, from a wire that sends either the text or its value."""
    return value if type(value) is str else "" if value in (None, {}) else jsontext.dump(value)


def blob(text: str) -> bytes | None:
    """The bytes of base64 text in either alphabet, or `None` if it is not base64."""
    try:
        return msgspec.convert(text.replace("-", "+").replace("_", "/"), bytes)
    except msgspec.ValidationError:
        return None
