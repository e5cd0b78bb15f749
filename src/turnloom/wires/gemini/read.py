"""Reads Gemini's GenerateContentResponse objects."""

import msgspec

from ...assembly.builder import Builder
from ...assembly.drafts import CallDraft, GrowingDraft, TextDraft
from ...model import jsontext
from ...model.events import Delta
from ...model.parts import Citation
from ...model.turns import StopReason, Usage
from ..base.fields import (
    Json,
    arguments_text,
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
from ..base.starting import open_call, open_part
from .blocks import call_of, parts_of, split_signature
from .grounding import citations_of
from .notes import PartNotes, TurnNotes
from .partial_args import PartialArgs


class _Struct(msgspec.Struct, gc=False, rename="camel", forbid_unknown_fields=True):
    pass


class _PartialArg(_Struct):
    json_path: str
    string_value: str
    will_continue: bool


class _FunctionCall(_Struct):
    partial_args: tuple[_PartialArg]
    will_continue: bool


class _Part(_Struct):
    text: str = ""
    thought: bool = False
    function_call: _FunctionCall | None = None


class _Content(_Struct):
    parts: tuple[_Part]
    role: str = ""


class _Candidate(_Struct):
    content: _Content
    index: int = 0
    safety_ratings: msgspec.Raw = msgspec.Raw()


class _Usage(_Struct, forbid_unknown_fields=False):
    prompt_token_count: int | None = None
    candidates_token_count: int | None = None
    thoughts_token_count: int | None = None
    cached_content_token_count: int | None = None
    tool_use_prompt_token_count: int | None = None


class _Response(_Struct, forbid_unknown_fields=False):
    candidates: tuple[_Candidate]
    usage_metadata: _Usage | None = None
    prompt_feedback: None = None
    error: None = None


_decode_response = msgspec.json.Decoder(_Response).decode
_NO_USAGE = _Usage()
_BLOCKED = (
    *("SAFETY", "RECITATION", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII", "MODEL_ARMOR"),
    *("IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION"),
)
_STOP_REASONS: dict[str, StopReason] = {
    "STOP": "end",
    "MAX_TOKENS": "length",
    "CONTINUATION": "pause",
    **dict.fromkeys(_BLOCKED, "refusal"),
}
# Vertex clients may ask for enums as integers.
_NUMBERED_FINISHES = dict(
    enumerate(
        ("STOP", "MAX_TOKENS", "SAFETY", "RECITATION", "OTHER", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII"), start=1
    )
) | {9: "MALFORMED_FUNCTION_CALL", 10: "MODEL_ARMOR"}
_CANDIDATE_EXTRAS = {
    field.encode_name: field.name for field in msgspec.structs.fields(TurnNotes) if field.encode_name != field.name
}


class GeminiReader(Reader):
    stop_reasons = _STOP_REASONS
    part_notes, turn_notes = PartNotes, TurnNotes
    notes: TurnNotes

    def __init__(self, builder: Builder, options: ReadOptions) -> None:
        super().__init__(builder, options)
        self._choice = options.choice
        # The text and the thought that the next unsigned fragment would join. At most one is set.
        self._text_lane: GrowingDraft | None = None
        self._thought_lane: GrowingDraft | None = None
        self._text: TextDraft | None = None  # Stays open until the next, since grounding comes last.
        self._cited: set[Citation] = set()
        self._call: CallDraft | None = None
        self._arguments = PartialArgs()
        self._usage = _NO_USAGE
        self._earlier_usage = Usage()  # What responses before a continuation used.

    @staticmethod
    def recognises(event: Json) -> bool:
        return "candidates" in event or "promptFeedback" in event or "usageMetadata" in event

    @staticmethod
    def recognises_error(event: Json) -> bool:
        return bool(optional_str(event, "error", "status"))

    def read_delta(self, payload: bytes) -> Delta | None:
        try:
            response = _decode_response(payload)
        except NOT_A_DELTA:
            return None
        (candidate,) = response.candidates
        (part,) = candidate.content.parts
        if candidate.index != self._choice:
            return None
        if part.function_call is not None:
            delta = None if part.text else self._read_argument(part.function_call)
        else:
            draft = self._thought_lane if part.thought else self._text_lane
            delta = draft.grow(part.text) if draft is not None and part.text else None
        if delta is not None and response.usage_metadata is not None and response.usage_metadata != _NO_USAGE:
            self._usage = response.usage_metadata
        return delta

    def _read_argument(self, call: _FunctionCall) -> Delta | None:
        (argument,) = call.partial_args
        continues = call.will_continue and argument.will_continue and argument.json_path == self._arguments.open_path
        if self._call is None or not continues or not argument.string_value:
            return None
        self._arguments.pieces.append(argument.string_value)
        return self._call.grow(jsontext.dump(argument.string_value)[1:-1])

    def read(self, event: Json) -> None:
        self.builder.identify(optional_str(event, "responseId"), optional_str(event, "modelVersion"))
        for candidate in mappings(event, "candidates"):
            if (optional_int(candidate, "index") or 0) == self._choice:
                self._read_candidate(candidate)
        counts = mapping(event, "usageMetadata")
        usage = _Usage(*(optional_int(counts, name) for name in _Usage.__struct_encode_fields__))
        if usage != _NO_USAGE:
            self._usage = usage
        if dig(event, "promptFeedback", "blockReason"):
            self.builder.stop(optional_str(event, "promptFeedback", "blockReason") or "BLOCKED", "refusal")

    def read_eof(self) -> None:
        if self.builder.raw_stop_reason:
            if self._call is not None:
                self.builder.finish(self._call, "cut")
            self.builder.complete()

    def usage(self) -> Usage:
        usage, earlier = self._usage, self._earlier_usage
        return Usage(
            total(usage.prompt_token_count, usage.tool_use_prompt_token_count, earlier.input_tokens),
            total(usage.candidates_token_count, usage.thoughts_token_count, earlier.output_tokens),
            total(usage.cached_content_token_count, earlier.cache_read_tokens),
            None,
            total(usage.thoughts_token_count, earlier.reasoning_tokens),
        )

    def _read_candidate(self, candidate: Json) -> None:
        parts = mappings(mapping(candidate, "content"), "parts")
        if parts and self.builder.raw_stop_reason == "CONTINUATION":
            # The SDK has asked for the rest by itself, so the turn is unfinished again.
            self.builder.stop(None, None)
            self.notes.continuation_token = None
            self._earlier_usage, self._usage = self.usage(), _NO_USAGE
        for part in parts:
            self._read_part(part)
        for key in candidate.keys() & _CANDIDATE_EXTRAS:
            if candidate[key]:
                setattr(self.notes, _CANDIDATE_EXTRAS[key], candidate[key])
        self._cite(candidate)
        number = optional_int(candidate, "finishReason")
        finish = _NUMBERED_FINISHES.get(number, str(number)) if number else optional_str(candidate, "finishReason")
        if finish != "FINISH_REASON_UNSPECIFIED":
            self._stop(finish)
        if finish == "CONTINUATION":
            self._end_run()

    def _read_part(self, part: Json) -> None:
        fields, signature = split_signature(part)
        if "functionCall" in fields:
            self._read_function_call(fields, signature)
        elif string(fields, "text") and "toolCall" not in fields and "executableCode" not in fields:
            self._read_text(fields, signature)
        else:
            for whole, notes in parts_of(fields, signature, self.builder.provider, self.builder.derive_id):
                self._end_run()
                self.builder.finish(open_part(self.builder, whole, notes))

    def _end_run(self) -> None:
        """The next fragment of text or thought will start a new part."""
        if self._thought_lane is not None:
            self.builder.finish(self._thought_lane)
        self._text_lane = self._thought_lane = None

    def _sign(self, signature: str | None, bound_to: str | None = None) -> None:
        self._end_run()
        if signature:
            self.builder.finish(self.builder.open_reasoning(signature=signature, bound_to=bound_to))

    def _read_text(self, part: Json, signature: str | None) -> None:
        is_thought = bool(part.get("thought"))
        rest = extras(part, ("text", "thought"))
        draft = None if signature else self._thought_lane if is_thought else self._text_lane
        if draft is None and is_thought:
            self._end_run()
            draft = self._thought_lane = self.builder.open_reasoning(signature=signature, is_summary=True)
        elif draft is None:
            self._sign(signature)
            if self._text is not None:
                self.builder.finish(self._text)
            draft = self._text_lane = self._text = self.builder.open_text()
        draft.notes.part |= rest
        self.builder.append(draft, part["text"])
        if signature:
            self._end_run()  # A signed part is never merged with another.

    def _read_function_call(self, part: Json, signature: str | None) -> None:
        builder, fields = self.builder, mapping(part, "functionCall")
        if string(fields, "name"):
            if self._call is not None:
                self.builder.finish(self._call, "cut")  # It never got its closing part.
            started, notes = call_of(part, builder.derive_id)
            notes.signed = bool(signature)
            self._sign(signature, started.id)
            self._call = open_call(builder, started.id, started.name, notes=notes)
            self._arguments = PartialArgs()
        elif self._call is not None and signature:
            self._sign(signature, self._call.part.id)
            self._call.notes.signed = True
        call = self._call
        if call is None:
            return
        builder.append(call, arguments_text(fields.get("args")))
        for argument in mappings(fields, "partialArgs"):
            builder.append(call, self._arguments.add(argument))
        if not fields.get("willContinue"):
            self._finish_call(call)

    def _finish_call(self, call: CallDraft) -> None:
        self.builder.rewrite(call, self._arguments.text() or call.text())
        self.builder.finish(call)
        self._call = None

    def _cite(self, candidate: Json) -> None:
        if self._text is None or not self._text.is_open:
            return
        for citation in citations_of(candidate):
            if citation not in self._cited and (citation.url or citation.title):
                self._cited.add(citation)
                self._text.citations.append(citation)
