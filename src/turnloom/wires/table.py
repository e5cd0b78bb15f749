"""Every wire, by name. A wire's code is imported when it is first used, which keeps `import turnloom` light."""

from functools import cache
from importlib import import_module
from typing import Any

from msgspec import Struct

from ..model.errors import MisuseError
from .fields import Json, dig, label
from .reader import Reader
from .writer import Writer


class Wire(Struct, frozen=True):
    name: str
    vendor: str
    # A regular expression for the hosts at which the vendor itself serves this wire.
    hosts: str
    # The folder is named after the wire, and its classes are this, followed by "Reader" and "Writer".
    class_prefix: str

    @property
    def reader(self) -> type[Reader]:
        reader: type[Reader] = _load(self.name, "read", f"{self.class_prefix}Reader")
        return reader

    @property
    def writer(self) -> type[Writer]:
        writer: type[Writer] = _load(self.name, "write", f"{self.class_prefix}Writer")
        return writer


@cache
def _load(wire: str, module: str, name: str) -> Any:
    return getattr(import_module(f".{wire.replace('-', '_')}.{module}", __package__), name)


_BEDROCK_HOSTS = r"bedrock-runtime(-fips)?\.[a-z0-9-]+\.amazonaws\.com"
_GEMINI_HOST = r"generativelanguage\.googleapis\.com"
_OPENAI_HOSTS = r"(\w+\.)?api\.openai\.com"
WIRES = {
    wire.name: wire
    for wire in (
        Wire("anthropic", "anthropic", r"api\.anthropic\.com", "Anthropic"),
        Wire("openai-responses", "openai", _OPENAI_HOSTS, "Responses"),
        Wire("openai-chat", "openai", _OPENAI_HOSTS, "Chat"),
        Wire("gemini", "gemini", _GEMINI_HOST, "Gemini"),
        Wire("gemini-interactions", "gemini", _GEMINI_HOST, "Interactions"),
        Wire("bedrock", "bedrock", _BEDROCK_HOSTS, "Bedrock"),
        Wire("cohere", "cohere", r"api\.cohere\.(com|ai)", "Cohere"),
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
