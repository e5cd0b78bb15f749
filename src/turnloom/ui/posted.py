"""The two request formats, reduced to what a browser is entitled to say. Only what is used has to be well formed."""

from base64 import b64decode
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from ..model.errors import TurnloomError
from ..model.parts import Media, Text
from .content import MEDIA_TYPE, UNKNOWN_MEDIA_TYPE, as_text

_T = TypeVar("_T")
Content = tuple[Text | Media, ...]


class RequestError(TurnloomError, ValueError):
    """A browser's request is malformed or too large. The text quotes none of it, and `http_status` is 400 or 413."""

    def __init__(self, message: str, http_status: int = 400) -> None:
        super().__init__(message)
        self.http_status = http_status


class PostedCall(Struct):
    """A call as the page has it. Its answer stays unread until the call is known to be pending."""

    id: str
    name: str | None = None
    arguments: str | None = None
    answered: bool = False
    answer: Any = None
    is_error: bool = False


class Posted(Struct, kw_only=True):
    thread_id: str | None
    calls: list[PostedCall]
    run_id: str | None = None
    message_id: str | None = None
    content: Content = ()
    regenerate: bool = False


def _shaped(value: object, shape: type[_T], what: str) -> _T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise RequestError(f"{what} is malformed: {error}") from None


def _decoded(data: str, media_type: str) -> Media:
    try:
        decoded = b64decode(data, validate=True)
    except ValueError:
        raise RequestError("a file's data is not base64") from None
    return Media(media_type if MEDIA_TYPE.fullmatch(media_type) else UNKNOWN_MEDIA_TYPE, decoded)


def _inline_file(url: str, media_type: str) -> Media:
    """Any other URL would be fetched on the browser's behalf, by the application or with its key by the provider."""
    head, _, data = url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise RequestError("a file must be sent inline, as base64: URLs and file ids are not accepted")
    return _decoded(data, media_type or head.removeprefix("data:").removesuffix(";base64"))


# The Vercel AI SDK


class _VercelPart(Struct, rename="camel"):
    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    tool_call_id: str | None = None
    tool_name: str | None = None
    state: str = ""
    input: Any = None
    output: Any = ""
    error_text: str = ""
    preliminary: bool | None = None


class _VercelMessage(Struct):
    role: str
    parts: list[dict[str, Any]]
    id: str | None = None


class _VercelBody(Struct):
    messages: list[_VercelMessage]
    id: str | None = None
    trigger: str | None = None


def read_vercel(value: Any) -> Posted:
    if isinstance(value, dict) and "messages" not in value and "message" in value:
        # The usual `prepareSendMessagesRequest` of a server that keeps the conversation.
        value = value | {"messages": [value["message"]]}
    body = _shaped(value, _VercelBody, "the useChat request")
    messages = [message for message in body.messages if message.role in ("user", "assistant")]
    posted = Posted(thread_id=body.id, calls=[], regenerate=body.trigger == "regenerate-message")
    if messages and messages[-1].role == "user":
        user = messages.pop()
        posted.message_id = user.id
        if not posted.regenerate:
            posted.content = _vercel_content([part for part in user.parts if part.get("type") in ("text", "file")])
    if messages and messages[-1].role == "assistant" and not posted.regenerate:
        posted.calls = _calls_of_last_step(messages[-1].parts)
    return posted


def _vercel_content(given: list[dict[str, Any]]) -> Content:
    parts = _shaped(given, list[_VercelPart], "the user's message")
    return tuple(
        Text(part.text) if part.type == "text" else _inline_file(part.url, part.media_type)
        for part in parts
        if part.text or part.type == "file"
    )


def _calls_of_last_step(parts: list[dict[str, Any]]) -> list[PostedCall]:
    start = max((at for at, part in enumerate(parts) if part.get("type") == "step-start"), default=0)
    calls = []
    for part in _shaped([part for part in parts[start:] if "toolCallId" in part], list[_VercelPart], "a tool call"):
        call = PostedCall(part.tool_call_id or "", part.tool_name or part.type.removeprefix("tool-"))
        call.arguments, call.is_error = as_text(part.input), part.state == "output-error"
        call.answered = call.is_error or (part.state == "output-available" and not part.preliminary)
        call.answer = part.error_text if call.is_error else as_text(part.output)
        calls.append(call)
    return calls


# AG-UI


class _Function(Struct):
    name: str | None = None
    arguments: str | None = None


class _AgUiCall(Struct):
    id: str
    function: _Function = msgspec.field(default_factory=_Function)


class _AgUiMessage(Struct, rename="camel"):
    role: str
    id: str | None = None
    content: Any = ""
    tool_calls: list[_AgUiCall] | None = None
    tool_call_id: str | None = None
    error: str | None = None
    metadata: dict[str, Any] | None = None


class _AgUiBody(Struct, rename="camel"):
    thread_id: str
    run_id: str
    messages: list[_AgUiMessage]


class _Source(Struct, rename="camel"):
    type: str
    value: str
    mime_type: str = ""


class _AgUiPart(Struct, rename="camel"):
    type: str
    text: str = ""
    source: _Source | None = None
    # A file before version 1.0.
    mime_type: str = ""
    data: str | None = None
    url: str | None = None


def read_ag_ui(value: Any) -> Posted:
    body = _shaped(value, _AgUiBody, "the AG-UI request")
    messages = [message for message in body.messages if message.role in ("user", "assistant", "reasoning", "tool")]
    posted = Posted(thread_id=body.thread_id, run_id=body.run_id, calls=[])
    if messages and messages[-1].role == "user":
        user = messages.pop()
        content = read_content(user.content)
        posted.message_id = user.id
        posted.content = content if isinstance(content, tuple) else (Text(content),) if content else ()
    start = max((at for at, message in enumerate(messages) if message.role == "user"), default=0)
    latest: dict[str, PostedCall] = {}
    for message in messages[start:]:
        for call in message.tool_calls or ():
            latest.pop(call.id, None)
            latest[call.id] = PostedCall(call.id, call.function.name, call.function.arguments)
        if message.role == "tool" and message.tool_call_id:
            answered = latest.setdefault(message.tool_call_id, PostedCall(message.tool_call_id))
            answered.answered, answered.answer = True, message.content or message.error or ""
            answered.is_error = bool(message.error or (message.metadata or {}).get("isError"))
    posted.calls = list(latest.values())
    return posted


def read_content(content: object) -> str | Content:
    """A string, or AG-UI's content parts."""
    if isinstance(content, str):
        return content
    parts = _shaped(content, list[_AgUiPart], "a message's content")
    return tuple(_ag_ui_part(part) for part in parts if part.text or part.type != "text")


def _ag_ui_part(part: _AgUiPart) -> Text | Media:
    if part.type == "text":
        return Text(part.text)
    source = part.source or _Source("data" if part.data else "url", part.data or part.url or "", part.mime_type)
    return (_decoded if source.type == "data" else _inline_file)(source.value, source.mime_type)
