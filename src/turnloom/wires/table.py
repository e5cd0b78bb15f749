"""Every wire, by name."""

from msgspec import Struct

from ..model.errors import MisuseError
from .anthropic.read import AnthropicReader
from .anthropic.write import AnthropicWriter
from .bedrock.read import BedrockReader
from .bedrock.write import BedrockWriter
from .cohere.read import CohereReader
from .cohere.write import CohereWriter
from .fields import Json, dig, label
from .gemini.read import GeminiReader
from .gemini.write import GeminiWriter
from .gemini_interactions.read import InteractionsReader
from .gemini_interactions.write import InteractionsWriter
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


_BEDROCK_HOSTS = r"bedrock-runtime(-fips)?\.[a-z0-9-]+\.amazonaws\.com"
_GEMINI_HOST = r"generativelanguage\.googleapis\.com"
_OPENAI_HOSTS = r"(\w+\.)?api\.openai\.com"
WIRES = {
    wire.name: wire
    for wire in (
        Wire("anthropic", "anthropic", r"api\.anthropic\.com", AnthropicReader, AnthropicWriter),
        Wire("openai-responses", "openai", _OPENAI_HOSTS, ResponsesReader, ResponsesWriter),
        Wire("openai-chat", "openai", _OPENAI_HOSTS, ChatReader, ChatWriter),
        Wire("gemini", "gemini", _GEMINI_HOST, GeminiReader, GeminiWriter),
        Wire("gemini-interactions", "gemini", _GEMINI_HOST, InteractionsReader, InteractionsWriter),
        Wire("bedrock", "bedrock", _BEDROCK_HOSTS, BedrockReader, BedrockWriter),
        Wire("cohere", "cohere", r"api\.cohere\.(com|ai)", CohereReader, CohereWriter),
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
