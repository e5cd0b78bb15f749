"""Reads Anthropic Messages events."""

from typing import ClassVar

import msgspec

from ...assembly.builder import Builder
from ...assembly.drafts import CallDraft, Draft, GrowingDraft, ReasoningDraft, TextDraft
from ...assembly.notes import merge
from ...model.errors import BadInput
from ...model.events import Delta, ReasoningDelta, TextDelta, ToolInputDelta
from ...model.parts import PartStatus, ToolUse
from ...model.turns import StopReason, Usage
from ..base.fields import Json, extras, mapping, mappings, optional_int, optional_str, string, total
from ..base.reader import NOT_A_DELTA, Reader, ReadOptions
from ..base.starting import open_call, open_part
from .blocks import citation_of, part_of
from .notes import PartNotes, TurnNotes


class _Text(msgspec.Struct, gc=False, tag="text_delta"):
    text: str
    event: ClassVar[type[Delta]] = TextDelta


class _Thinking(msgspec.Struct, gc=False, tag="thinking_delta"):
    text: str = msgspec.field(name="thinking")
    event: ClassVar[type[Delta]] = ReasoningDelta


class _Input(msgspec.Struct, gc=False, tag="input_json_delta"):
    text: str = msgspec.field(name="partial_json")
    event: ClassVar[type[Delta]] = ToolInputDelta


class _BlockDelta(msgspec.Struct, gc=False, tag="content_block_delta"):
    index: int
    delta: _Text | _Thinking | _Input
    error: None = None


_decode_delta = msgspec.json.Decoder(_BlockDelta).decode
_STOP_REASONS: dict[str, StopReason] = {
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_use": "tool_use",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "refusal",
    "pause_turn": "pause",
    "compaction": "pause",
    "server_timeout": "pause",
}


class AnthropicReader(Reader):
    stop_reasons = _STOP_REASONS
    part_notes, turn_notes = PartNotes, TurnNotes

    def __init__(self, builder: Builder, options: ReadOptions) -> None:
        super().__init__(builder, options)
        self._blocks: dict[int | None, Draft] = {}
        self._growing: dict[int | None, GrowingDraft] = {}
        self._start_inputs: dict[Draft, str] = {}
        self._standing_from = 0  # Parts before this one have been through a fallback.
        self._usage: Json = {}

    @staticmethod
    def recognises(event: Json) -> bool:
        kind = optional_str(event, "type") or ""
        return kind.startswith(("message_", "content_block_")) or (kind == "message" and "content" in event)

    @staticmethod
    def recognises_error(event: Json) -> bool:
        is_nested = bool(event.get("error")) and not optional_str(event, "error", "status")
        return event.get("type") == "error" and is_nested and "sequence_number" not in event

    def read_delta(self, payload: bytes) -> Delta | None:
        try:
            event = _decode_delta(payload)
            draft = self._growing[event.index]
        except (*NOT_A_DELTA, KeyError):
            return None
        kind, text = draft.delta, event.delta.text
        if kind is not event.delta.event or not text:
            return None
        # This is `draft.grow`, spelled out: these events are so small that one more call shows.
        draft.pieces.append(text)
        return kind(draft.index, text)

    def read(self, event: Json) -> None:
        index = optional_int(event, "index")
        match event.get("type"):
            case "content_block_delta" | None if "delta" in event:
                self._read_delta(index, mapping(event, "delta"))
            case "content_block_start":
                self._start_block(index, mapping(event, "content_block"))
            case "content_block_stop":
                self._stop_block(index, "withdrawn" if event.get("incomplete") else "done")
            case "message_start":
                self._start_message(mapping(event, "message"))
            case "message_delta":
                self._update_message(mapping(event, "delta"), mapping(event, "usage"))
            case "message_stop":
                self._stop_message()
            case "message":
                self._start_message(event)
                self._stop_message()

    def usage(self) -> Usage:
        read = optional_int(self._usage, "cache_read_input_tokens")
        written = optional_int(self._usage, "cache_creation_input_tokens")
        return Usage(
            total(optional_int(self._usage, "input_tokens"), read, written),
            optional_int(self._usage, "output_tokens"),
            read,
            written,
            optional_int(self._usage, "output_tokens_details", "thinking_tokens"),
        )

    # The message

    def _start_message(self, message: Json) -> None:
        id = optional_str(message, "id")
        if id and self.builder.id and id != self.builder.id:
            # A gateway has retried and spliced a second response onto the first.
            for index in list(self._blocks):
                self._stop_block(index, "withdrawn")
            self._supersede()
            self.builder.id = None
        self.builder.identify(id, optional_str(message, "model"))
        for block in mappings(message, "content"):
            self._start_block(None, block)
            self._stop_block(None, "done")
        self._update_message(message, mapping(message, "usage"))

    def _update_message(self, fields: Json, usage: Json) -> None:
        self._usage |= extras(usage, ())
        self._stop(optional_str(fields, "stop_reason"))
        for key in ("container", "stop_details", "stop_sequence"):
            if fields.get(key):
                setattr(self.notes, key, fields[key])

    def _stop_message(self) -> None:
        for index, draft in list(self._blocks.items()):
            # A token limit ends the message without closing its last block.
            self._stop_block(index, "cut" if isinstance(draft, CallDraft) and not draft.pieces else "done")
        if self.builder.raw_stop_reason == "schema_enforcement_failed":
            for draft in self.builder.drafts:
                if isinstance(draft, CallDraft):
                    self.builder.void(draft)
        self._end()

    def _supersede(self) -> None:
        """Another model takes over: of what came before, only text and answered server calls stand."""
        drafts = self.builder.drafts[self._standing_from :]
        self._standing_from += len(drafts)
        answered = {optional_str(draft.notes.block, "tool_use_id") for draft in drafts}
        for draft in drafts:
            if isinstance(draft, CallDraft):
                self.builder.void(draft)
                draft.notes.superseded = draft.part.server and draft.part.id not in answered
            elif isinstance(draft, ReasoningDraft) or optional_str(draft.notes.block, "type") == "connector_text":
                draft.notes.superseded = True

    # Blocks

    def _start_block(self, index: int | None, block: Json) -> Draft:
        if (former := self._blocks.get(index)) is not None:
            self._stop_block(index, "cut" if isinstance(former, CallDraft) else "done")
        draft = self._blocks[index] = self._open(block)
        if isinstance(draft, GrowingDraft):
            self._growing[index] = draft
        return draft

    def _open(self, block: Json) -> Draft:
        builder = self.builder
        part, notes = part_of(block, builder.provider)
        if isinstance(part, ToolUse):
            # Deltas usually follow, and then the input in the start is only a placeholder.
            call = open_call(builder, part.id, part.name, server=part.server, notes=notes)
            self._start_inputs[call] = part.arguments
            return call
        if block.get("type") == "fallback":
            self._supersede()
            builder.model = optional_str(block, "to", "model") or builder.model
        return open_part(builder, part, notes)

    def _stop_block(self, index: int | None, status: PartStatus) -> None:
        self._growing.pop(index, None)
        draft = self._blocks.get(index)
        if draft is None or not draft.is_open:
            return
        if isinstance(draft, CallDraft):
            start_input = self._start_inputs.pop(draft)
            if start_input and not draft.pieces:
                self.builder.append(draft, start_input)
                status = "done" if status == "cut" else status
        self.builder.finish(draft, status)

    def _read_delta(self, index: int | None, delta: Json) -> None:
        kind, draft = delta.get("type"), self._blocks.get(index)
        if kind in ("text_delta", "thinking_delta") and (draft is None or not draft.is_open):
            # Some compatible servers send no start for a block.
            draft = self._start_block(index, {"type": kind.removesuffix("_delta")})
        match kind, draft:
            case "text_delta", TextDraft() as text:
                self.builder.append(text, string(delta, "text"))
            case "thinking_delta", ReasoningDraft() as thinking:
                self.builder.append(thinking, string(delta, "thinking"))
            case "input_json_delta", CallDraft() as call:
                self.builder.append(call, string(delta, "partial_json"))
            case "signature_delta", ReasoningDraft() as thinking:
                thinking.update(signature=string(delta, "signature") or thinking.part.signature)
            case "citations_delta", TextDraft() as text:
                _cite(text, mapping(delta, "citation"))
            case "compaction_delta", Draft() as compaction:
                compaction.notes.block |= {key: value for key, value in delta.items() if key != "type"}
            case "text_delta" | "thinking_delta" | "input_json_delta", None | GrowingDraft():
                if any(extras(delta, ("type",)).values()):
                    raise BadInput(f"a {kind} arrived for a block that is not of its kind")
            case _, Draft() as other:
                merge(other.notes.block, extras(delta, ("type",)))


def _cite(text: TextDraft, citation: Json) -> None:
    cited = text.notes.block.get("citations")
    if type(cited) is not list:
        cited = text.notes.block["citations"] = []
    cited.append(citation)
    if text.is_open:
        text.citations.append(citation_of(citation))
