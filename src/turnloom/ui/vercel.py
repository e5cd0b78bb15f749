"""Spells the Vercel AI SDK's UI message stream, using only what its clients accept from version 6 on."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar

from msgspec import Raw

from ..model.parts import Media
from ..model.turns import StopReason
from .content import media_type_of, media_url, plain, result_piece
from .frames import Fields, delta_template, frame, to_json
from .page import Page, ProseKind, Ready, ShownCall
from .usage import token_counts

_DONE = b"data: [DONE]\n\n"
_FINISH_STEP = frame("finish-step")
_FINISH_REASONS: dict[StopReason | None, str] = {
    "end": "stop",
    "tool_use": "tool-calls",
    "length": "length",
    "refusal": "content-filter",
}


class VercelPage(Page):
    headers: ClassVar[dict[str, str]] = Page.headers | {"x-vercel-ai-ui-message-stream": "v1"}

    def __init__(self, message_id: str | None = None) -> None:
        super().__init__()
        self._message_id = message_id

    def start(self) -> bytes:
        return frame("start", messageId=self._message_id)

    def open_step(self, number: int) -> bytes:
        self._owe(_FINISH_STEP)
        return frame("start-step")

    def open_prose(self, key: str, kind: ProseKind) -> tuple[bytes, bytes]:
        self._owe(frame(f"{kind}-end", id=key))
        return frame(f"{kind}-start", id=key), delta_template(f"{kind}-delta", "delta", id=key)

    def close_prose(self, key: str, kind: ProseKind) -> bytes:
        return self._pay(frame(f"{kind}-end", id=key))

    def withdraw_prose(self, key: str, kind: ProseKind, text: str) -> bytes:
        # The client keeps no id on a text part, so the text itself has to say which one is meant.
        return frame("data-withdrawn", data={"type": kind, "text": text})

    def open_call(self, key: str, call: ShownCall) -> tuple[bytes, bytes]:
        self._streaming[call.id] = call
        template = delta_template("tool-input-delta", "inputTextDelta", toolCallId=call.id)
        return _call_frame("tool-input-start", call, toolName=call.name), template

    def show_progress(self, call: ShownCall) -> bytes:
        return _call_frame("tool-output-available", call, output=call.output, preliminary=True)

    def source(self, key: str, url: str | None, title: str | None) -> bytes:
        if url is None:
            return frame("source-document", sourceId=key, mediaType="text/plain", title=title)
        return frame("source-url", sourceId=key, url=url, title=title)

    def file(self, key: str, url: str, media_type: str) -> bytes:
        return frame("file", url=url, mediaType=media_type)

    def finish(self) -> bytes:
        reason = _FINISH_REASONS.get(self.turns[-1].stop_reason, "other") if self.turns else None
        return frame("finish", finishReason=reason, messageMetadata=self._metadata()) + _DONE

    def observe(self, fields: Fields) -> None:
        match fields:
            case {"type": "start-step"}:
                self.open_step(0)
            case {"type": "text-start" | "reasoning-start" as kind, "id": str(key)}:
                self.open_prose(key, "text" if kind == "text-start" else "reasoning")
            case {"type": "text-end" | "reasoning-end" | "finish-step" as kind}:
                self._pay(frame(kind, id=fields.get("id")))
            case {"type": "tool-input-start", "toolCallId": str(id), "toolName": str(name)}:
                self.open_call("", ShownCall(id, name, server=bool(fields.get("providerExecuted"))))
            case {"type": "finish" | "error" | "abort"}:
                self.ended = True
            case {"type": str(kind), "toolCallId": str(id)}:
                self._observe_call(kind, id, fields)

    def _observe_call(self, kind: str, id: str, fields: Fields) -> None:
        call = self._streaming.get(id)
        if call is not None and kind == "tool-input-delta":
            call.sent.append(str(fields.get("inputTextDelta", "")))
        elif call is not None and fields.get("preliminary"):
            call.output = fields.get("output")
        elif kind == "tool-input-available":
            self._note_ready(id)
        else:
            self._streaming.pop(id, None)
            self._unanswered.pop(id, None)

    def _announce(self, calls: Sequence[Ready]) -> bytes:
        return b"".join(
            _call_frame("tool-input-available", call, toolName=call.name, input=_parseable(input))
            for call, input, _ in calls
        )

    def _reject(self, call: ShownCall, reason: str) -> bytes:
        if call.output is not None:
            return self.result(call, call.output)
        input = _parseable(call.sent_input())
        return _call_frame("tool-input-error", call, toolName=call.name, input=input, errorText=reason)

    def _result(self, call: ShownCall, content: object, *, is_error: bool) -> bytes:
        if is_error:
            pieces = map(result_piece, content if isinstance(content, tuple) else (content,))
            text = "\n".join(piece for piece in pieces if isinstance(piece, str))
            return _call_frame("tool-output-error", call, errorText=text)
        output = [_output_part(part) for part in content] if isinstance(content, tuple) else plain(content)
        return _call_frame("tool-output-available", call, output=_parseable(output))

    def _abort(self) -> bytes:
        return self._last_words() + frame("abort") + _DONE

    def _fail(self, text: str, code: str | None) -> bytes:
        return self._last_words() + frame("error", errorText=text) + _DONE

    def _last_words(self) -> bytes:
        metadata = self._metadata()
        return frame("message-metadata", messageMetadata=metadata) if metadata else b""

    def _metadata(self) -> Fields | None:
        usage = Counter[str]()
        for turn in self.turns:
            usage.update(token_counts(turn.usage))
        return {"usage": dict(usage)} if usage else None


def _call_frame(type: str, call: ShownCall, **fields: Any) -> bytes:
    return frame(type, toolCallId=call.id, **fields, providerExecuted=call.server or None)


def _output_part(part: object) -> Fields:
    piece = result_piece(part)
    if isinstance(piece, Media):
        return {"type": "file", "mediaType": media_type_of(piece), "url": media_url(piece)}
    return {"type": "text", "text": piece}


def _parseable(value: Any) -> Raw | str:
    """The value as JSON, or as a string of JSON if it has a prototype's keys, on which the client ends the stream."""
    text = to_json(value)
    refused = b'"__proto__":' in text or (b'"constructor":{' in text and b'"prototype":' in text)
    return text.decode() if refused else Raw(text)
