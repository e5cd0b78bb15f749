"""Refuses a history that no repair can make sendable, and says where the fault is."""

from collections.abc import Iterable
from typing import Any

from ..model.changes import place
from ..model.errors import RenderError
from ..model.parts import Media, Native, Plain, Reasoning, ReasoningState, Redacted, Summary, Text, ToolResult, ToolUse
from ..model.turns import Message, Turn

_NONE = type(None)
_PARTS_BY_ROLE: dict[str, tuple[type, ...]] = {
    "system": (Text,),
    "user": (Text, Media, ToolResult),
    "assistant": (Text, Reasoning, ToolUse, Media, Native),
}
# Structs do not check what they are built from.
_FIELD_TYPES: dict[type, dict[str, tuple[type, ...]]] = {
    Text: {"text": (str,)},
    Reasoning: {
        "provider": (str,),
        "text": (Plain, Summary, Redacted, _NONE),
        **dict.fromkeys(("item_id", "signature", "encrypted", "bound_tool_call_id"), (str, _NONE)),
    },
    ToolUse: {"id": (str,), "name": (str,), "arguments": (str,)},
    ToolResult: {"tool_use_id": (str,), "content": (str, tuple)},
    Media: {"media_type": (str,), "data": (bytes, bytearray, _NONE), "url": (str, _NONE)},
    Native: {"type": (str,)},
}


def checked(history: Iterable[Message | Turn]) -> list[Message | Turn]:
    given: Any = history
    if isinstance(given, str | bytes | dict) or not isinstance(given, Iterable):
        raise RenderError(f"a history is a sequence of Message and Turn, not a {type(given).__name__}")
    items = list(given)
    for index, item in enumerate(items):
        if fault := _fault_in_item(item):
            raise RenderError(f"{place(index, None)}: {fault}")
        role = item.role if isinstance(item, Message) else "assistant"
        for part_index, part in enumerate(item.parts):
            if fault := _fault_in_part(part, _PARTS_BY_ROLE[role], f"a message of the {role}"):
                raise RenderError(f"{place(index, part_index)}: {fault}")
    return items


def _fault_in_item(item: object) -> str | None:
    if not isinstance(item, Message | Turn):
        return f"a {type(item).__name__} is neither a Message nor a Turn"
    if isinstance(item, Turn) and item.public:
        return "this turn is a public projection, which has lost its signatures: keep stream.turn in the history"
    if isinstance(item, Message) and item.role not in tuple(_PARTS_BY_ROLE):
        return f"the role must be one of {', '.join(_PARTS_BY_ROLE)}"
    return None if isinstance(item.parts, tuple) else "its parts must be a sequence"


def _fault_in_part(part: Any, allowed: tuple[type, ...], holder: str) -> str | None:
    name = type(part).__name__
    if type(part) not in allowed:
        return f"{holder} cannot hold a {name}, only {', '.join(kind.__name__ for kind in allowed)}"
    for field, types in (*_FIELD_TYPES[type(part)].items(), ("state", (ReasoningState, _NONE))):
        if not isinstance(value := getattr(part, field), types):
            return f"{name}.{field} must be a {types[0].__name__}, not a {type(value).__name__}"
    if isinstance(part, ToolResult) and not isinstance(part.content, str):
        return next(filter(None, (_fault_in_part(p, (Text, Media), "a tool result") for p in part.content)), None)
    return None
