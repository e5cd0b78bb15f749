"""Reads Bedrock's ConverseStream events, each wrapped as `{name: payload}`."""

from base64 import b64encode
from typing import Any, cast

import msgspec

from ...assembly.builder import Builder
from ...assembly.drafts import CallDraft, Draft, GrowingDraft, MediaDraft, ReasoningDraft, TextDraft
from ...assembly.notes import merge
from ...model.errors import BadInput
from ...model.events import Delta
from ...model.parts import Media, Reasoning
from ...model.turns import StopReason, Usage
from ..base.failures import provider_failure
from ..base.fields import (
    Json,
    arguments_text,
    blob,
    dig,
    extras,
    mapping,
    mappings,
    optional_int,
    optional_str,
    string,
    total,
)
from ..base.reader import NOT_A_DELTA, Reader, ReadOptions
from ..base.starting import open_part
from .blocks import call_of, citation_of, part_of
from .notes import PartNotes, TurnNotes


class _Struct(msgspec.Struct, gc=False, rename="camel", forbid_unknown_fields=True):
    pass


class _Reasoning(_Struct):
    text: str


class _Input(_Struct):
    input: str


class _Delta(_Struct):
    text: str | None = None
    reasoning_content: _Reasoning | None = None
    tool_use: _Input | None = None


class _BlockDelta(_Struct, forbid_unknown_fields=False):
    content_block_index: int
    delta: _Delta


class _Event(_Struct):
    content_block_delta: _BlockDelta


_decode_delta = msgspec.json.Decoder(_Event).decode
_EVENTS = ("messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop")
_PROSE = ("text", "reasoningText", "redactedContent")
_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool_use",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "refusal",
    "content_filtered": "refusal",
}


class BedrockReader(Reader):
    stop_reasons = _STOP_REASONS
    part_notes, turn_notes = PartNotes, TurnNotes
    notes: TurnNotes

    def __init__(self, builder: Builder, options: ReadOptions) -> None:
        super().__init__(builder, options)
        # The open blocks at each index, by kind. Gateways put several kinds at one index.
        self._blocks: dict[int | None, dict[str, Any]] = {}
        self._opaque: dict[Draft, list[str]] = {}  # The pieces of a signature or of ciphertext.
        self._calls: dict[str, CallDraft] = {}
        self._stopped = False
        self._usage: Json | None = None

    @staticmethod
    def recognises(event: Json) -> bool:
        if dig(event, "output", "message") is not None or dig(event, "metadata", "usage", "inputTokens") is not None:
            return True
        return any(name in _EVENTS or name.endswith("Exception") for name in event)

    def read_delta(self, payload: bytes) -> Delta | None:
        try:
            event = _decode_delta(payload).content_block_delta
        except NOT_A_DELTA:
            return None
        text, reasoning, call = event.delta.text, event.delta.reasoning_content, event.delta.tool_use
        if reasoning is None and call is None:
            kind = "text"
        elif text is None and reasoning is not None and call is None:
            kind, text = "reasoningText", reasoning.text
        elif text is None and reasoning is None and call is not None:
            kind, text = "toolUse", call.input
        else:
            return None
        blocks = self._blocks.get(event.content_block_index)
        draft: GrowingDraft | None = blocks.get(kind) if blocks else None
        return draft.grow(text) if draft is not None and text else None

    def read(self, event: Json) -> None:
        if dig(event, "output", "message") is not None:
            self._read_body(event)
            return
        for name in event:
            if name.endswith("Exception"):
                message = optional_str(event, name, "message") or optional_str(event, name, "Message")
                self.builder.fail(provider_failure({"code": name, "message": message}))
                return
            if name in _EVENTS or name == "metadata":
                self._read_event(name, mapping(event, name))
        # The usage may come before or after the stop, and only then is there nothing more to wait for.
        if self._stopped and self._usage is not None:
            self._stop_blocks()
            self._end()

    def read_eof(self) -> None:
        if self._stopped:
            self._stop_blocks()
            self.builder.complete()

    def usage(self) -> Usage:
        read, written = (
            optional_int(self._usage, "cacheReadInputTokens"),
            optional_int(self._usage, "cacheWriteInputTokens"),
        )
        sent = total(optional_int(self._usage, "inputTokens"), read, written)
        return Usage(sent, optional_int(self._usage, "outputTokens"), read, written)

    # The message

    def _read_event(self, name: str, payload: Json) -> None:
        builder, index = self.builder, optional_int(payload, "contentBlockIndex")
        match name:
            case "contentBlockDelta":
                self._read_delta(index, mapping(payload, "delta"))
            case "contentBlockStart":
                self._start_block(index, mapping(payload, "start"))
            case "contentBlockStop":
                self._stop_block(index)
            case "messageStart":
                builder.start()
                builder.reopen()
                self._stopped = False
            case "messageStop":
                self._stop(optional_str(payload, "stopReason"))
                self.notes.model_fields = payload.get("additionalModelResponseFields") or None
                self._stopped = True
                self.read_eof()
            case "metadata":
                self._usage = mapping(payload, "usage")
                self.notes.trace = payload.get("trace") or None
        if self._blocks:
            builder.reopen()

    def _read_body(self, body: Json) -> None:
        for block in mappings(mapping(body["output"], "message"), "content"):
            for kind in extras(block, ()):
                self._read_whole_block(kind, block)
            self._stop_block(None)
        self._read_event("messageStop", body)
        self._read_event("metadata", body)
        self._end()

    def _read_whole_block(self, kind: str, block: Json) -> None:
        if kind in ("text", "citationsContent", "reasoningContent"):
            part, notes = part_of(kind, block, self.builder.provider)
            if part.as_text() or notes.citations or (isinstance(part, Reasoning) and part != Reasoning(part.provider)):
                self.builder.finish(open_part(self.builder, part, notes))
        else:
            self._start_block(None, {kind: block[kind]})

    # Blocks

    def _start_block(self, index: int | None, start: Json) -> None:
        builder = self.builder
        for kind, value in extras(start, ()).items():
            if kind in self._blocks.get(index, ()):
                self._stop_block(index)
            if kind == "toolUse":
                self._start_call(index, mapping(start, kind))
            elif kind == "toolResult":
                result = mapping(start, kind) | {"content": mappings(mapping(start, kind), "content")}
                if (call := self._calls.get(string(result, "toolUseId"))) is not None:
                    builder.void(call)
                    call.notes.answered = True
                self._place(index, kind, builder.open_native(kind, PartNotes(block={kind: result})))
            elif kind in ("text", "reasoningContent", "citation", "image"):
                self._read_delta(index, {kind: value or None})
            else:
                self._place(index, kind, builder.open_native(kind, PartNotes(block={kind: value})))

    def _start_call(self, index: int | None, fields: Json) -> None:
        call = cast(CallDraft, open_part(self.builder, *call_of(fields)))
        self._calls[call.part.id] = call
        self._place(index, "toolUse", call)

    def _place(self, index: int | None, kind: str, draft: Draft) -> None:
        self._blocks.setdefault(index, {})[kind] = draft

    def _make_way(self, index: int | None) -> None:
        """Prose that another kind of prose follows at the same index is over."""
        blocks = self._blocks.get(index, {})
        for kind in _PROSE:
            if kind in blocks:
                self._finish(blocks.pop(kind))

    def _stop_block(self, index: int | None) -> None:
        for draft in self._blocks.pop(index, {}).values():
            self._finish(draft)

    def _stop_blocks(self) -> None:
        """Leaves the calls to the builder, which knows what a token limit does to the last one."""
        for blocks in self._blocks.values():
            for draft in blocks.values():
                if not isinstance(draft, CallDraft):
                    self._finish(draft)
        self._blocks.clear()

    def _finish(self, draft: Draft) -> None:
        if isinstance(draft, ReasoningDraft) and (pieces := self._opaque.pop(draft, None)):
            draft.update(**{"encrypted" if draft.part.encrypted else "signature": _join_base64(pieces)})
        self.builder.finish(draft)

    # Deltas

    def _read_delta(self, index: int | None, delta: Json) -> None:
        for kind, value in extras(delta, ()).items():
            draft = self._blocks.get(index, {}).get(kind)
            if kind == "text":
                if text := string(delta, kind):
                    self.builder.append(self._text_at(index), text)
            elif kind == "citation":
                _cite(self._text_at(index), mapping(delta, kind))
            elif kind == "reasoningContent":
                self._read_reasoning(index, mapping(delta, kind))
            elif kind == "image":
                self._read_image(index, draft, mapping(delta, kind))
            elif kind == "toolUse" and draft is not None:
                self.builder.append(draft, arguments_text(mapping(delta, kind).get("input")))
                merge(draft.notes.block, extras(mapping(delta, kind), ("input", "toolUseId", "name", "type")))
            elif kind == "toolResult" and draft is not None:
                draft.notes.block[kind]["content"] += mappings(delta, kind)
            elif kind in ("toolUse", "toolResult"):
                if value and value != {"input": ""}:
                    raise BadInput(f"a {kind} delta arrived for a block that is not open")
            elif draft is None:
                self._start_block(index, {kind: value})
            elif type(value) is dict and type(draft.notes.block[kind]) is dict:
                merge(draft.notes.block[kind], value)
            else:
                merge(draft.notes.block, {kind: value})

    def _text_at(self, index: int | None) -> TextDraft:
        text: TextDraft | None = self._blocks.get(index, {}).get("text")
        if text is None:
            self._make_way(index)
            self._place(index, "text", text := self.builder.open_text())
        return text

    def _read_reasoning(self, index: int | None, delta: Json) -> None:
        text, signature, hidden = (string(delta, key) for key in ("text", "signature", "redactedContent"))
        rest = extras(delta, ("text", "signature", "redactedContent"))
        if text or signature or (rest and not hidden):
            draft = self._reasoning_at(index, "reasoningText", signature)
            self.builder.append(draft, text)
            merge(draft.notes.block, {} if hidden else rest)
        if hidden:
            merge(self._reasoning_at(index, "redactedContent", hidden).notes.block, rest)

    def _reasoning_at(self, index: int | None, kind: str, opaque: str) -> ReasoningDraft:
        draft: ReasoningDraft | None = self._blocks.get(index, {}).get(kind)
        redacted = kind == "redactedContent"
        if draft is None:
            self._make_way(index)
            self._place(index, kind, draft := self.builder.open_reasoning(redacted=redacted))
        if opaque:
            if draft not in self._opaque:
                draft.update(**{"encrypted" if redacted else "signature": opaque})
            self._opaque.setdefault(draft, []).append(opaque)
        return draft

    def _read_image(self, index: int | None, image: MediaDraft | None, fields: Json) -> None:
        if image is None:
            media = Media(f"image/{optional_str(fields, 'format') or 'png'}", b"")
            self._place(index, "image", image := self.builder.open_media(media))
        source = mapping(fields, "source")
        if (data := blob(string(source, "bytes"))) is None:
            raise BadInput("an event is malformed: an image's bytes are not base64")
        if data and image.part.url is None:
            image.chunks.append(data)
        elif (uri := optional_str(source, "s3Location", "uri")) and not image.chunks:
            image.update(data=None, url=uri)
            image.notes.location = extras(source["s3Location"], ("uri",))
        merge(image.notes.block, extras(fields, ("format", "source")))


def _join_base64(pieces: list[str]) -> str:
    """Each delta of a blob is encoded by itself, so padding may stand in the middle."""
    if any(piece.endswith("=") for piece in pieces[:-1]) and all(blobs := [blob(piece) for piece in pieces]):
        return b64encode(b"".join(filter(None, blobs))).decode()
    return "".join(pieces)


def _cite(text: TextDraft, citation: Json) -> None:
    text.notes.citations.append(citation)
    text.citations.append(citation_of(citation))
