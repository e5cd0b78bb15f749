"""Events and errors as a provider would put them on the wire, for playing what was never bytes."""

import re
from contextlib import suppress
from typing import Any
from zlib import crc32

import msgspec

from ..framing.event_stream import PRELUDE_BYTES
from ..framing.json_values import JsonValuesFramer
from ..model.errors import BadInput

SSE = "text/event-stream"
JSON = "application/json"
EVENT_STREAM = "application/vnd.amazon.eventstream"

SSE_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_NAME = re.compile(r"[\w.-]{1,100}", re.ASCII)
_STRING_HEADER = b"\x07"
_OVERLOADED = {
    "anthropic": "overloaded_error",
    "gemini": "UNAVAILABLE",
    "gemini-interactions": "unavailable",
    "bedrock": "serviceUnavailableException",
}
_encode = msgspec.json.encode


def framing_of(body: bytes) -> str:
    """The content type that suits a body's first byte."""
    first = body[:64].lstrip()[:1]
    return EVENT_STREAM if first in (b"\x00", b"\x01") else JSON if first in (b"{", b"[") else SSE


def spell_event(wire: str, payload: bytes) -> bytes:
    try:
        event = msgspec.json.decode(payload, type=dict[str, Any])
    except (ValueError, RecursionError):
        event = {}
    if wire == "bedrock" and len(event) == 1 and _NAME.fullmatch(name := next(iter(event))):
        return _frame("event", name, _encode(event[name]))
    # The anthropic SDK skips an event that has no name.
    kind = event.get("type") or event.get("event_type")
    head = f"event: {kind}\n".encode() if isinstance(kind, str) and _NAME.fullmatch(kind) else b""
    return head + b"data: " + b" ".join(payload.splitlines()) + b"\n\n"


def spell_error(wire: str, body: bytes, at: int, message: str, code: str | None) -> bytes:
    """A provider's error to send after `at` bytes of `body`, where an event ends."""
    code, framing = code or _OVERLOADED.get(wire, "server_error"), framing_of(body)
    if framing == EVENT_STREAM:
        return _frame("exception", code, _encode({"message": message}))
    payload = _encode(_error_event(wire, message, code))
    if framing == SSE:
        return spell_event(wire, payload)
    return (b"," if at else b"[") + payload + b"]" if body.lstrip().startswith(b"[") else payload


def end_of_events(sent: bytes) -> int:
    """How many of these bytes belong to whole events."""
    framing = framing_of(sent)
    if framing == SSE:
        return max((match.end() for match in SSE_EVENT_END.finditer(sent)), default=0)
    return _end_of_frames(sent) if framing == EVENT_STREAM else _end_of_values(sent)


def _error_event(wire: str, message: str, code: str) -> dict[str, Any]:
    error = {"type": code, "code": code, "message": message}
    match wire:
        case "anthropic":
            return {"type": "error", "error": {"type": code, "message": message}}
        case "openai-responses":
            # The reference has these fields at the top, and the SDK raises only on "error".
            return {"type": "error", "code": code, "message": message, "param": None, "error": error}
        case "gemini":
            status = 503 if code == _OVERLOADED["gemini"] else 400
            return {"error": {"code": status, "message": message, "status": code}}
        case "gemini-interactions":
            return {"event_type": "error", "error": {"code": code, "message": message}}
        case "cohere":
            return {"type": "message-end", "delta": {"finish_reason": "ERROR", "error": message}}
    return {"error": error}


def _frame(kind: str, name: str, body: bytes) -> bytes:
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": JSON}
    headers = b"".join(_sized(key, 1) + _STRING_HEADER + _sized(value, 2) for key, value in fields.items())
    lengths = (PRELUDE_BYTES + len(headers) + len(body) + 4).to_bytes(4) + len(headers).to_bytes(4)
    frame = lengths + crc32(lengths).to_bytes(4) + headers + body
    return frame + crc32(frame).to_bytes(4)


def _sized(text: str, width: int) -> bytes:
    return len(data := text.encode()).to_bytes(width) + data


def _end_of_frames(sent: bytes) -> int:
    end = 0
    while PRELUDE_BYTES <= (length := int.from_bytes(sent[end : end + 4])) <= len(sent) - end:
        end += length
    return end


def _end_of_values(sent: bytes) -> int:
    end = 0
    with suppress(BadInput):
        for payload in JsonValuesFramer(len(sent)).feed(sent):
            end = sent.index(payload, end) + len(payload)
    return end
