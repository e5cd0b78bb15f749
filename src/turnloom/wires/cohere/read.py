"""Reads Cohere's v2 chat events."""

from itertools import chain

import msgspec

from ...assembly.builder import Builder
from ...assembly.drafts import CallDraft, Draft, GrowingDraft, ReasoningDraft, TextDraft
from ...assembly.notes import merge
from ...model.errors import BadInput
from ...model.events import Delta
from ...model.turns import StopReason, Usage
from ..base.failures import provider_failure
from ..base.fields import (
    Json,
    arguments_text,
    extras,
    first,
    mapping,
    mappings,
    optional_int,
    optional_str,
    string,
)
from ..base.reader import NOT_A_DELTA, Reader, ReadOptions
from ..base.starting import open_call, open_part
from .blocks import citations_of, part_of
from .notes import PartNotes, TurnNotes


class _Struct(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    pass


class _Content(_Struct):
    text: str = ""
    thinking: str = ""


class _Function(_Struct):
    arguments: str


class _Call(_Struct):
    function: _Function


class _Message(_Struct):
    content: _Content | None = None
    tool_calls: _Call | None = None
    tool_plan: str = ""


class _Delta(_Struct):
    message: _Message


class _Event(_Struct, forbid_unknown_fields=False):
    type: str
    delta: _Delta
    index: int | None = None
    error: None = None


_decode_delta = msgspec.json.Decoder(_Event).decode
_EVENTS = ("message-", "content-", "tool-plan-", "tool-call-", "citation-")
_MESSAGE_FIELDS = ("role", "content", "tool_plan", "tool_calls", "citations")
_STOP_REASONS: dict[str, StopReason] = {
    "COMPLETE": "end",
    "STOP_SEQUENCE": "end",
    "TOOL_CALL": "tool_use",
    "MAX_TOKENS": "length",
}


class CohereReader(Reader):
    stop_reasons = _STOP_REASONS
    part_notes, turn_notes = PartNotes, TurnNotes
    notes: TurnNotes

    def __init__(self, builder: Builder, options: ReadOptions) -> None:
        super().__init__(builder, options)
        self._open: dict[int | None, Draft] = {}
        self._calls: dict[int | None, CallDraft] = {}
        self._content: list[Draft] = []  # A citation counts these, whatever their events' indices were.
        self._plan: ReasoningDraft | None = None
        self._last_text: TextDraft | None = None
        self._citable: TextDraft | None = None  # A text that has ended, kept open for citations that follow it.
        self._usage: Json = {}

    @staticmethod
    def recognises(event: Json) -> bool:
        is_body = "finish_reason" in event and type(event.get("message")) is dict
        return is_body or (optional_str(event, "type") or "").startswith(_EVENTS)

    def read_delta(self, payload: bytes) -> Delta | None:
        try:
            event = _decode_delta(payload)
        except NOT_A_DELTA:
            return None
        message = event.delta.message
        draft: Draft | None = None
        text = ""
        if event.type == "content-delta" and (content := message.content) is not None:
            draft = self._open.get(event.index)
            if isinstance(draft, TextDraft) and not content.thinking:
                text = content.text
            elif isinstance(draft, ReasoningDraft) and not content.text:
                text = content.thinking
        elif event.type == "tool-call-delta" and message.tool_calls is not None:
            draft, text = self._calls.get(event.index), message.tool_calls.function.arguments
        elif event.type == "tool-plan-delta":
            draft, text = self._plan, message.tool_plan
        return draft.grow(text) if text and isinstance(draft, GrowingDraft) and draft.is_open else None

    def read(self, event: Json) -> None:
        kind, index = optional_str(event, "type"), optional_int(event, "index")
        if kind is None and "finish_reason" in event:
            self._read_message(optional_str(event, "id"), mapping(event, "message"))
            self._end_message(event)
        if kind is None or not kind.startswith(_EVENTS):
            return
        delta = mapping(event, "delta")
        message = mapping(delta, "message")
        if kind == "message-start":
            self._read_message(optional_str(event, "id"), message)
            return
        merge(self.notes.message, extras(message, _MESSAGE_FIELDS))
        match kind:
            case "content-start":
                self._start_content(index, mapping(message, "content"))
            case "content-delta":
                self._read_content(index, mapping(message, "content"))
            case "content-end":
                self._end_content(index)
            case "tool-plan-delta":
                self._read_plan(string(message, "tool_plan"))
            case "tool-call-start":
                self._start_call(index, mapping(message, "tool_calls"))
            case "tool-call-delta":
                self._read_call(index, mapping(message, "tool_calls"))
            case "tool-call-end":
                self._end_call(index)
            case "citation-start":
                self._cite(mapping(message, "citations"))
            case "message-end":
                self._end_message(delta)

    def flush(self) -> None:
        if self._citable is not None:
            self.builder.finish(self._citable)

    def usage(self) -> Usage:
        def tokens(name: str) -> int | None:
            # Billed units leave out the prompt's template, so they are only a fallback.
            return first(optional_int(self._usage, "tokens", name), optional_int(self._usage, "billed_units", name))

        cached = optional_int(self._usage, "cached_tokens")
        return Usage(tokens("input_tokens"), tokens("output_tokens"), cached, None, tokens("reasoning_tokens"))

    # The message

    def _read_message(self, id: str | None, message: Json) -> None:
        """A whole message. In a stream its fields are empty placeholders."""
        self.builder.identify(id, None)
        self.notes.message = extras(message, _MESSAGE_FIELDS)
        self._read_plan(string(message, "tool_plan"))
        text = optional_str(message, "content")
        citations: dict[int | None, list[Json]] = {}
        for citation in _listed(message, "citations"):
            citations.setdefault(optional_int(citation, "content_index"), []).append(citation)
        for position, block in enumerate([{"type": "text", "text": text}] if text else _listed(message, "content")):
            self._start_content(None, block)
            for citation in citations.pop(position, ()):
                self._cite(citation)
        for citation in chain(*citations.values()):
            self._cite(citation)
        self._end_content(None)
        for call in _listed(message, "tool_calls"):
            self._start_call(None, call)
            self._end_call(None)

    def _end_message(self, fields: Json) -> None:
        self._usage = mapping(fields, "usage")
        finish, error = optional_str(fields, "finish_reason"), optional_str(fields, "error")
        self._stop(finish)
        if error or finish in ("ERROR", "TIMEOUT"):
            self.flush()
            self.builder.fail(
                provider_failure({"code": optional_str(fields, "error_type") or finish, "message": error})
            )
        else:
            self._end()

    def _make_way(self) -> None:
        """A part is about to start. A plan has no end of its own."""
        self.flush()
        if self._plan is not None:
            self.builder.finish(self._plan)

    def _read_plan(self, text: str) -> None:
        if not text:
            return
        if self._plan is None or not self._plan.is_open:
            self._make_way()
            self._plan = self.builder.open_reasoning(notes=PartNotes(plan=True))
        self.builder.append(self._plan, text)

    # Content

    def _start_content(self, index: int | None, block: Json) -> None:
        self._end_content(index)
        self._make_way()
        draft = open_part(self.builder, *part_of(block, self.builder.provider))
        if isinstance(draft, TextDraft):
            self._last_text = draft
        self._open[index] = draft
        self._content.append(draft)

    def _read_content(self, index: int | None, delta: Json) -> None:
        draft = self._open.get(index)
        if draft is not None and not isinstance(draft, GrowingDraft):
            merge(draft.notes.block, extras(delta, ("type",)))
            return
        for kind, fitting in (("thinking", ReasoningDraft), ("text", TextDraft)):
            if not (text := string(delta, kind)):
                continue
            if isinstance(draft := self._open.get(index), fitting):
                self.builder.append(draft, text)
            else:
                self._start_content(index, {"type": kind, kind: text})
        if (draft := self._open.get(index)) is not None:
            merge(draft.notes.block, extras(delta, ("type", "text", "thinking")))

    def _end_content(self, index: int | None) -> None:
        draft = self._open.pop(index, None)
        if isinstance(draft, TextDraft):
            self.flush()
            self._citable = draft
        elif draft is not None:
            self.builder.finish(draft)

    def _cite(self, citation: Json) -> None:
        cited = self._cited_part(citation)
        if cited is None or not citation:
            return
        cited.notes.citations.append(citation)
        # A text that has finished can show no more citations, so the latest text shows them in its place.
        shown = cited if cited.is_open else self._last_text
        if isinstance(cited, TextDraft) and isinstance(shown, TextDraft) and shown.is_open:
            shown.citations += citations_of(citation)

    def _cited_part(self, citation: Json) -> Draft | None:
        kind, position = optional_str(citation, "type"), optional_int(citation, "content_index")
        if kind == "PLAN":
            return self._plan
        if position is not None and position < len(self._content):
            cited = self._content[position]
            if isinstance(cited, TextDraft) == (kind != "THINKING_CONTENT"):
                return cited
        return self._content[0] if kind == "THINKING_CONTENT" and self._content else self._last_text

    # Calls

    def _start_call(self, index: int | None, fields: Json) -> None:
        self._end_call(index)
        self._make_way()
        name = string(mapping(fields, "function"), "name")
        self._calls[index] = open_call(self.builder, string(fields, "id"), name)
        self._read_call(index, fields)

    def _read_call(self, index: int | None, fields: Json) -> None:
        call, function = self._calls.get(index), mapping(fields, "function")
        arguments = arguments_text(function.get("arguments"))
        if call is not None:
            self.builder.append(call, arguments)
            merge(call.notes.block, extras(fields, ("id", "type", "function")))
            merge(call.notes.function, extras(function, ("name", "arguments")))
        elif arguments:
            raise BadInput("a tool-call-delta arrived for a call that is not open")

    def _end_call(self, index: int | None) -> None:
        if (call := self._calls.pop(index, None)) is not None:
            self.builder.finish(call)


def _listed(message: Json, key: str) -> list[Json]:
    return mappings(message, key) if message.get(key) else []
