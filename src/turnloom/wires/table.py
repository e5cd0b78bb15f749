"""Every wire, by name."""

from ..model.errors import MisuseError
from . import anthropic, bedrock, cohere, gemini, gemini_interactions, openai_chat, openai_responses
from .base.fields import Json
from .base.wire import Wire

_FOLDERS = (anthropic, openai_responses, openai_chat, gemini, gemini_interactions, bedrock, cohere)
WIRES: dict[str, Wire] = {folder.WIRE.name: folder.WIRE for folder in _FOLDERS}


def wire_named(name: str) -> Wire:
    if not isinstance(name, str) or name not in WIRES:
        raise MisuseError(f"unknown wire {name!r}: choose from {', '.join(WIRES)}")
    return WIRES[name]


def wire_of(event: Json) -> Wire | None:
    """The wire that this event can only be of."""
    return next((wire for wire in WIRES.values() if wire.reader.recognises(event)), None)


def likely_wire_of_error(event: Json) -> Wire:
    """A stream that is only an error names no wire, but a turn needs one."""
    return next(wire for wire in WIRES.values() if wire.reader.recognises_error(event))
