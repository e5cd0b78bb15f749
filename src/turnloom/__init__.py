"""Assembles LLM provider streams into live events, storable turns and the next request."""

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
from .recording.transport import PlaybackTransport
from .replay.check import check_request
from .replay.estimate import estimate_tokens
from .replay.parse import parse_request
from .replay.render import render, sdk_arguments
from .replay.trim import trim
from .streams.asynchronous import AsyncStream, astream
from .streams.connect import aconnect, connect
from .streams.emit import AsyncEmission, Emission, aemit, emit
from .streams.sync import Stream, stream
from .wires.base.reader import ThinkTags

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
