"""Assembles LLM provider streams into live events, storable turns and the next request."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .assembler import Assembler, assemble
from .model.errors import Failure, MisuseError, ParseError, RenderError, StorageError, TurnloomError
from .model.events import (
    Event,
    PartFinished,
    PartStarted,
    ReasoningDelta,
    TextDelta,
    ToolInputDelta,
    TurnFinished,
    TurnStarted,
)
from .model.limits import Limits
from .model.parts import (
    Citation,
    Media,
    Native,
    Part,
    Plain,
    Reasoning,
    ReasoningState,
    Redacted,
    Summary,
    Text,
    ToolResult,
    ToolUse,
)
from .model.requests import Change, ParsedRequest, Problem, Request
from .model.storage import dumps, loads
from .model.tools import Tool
from .model.turns import History, Message, Role, StopReason, Turn, TurnError, Usage
from .recording.playback import Recording
from .streams.asynchronous import AsyncStream, astream
from .streams.connect import aconnect, connect
from .streams.sync import Stream, stream
from .wires.base.reader import ThinkTags

if TYPE_CHECKING:
    from .recording.transport import PlaybackTransport
    from .replay.check import check_request
    from .replay.estimate import estimate_tokens
    from .replay.parse import parse_request
    from .replay.render import render, sdk_arguments
    from .replay.trim import trim
    from .streams.emit import AsyncEmission, Emission, aemit, emit

__all__ = [
    "Assembler",
    "AsyncEmission",
    "AsyncStream",
    "Change",
    "Citation",
    "Emission",
    "Event",
    "Failure",
    "History",
    "Limits",
    "Media",
    "Message",
    "MisuseError",
    "Native",
    "ParseError",
    "ParsedRequest",
    "Part",
    "PartFinished",
    "PartStarted",
    "Plain",
    "PlaybackTransport",
    "Problem",
    "Reasoning",
    "ReasoningDelta",
    "ReasoningState",
    "Recording",
    "Redacted",
    "RenderError",
    "Request",
    "Role",
    "StopReason",
    "StorageError",
    "Stream",
    "Summary",
    "Text",
    "TextDelta",
    "ThinkTags",
    "Tool",
    "ToolInputDelta",
    "ToolResult",
    "ToolUse",
    "Turn",
    "TurnError",
    "TurnFinished",
    "TurnStarted",
    "TurnloomError",
    "Usage",
    "aconnect",
    "aemit",
    "assemble",
    "astream",
    "check_request",
    "connect",
    "dumps",
    "emit",
    "estimate_tokens",
    "loads",
    "parse_request",
    "render",
    "sdk_arguments",
    "stream",
    "trim",
]

# What reading a stream does not need is imported on first use, which keeps `import turnloom` light.
_MODULE_OF = {
    "PlaybackTransport": ".recording.transport",
    "check_request": ".replay.check",
    "estimate_tokens": ".replay.estimate",
    "parse_request": ".replay.parse",
    "render": ".replay.render",
    "sdk_arguments": ".replay.render",
    "trim": ".replay.trim",
    "AsyncEmission": ".streams.emit",
    "Emission": ".streams.emit",
    "aemit": ".streams.emit",
    "emit": ".streams.emit",
}

if not TYPE_CHECKING:  # A type checker would take this to mean that every name exists.

    def __getattr__(name: str) -> Any:
        if name not in _MODULE_OF:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(_MODULE_OF[name], __name__), name)
        return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
