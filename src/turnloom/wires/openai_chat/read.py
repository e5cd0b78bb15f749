"""Reads Chat Completions chunks, in every dialect, with no knowledge of the provider."""

from typing import Any

import msgspec

from ...assembly.builder import Builder
from ...assembly.drafts import Draft, GrowingDraft, MediaDraft
from ...assembly.notes import merge
from ...model.errors import Failure
from ...model.events import Delta
from ...model.parts import Citation, Media, Reasoning, Redacted
from ...model.turns import StopReason, Usage
from ..base.citations import annotation_citation
from ..base.failures import provider_failure
from ..base.fields import Json, blob, dig, extras, first, mapping, mappings, optional_int, optional_str, string
from ..base.media import inline_media
from ..base.reader import NOT_A_DELTA, Reader, ReadOptions
from .blocks import PLAIN_REASONING_FIELDS
from .calls import Calls
from .content import ContentTracker
from .notes import PartNotes, TurnNotes


class _Function(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    arguments: str
    name: None = None


class _Call(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    index: int
    function: _Function
    id: None = None
    type: str | None = None


class _Delta(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    content: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    tool_calls: tuple[_Call] | None = None
    role: str | None = None
    refusal: None = None
    function_call: None = None
    channel: str | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta
    index: int = 0
    finish_reason: None = None
    error: None = None


class _Chunk(msgspec.Struct, gc=False):
    """Decodes only if every field that `read` would act on, other than one delta, is absent."""

    choices: tuple[_Choice]
    usage: None = None
    error: None = None
    x_groq: None = None
    citations: None = None
    search_results: None = None


_decode_chunk = msgspec.json.Decoder(_Chunk).decode
_STOP_REASONS: dict[str, StopReason] = {
    "stop": "end",
    "eos": "end",
    "end_turn": "end",
    "stop_sequence": "end",
    "tool_calls": "tool_use",
    "function_call": "tool_use",
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "refusal",
    "sensitive": "refusal",
}
_FAILED_FINISHES = ("error", "network_error", "insufficient_system_resource")
_READ_FIELDS = (
    *PLAIN_REASONING_FIELDS,
    *("content", "refusal", "reasoning_details", "thinking_blocks", "reasoning_opaque", "extra_content"),
    *("tool_calls", "function_call", "executed_tools", "audio", "images", "annotations"),
)
# These describe the chunk or the response. Sent back, they are refused or wasted.
_OUTPUT_ONLY_FIELDS = (
    *("role", "index", "channel", "token_id", "token_ids", "logprobs", "reasoning_encrypted", "padding", "parsed"),
    *("provider_metadata", "provider_specific_fields", "graph_data", "llm_data", "web_search_data", "context"),
)
_KNOWN_FIELDS = frozenset(_READ_FIELDS + _OUTPUT_ONLY_FIELDS)
_PROSE_FIELDS = frozenset(("role", "content", "refusal", "reasoning_details", *PLAIN_REASONING_FIELDS))


class ChatReader(Reader):
    stop_reasons = _STOP_REASONS
    part_notes, turn_notes = PartNotes, TurnNotes
    reads_past_end = True

    def __init__(self, builder: Builder, options: ReadOptions) -> None:
        super().__init__(builder, options)
        self._choice = options.choice
        self._content = ContentTracker(builder, options.think_tags)
        self._calls = Calls(builder, self._content)
        self._content_lane: GrowingDraft | None = None
        self._reasoning_content_lane: GrowingDraft | None = None
        self._reasoning_lane: GrowingDraft | None = None
        self._audio: MediaDraft | None = None
        self._audio_id: Json = {}
        self._completion: Draft | None = None
        self._has_choice = False
        self._usage: Json = {}

    @staticmethod
    def recognises(event: Json) -> bool:
        return "choices" in event or (optional_str(event, "object") or "").startswith("chat.completion")

    @staticmethod
    def recognises_error(event: Json) -> bool:
        # Most servers speak this wire, so it takes every error but Google's, which names a status.
        return not optional_str(event, "error", "status")

    def read_delta(self, payload: bytes) -> Delta | None:
        try:
            (choice,) = _decode_chunk(payload).choices
        except NOT_A_DELTA:
            return None
        delta = choice.delta
        content, reasoning_content, reasoning = delta.content, delta.reasoning_content, delta.reasoning
        draft: GrowingDraft | None
        if delta.tool_calls:
            (call,) = delta.tool_calls
            draft, text = self._calls.by_index.get(call.index), call.function.arguments
            alone = not (content or reasoning_content or reasoning or self.ended)
        elif content:
            draft, text, alone = self._content_lane, content, not (reasoning_content or reasoning)
        elif reasoning_content:
            draft, text, alone = self._reasoning_content_lane, reasoning_content, not reasoning
        else:
            draft, text, alone = self._reasoning_lane, reasoning or "", True
        if draft is not None and alone and text and choice.index == self._choice:
            return draft.grow(text)
        return None

    def read(self, event: Json) -> None:
        self.builder.identify(optional_str(event, "id"), optional_str(event, "model"))
        usage = event.get("usage") or dig(event, "x_groq", "usage")
        if type(usage) is dict:
            self._usage = usage
        self._read_sources(event)
        for choice in mappings(event, "choices"):
            if (optional_int(choice, "index") or 0) == self._choice:
                self._read_choice(choice, failing=bool(event.get("error")))
        if error := dig(event, "x_groq", "error"):
            self.builder.fail(provider_failure(error))
        elif self.ended and not event.get("error"):
            self._complete()
        self._find_lanes()

    def read_done(self) -> None:
        if self._has_choice or (self._choice == 0 and self.builder.id):
            self._complete()
            self.ended = True
            self._find_lanes()

    def flush(self) -> None:
        self._content.flush()

    def read_eof(self) -> None:
        if self.builder.raw_stop_reason:
            self._complete()

    def usage(self) -> Usage:
        usage = self._usage
        prompt, completion = optional_int(usage, "prompt_tokens"), optional_int(usage, "completion_tokens")
        reasoning = first(
            optional_int(usage, "completion_tokens_details", "reasoning_tokens"),
            optional_int(usage, "reasoning_tokens"),
        )
        if (
            completion is not None
            and reasoning
            and optional_int(usage, "total_tokens") == (prompt or 0) + completion + reasoning
        ):
            completion += reasoning  # xAI leaves reasoning out of the completion, as its total shows.
        details = usage.get("prompt_tokens_details")
        read = (
            optional_int(usage, key) for key in ("prompt_cache_hit_tokens", "cached_tokens", "cache_read_input_tokens")
        )
        written = (
            optional_int(details, "cache_creation_input_tokens"),
            optional_int(usage, "cache_creation_input_tokens"),
        )
        return Usage(
            prompt,
            completion,
            first(optional_int(details, "cached_tokens"), *read, optional_int(usage, "num_cached_tokens")),
            first(optional_int(details, "cache_write_tokens"), *written),
            reasoning,
        )

    def _complete(self) -> None:
        self.flush()
        if self.builder.stop_reason != "length":
            self._calls.repair_duplicated_arguments()
        self.builder.complete()

    def _find_lanes(self) -> None:
        self._content_lane = self._content.lane("content")
        self._reasoning_content_lane = self._content.lane("reasoning_content")
        self._reasoning_lane = self._content.lane("reasoning")

    def _read_choice(self, choice: Json, *, failing: bool) -> None:
        self._has_choice = True
        if choice.get("delta") is not None:
            self._read_delta(mapping(choice, "delta"), whole=False)
        elif not self.builder.drafts and choice.get("message") is not None:
            self._read_delta(mapping(choice, "message"), whole=True)
            self.builder.stop("stop", "end")
        elif text := optional_str(choice, "text"):
            # The older Completions API has no messages, so its text is no Chat content. It is kept all the same.
            self._completion = self._completion or self.builder.open_native("text_completion", PartNotes())
            merge(self._completion.notes.entry, {"text": text})
        if type(choice.get("usage")) is dict:
            self._usage = choice["usage"]
        finish = optional_str(choice, "finish_reason")
        self._stop(finish)
        if not failing and (choice.get("error") or finish in _FAILED_FINISHES):
            self.flush()
            unexplained = Failure("provider", f'the provider finished with "{finish}"', finish, retryable=True)
            self.builder.fail(provider_failure(choice["error"]) if choice.get("error") else unexplained)

    def _read_delta(self, delta: Json, *, whole: bool) -> None:
        content = self._content
        content.reasoning(delta)
        if opaque := optional_str(delta, "reasoning_opaque"):
            hidden = Reasoning(self.builder.provider, encrypted=opaque, text=Redacted())
            content.add_whole(hidden, PartNotes(field="reasoning_opaque"))
        if type(delta.get("content")) is list:
            self._read_content_list(mappings(delta, "content"))
        else:
            content.content(string(delta, "content"))
        content.text(string(delta, "refusal"), refusal=True)
        if delta.keys() <= _PROSE_FIELDS:
            return
        for annotation in mappings(delta, "annotations"):
            content.cite(annotation_citation(annotation))
        self._read_audio(mapping(delta, "audio"))
        for image in mappings(delta, "images"):
            self._read_image("images", image)
        for tool in mappings(delta, "executed_tools"):
            self._calls.read_executed(tool)
        for position, fragment in enumerate(mappings(delta, "tool_calls")):
            self._calls.read(fragment | {"index": position} if whole else fragment)
        if function := mapping(delta, "function_call"):
            self._calls.read({"function": function}, legacy=True)
        if signature := optional_str(delta, "extra_content", "google", "thought_signature"):
            content.move_on()
            self.builder.finish(
                self.builder.open_reasoning(signature=signature, notes=PartNotes(field="extra_content"))
            )
        if unknown := {key: value for key, value in extras(delta, _KNOWN_FIELDS).items() if value}:
            merge(self.notes.message, unknown)

    def _read_content_list(self, chunks: list[Json]) -> None:
        for chunk in chunks:
            match chunk.get("type"):
                case "text":
                    self._content.content(string(chunk, "text"))
                case "thinking":
                    self._content.thinking_chunk(chunk)
                case "image_url":
                    self._read_image("content", chunk)
                case _:
                    self._content.native("content", chunk)

    def _read_image(self, field: str, image: Json) -> None:
        url = optional_str(image, "image_url", "url") or optional_str(image, "image_url") or ""
        media = inline_media(url) or (Media("image/*", url=url) if url.startswith("http") else None)
        if media is None:
            self._content.native(field, image)
            return
        self._content.move_on()
        self.builder.finish(self.builder.open_media(media, PartNotes(field=field)))

    def _read_audio(self, audio: Json) -> None:
        if id := optional_str(audio, "id"):
            self._audio_id["id"] = id
        if transcript := string(audio, "transcript"):
            self._content.transcript(transcript, self._audio_id)
        if data := blob(string(audio, "data")):
            if self._audio is None or not self._audio.is_open:
                self._audio = self.builder.open_media(Media("audio/pcm", b""), PartNotes(audio=self._audio_id))
            self._audio.chunks.append(data)

    def _read_sources(self, event: Json) -> None:
        """Perplexity lists its sources beside the choices."""
        sources: Any = event.get("search_results") or event.get("citations")
        for source in sources if type(sources) is list else ():
            self._content.cite(Citation(source) if type(source) is str else annotation_citation(source))
