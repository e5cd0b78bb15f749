"""Events that someone else has framed: JSON text, dicts, and the objects of SDKs, none of which is imported."""

import json
from collections.abc import Mapping
from typing import Any

import msgspec

from ..model.errors import BadInput, MisuseError
from .sse import named_payload

# What the SDKs' `.stream()` helpers add among the real events. Each repeats all the content so far.
_HELPER_EVENTS = frozenset(
    (
        *("text", "input_json", "thinking", "signature", "citation", "compaction"),
        *("content.delta", "content.done", "refusal.delta", "refusal.done"),
        *("tool_calls.function.arguments.delta", "tool_calls.function.arguments.done"),
        *("logprobs.content.delta", "logprobs.content.done", "logprobs.refusal.delta", "logprobs.refusal.done"),
    )
)


def payload_of(event: object) -> bytes:
    """The event's JSON text, which is empty if there is nothing in it to read."""
    if isinstance(event, bytes | bytearray | memoryview):
        return bytes(event)
    if isinstance(event, str):
        return event.encode("utf-8", "replace")
    if isinstance(event, Mapping):
        return _from_mapping(event)
    if hasattr(event, "model_dump"):
        return _from_model(event)
    data = getattr(event, "data", None)
    if isinstance(data, str) and hasattr(event, "event"):  # A server-sent event of httpx-sse or httpx2.
        return named_payload(payload_of(event.event or ""), payload_of(data))
    if hasattr(event, "extra") and (kind := getattr(getattr(event, "type", None), "name", None)):  # aiohttp's frame.
        return payload_of(data) if kind in ("TEXT", "BINARY") else b""
    raise MisuseError(f"an event must be JSON text, a dict or an SDK's event object, not {type(event).__name__}")


def _from_model(event: Any) -> bytes:
    kind = getattr(event, "type", None)
    if isinstance(kind, str) and kind in _HELPER_EVENTS:
        return b""
    if kind == "chunk":
        event = event.chunk  # openai's Chat helper wraps each chunk.
    elif kind is None and hasattr(getattr(event, "data", None), "model_dump"):
        event = event.data  # So does mistralai.
    # Python mode leaves bytes as bytes; JSON mode would respell Gemini's signatures in URL-safe base64.
    unwanted = {"sdk_http_response", "automatic_function_calling_history", "parsed", "snapshot"}
    fields = event.model_dump(by_alias=True, exclude_unset=True, exclude=unwanted, warnings=False)
    # google-genai dumps an event that it does not know as whatever its JSON was.
    return _from_mapping(fields) if isinstance(fields, Mapping) else b""


def _from_mapping(event: Mapping[Any, Any]) -> bytes:
    chunk = event.get("chunk")
    if isinstance(chunk, Mapping) and isinstance(inner := chunk.get("bytes"), bytes):
        return inner  # boto3's InvokeModel.
    try:
        try:
            return msgspec.json.encode(dict(event), enc_hook=_plain)
        except UnicodeEncodeError:
            # Only an escape can spell half a surrogate pair, and msgspec writes none.
            return json.dumps(msgspec.to_builtins(dict(event), enc_hook=_plain)).encode()
    except RecursionError:
        raise BadInput("an event is nested too deeply", "limit") from None
    except TypeError as error:
        raise MisuseError(f"an event holds a value that JSON cannot: {error}") from None


def _plain(value: object) -> object:
    """google-genai wraps an enum value that it does not know in a subclass of `str` or `int`."""
    if isinstance(value, Mapping):
        return dict(value)
    for kind in (str, int, float):
        if isinstance(value, kind):
            return kind(value)
    raise TypeError(type(value).__name__)
