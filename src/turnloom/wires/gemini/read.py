"""Reads Gemini's GenerateContentResponse objects.

A signature becomes a `Reasoning` just before the part that brought it, except on a thought, which holds its own.
Notes on a part: `part`, the wire part's fields that ours does not hold (all of it for a `Native`). On a call: `key`, if
it is a server's, the wire part's kind; `call`, its other fields; and `signed` if a signature came with it. On a
signature: `alone`, if no other part of ours came with it. On the turn: the candidate's extras, which never go back.
"""

import msgspec

from ...assembly.builder import Builder
from ...assembly.drafts import CallDraft, GrowingDraft, TextDraft
from ...model import jsontext
from ...model.events import Delta
from ...model.parts import Citation, Media
from ...model.turns import StopReason, Usage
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
from .grounding import citations_of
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
_CANDIDATE_EXTRAS = (
    "groundingMetadata",
    "citationMetadata",
    "urlContextMetadata",
    "finishMessage",
    "continuationToken",
)


class GeminiReader(Reader):
    stop_reasons = _STOP_REASONS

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
            self.builder.notes.pop("continuationToken", None)
            self._earlier_usage, self._usage = self.usage(), _NO_USAGE
        for part in parts:
            self._read_part(part)
        self.builder.notes |= {key: candidate[key] for key in _CANDIDATE_EXTRAS if candidate.get(key)}
        self._cite(candidate)
        number = optional_int(candidate, "finishReason")
        finish = _NUMBERED_FINISHES.get(number, str(number)) if number else optional_str(candidate, "finishReason")
        if finish != "FINISH_REASON_UNSPECIFIED":
            self._stop(finish)
        if finish == "CONTINUATION":
            self._end_run()

    def _read_part(self, part: Json) -> None:
        signature = string(part, "thoughtSignature") or None
        rest = extras(part, ("thoughtSignature",))
        if rest.get("thought") is False:
            del rest["thought"]
        if "functionCall" in rest:
            self._read_function_call(mapping(rest, "functionCall"), signature, extras(rest, ("functionCall",)))
        elif "toolCall" in rest or "executableCode" in rest:
            self._read_server_call("toolCall" if "toolCall" in rest else "executableCode", rest, signature)
        elif string(rest, "text"):
            self._read_text(rest, signature)
        elif rest.keys() - {"text", "thought"}:
            self._read_other(rest, signature)
        elif signature:
            self._sign(signature, notes={"alone": True, "part": rest})

    def _end_run(self) -> None:
        """The next fragment of text or thought will start a new part."""
        if self._thought_lane is not None:
            self.builder.finish(self._thought_lane)
        self._text_lane = self._thought_lane = None

    def _sign(self, signature: str | None, bound_to: str | None = None, notes: Json | None = None) -> None:
        self._end_run()
        if signature:
            self.builder.finish(self.builder.open_reasoning(signature=signature, bound_to=bound_to, notes=notes))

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
        if rest:
            draft.notes.setdefault("part", {}).update(rest)
        self.builder.append(draft, part["text"])
        if signature:
            self._end_run()  # A signed part is never merged with another.

    def _read_function_call(self, fields: Json, signature: str | None, rest: Json) -> None:
        builder = self.builder
        if name := string(fields, "name"):
            if self._call is not None:
                self.builder.finish(self._call, "cut")  # It never got its closing part.
            id = string(fields, "id") or builder.derive_id(name)
            self._sign(signature, id)
            others = extras(fields, ("id", "name", "args", "partialArgs", "willContinue"))
            self._call = builder.open_call(id, name, notes={"part": rest, "call": others, "signed": bool(signature)})
            self._arguments = PartialArgs()
        elif self._call is not None and signature:
            self._sign(signature, self._call.part.id)
            self._call.notes["signed"] = True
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

    def _read_server_call(self, key: str, part: Json, signature: str | None) -> None:
        fields = mapping(part, key)
        if key == "toolCall":
            name, value = optional_str(fields, "toolType") or key, fields.get("args")
            others = extras(fields, ("id", "args") if value else ("id",))
        else:
            name, value = key, {field: fields[field] for field in ("language", "code") if field in fields}
            others = extras(fields, ("id", "language", "code"))
        id = string(fields, "id") or self.builder.derive_id(name)
        self._sign(signature, id)
        call = self.builder.open_call(
            id, name, server=True, notes={"key": key, "call": others, "part": extras(part, (key,))}
        )
        self.builder.append(call, arguments_text(value))
        self.builder.finish(call)

    def _read_other(self, part: Json, signature: str | None) -> None:
        self._sign(signature)
        key = "inlineData" if "inlineData" in part else "fileData"
        media_type = optional_str(part, key, "mimeType") or "application/octet-stream"
        data, url = blob(optional_str(part, key, "data") or "") or None, optional_str(part, key, "fileUri")
        if bool(data) != bool(url):
            notes = {"part": extras(part, (key,)), "media": extras(part[key], ("mimeType", "data", "fileUri"))}
            self.builder.finish(self.builder.open_media(Media(media_type, data, url), notes))
        else:
            kind = next(key for key in part if key not in ("text", "thought"))
            self.builder.finish(self.builder.open_native(kind, {"part": part}))

    def _cite(self, candidate: Json) -> None:
        if self._text is None or not self._text.is_open:
            return
        for citation in citations_of(candidate):
            if citation not in self._cited and (citation.url or citation.title):
                self._cited.add(citation)
                self._text.citations.append(citation)
