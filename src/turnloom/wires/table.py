"""Every wire, by name."""

from msgspec import Struct

from ..model.errors import MisuseError
from .anthropic.read import AnthropicReader
from .anthropic.write import AnthropicWriter
from .fields import Json, dig, label
from .gemini.read import GeminiReader
from .gemini.write import GeminiWriter
from .openai_chat.read import ChatReader
from .openai_chat.write import ChatWriter
from .openai_responses.read import ResponsesReader
from .openai_responses.write import ResponsesWriter
from .reader import Reader
from .writer import Writer


class Wire(Struct, frozen=True):
    name: str
    vendor: str
    # A regular expression for the hosts at which the vendor itself serves this wire.
    hosts: str
    reader: type[Reader]
    writer: type[Writer]


_GEMINI_HOST = r"generativelanguage\.googleapis\.com"
_OPENAI_HOSTS = r"(\w+\.)?api\.openai\.com"
WIRES = {
    wire.name: wire
    for wire in (
        Wire("anthropic", "anthropic", r"api\.anthropic\.com", AnthropicReader, AnthropicWriter),
        Wire("openai-responses", "openai", _OPENAI_HOSTS, ResponsesReader, ResponsesWriter),
        Wire("openai-chat", "openai", _OPENAI_HOSTS, ChatReader, ChatWriter),
        Wire("gemini", "gemini", _GEMINI_HOST, GeminiReader, GeminiWriter),
    )
}


def wire_named(name: str) -> Wire:
    if not isinstance(name, str) or name not in WIRES:
        raise MisuseError(f"unknown wire {name!r}: choose from {', '.join(WIRES)}")
    return WIRES[name]


def wire_of(event: Json) -> Wire | None:
    """The wire that this event can only be of."""
    return next((wire for wire in WIRES.values() if wire.reader.recognises(event)), None)


def likely_wire_of_error(event: Json) -> Wire:
    """A stream that is only an error names no wire, but a turn needs one."""
    if label(event, "error", "status"):
        return WIRES["gemini"]
    if event.get("type") != "error":
        return WIRES["openai-chat"]
    return WIRES["anthropic" if dig(event, "error") and "sequence_number" not in event else "openai-responses"]
