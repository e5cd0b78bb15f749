"""Assembles LLM provider streams into live events, storable turns and the next request."""

from .assembler import Assembler, assemble
from .model.requests import Change, Request
from .model.errors import Failure, MisuseError, RenderError, StorageError, TurnloomError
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
from .model.storage import dumps, loads
from .model.turns import History, Message, Role, StopReason, Turn, TurnError, Usage
from .recording.playback import Recording
from .recording.transport import PlaybackTransport
from .replay.render import render
from .streams.asynchronous import AsyncStream, astream
from .streams.connect import aconnect, connect
from .streams.sync import Stream, stream
from .wires.base.reader import ThinkTags

__all__ = [
    "Assembler",
    "AsyncStream",
    "Change",
    "Citation",
    "Event",
    "Failure",
    "History",
    "Limits",
    "Media",
    "Message",
    "MisuseError",
    "Native",
    "Part",
    "PartFinished",
    "PartStarted",
    "Plain",
    "PlaybackTransport",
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
    "assemble",
    "astream",
    "connect",
    "dumps",
    "loads",
    "render",
    "stream",
]
