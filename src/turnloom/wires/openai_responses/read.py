"""Reads OpenAI Responses events. Items are keyed on `output_index`, because their ids can change between events."""

from collections import defaultdict, deque
from collections.abc import Callable
from typing import ClassVar

import msgspec

from ...assembly.builder import Builder
from ...assembly.drafts import CallDraft, GrowingDraft, MediaDraft, ReasoningDraft, TextDraft
from ...model.errors import BadInput, Failure
from ...model.events import Delta
from ...model.parts import Media
from ...model.turns import StopReason, Usage
from ..base.failures import provider_failure
from ..base.fields import Json, blob, mapping, mappings, optional_int, optional_str, string
from ..base.reader import NOT_A_DELTA, Reader, ReadOptions
from .calls import ANSWERS
from .items import Item, MessageItem, open_item
from .notes import PartNotes, TurnNotes


class _Delta(msgspec.Struct, gc=False, kw_only=True):
    output_index: int
    delta: str
    sequence_number: int | None = None
    error: None = None
    channel: ClassVar[str]


class _Text(_Delta, tag="response.output_text.delta"):
    position: int = msgspec.field(default=0, name="content_index")
    channel = "output_text"


class _Summary(_Delta, tag="response.reasoning_summary_text.delta"):
    position: int = msgspec.field(default=0, name="summary_index")
    channel = "reasoning_summary_text"


class _Reasoning(_Delta, tag="response.reasoning_text.delta"):
    position: int = msgspec.field(default=0, name="content_index")
    channel = "reasoning_text"


class _Arguments(_Delta, tag="response.function_call_arguments.delta"):
    position: ClassVar[int] = 0
    channel = "function_call_arguments"


class _FreeText(_Delta, tag="response.custom_tool_call_input.delta"):
    position: ClassVar[int] = 0
    channel = "custom_tool_call_input"


_AnyDelta = _Text | _Summary | _Reasoning | _Arguments | _FreeText
_decode_delta: Callable[[bytes], _AnyDelta] = msgspec.json.Decoder(_AnyDelta).decode
_STOP_REASONS: dict[str, StopReason] = {
    "completed": "end",
    "max_output_tokens": "length",
    "max_tokens": "length",
    "max_messages": "length",
    "reasoning_deadline_exceeded": "length",
    "content_filter": "refusal",
}
_ENDINGS = ("completed", "incomplete", "failed", "cancelled")
# The channels that carry content: the item type of each, and the field of its `done` event that has the full text.
_CHANNELS = {
    "output_text": ("message", "text"),
    "refusal": ("message", "refusal"),
    "reasoning_summary_text": ("reasoning", "text"),
    "reasoning_text": ("reasoning", "text"),
    "function_call_arguments": ("function_call", "arguments"),
    "custom_tool_call_input": ("custom_tool_call", "input"),
    "mcp_call_arguments": ("mcp_call", "arguments"),
    "code_interpreter_call_code": ("code_interpreter_call", "code"),
    "apply_patch_call_operation_diff": ("apply_patch_call", "diff"),
    "shell_call_command": ("shell_call", "command"),
}


class ResponsesReader(Reader):
    stop_reasons = _STOP_REASONS
    part_notes, turn_notes = PartNotes, TurnNotes

    def __init__(self, builder: Builder, options: ReadOptions) -> None:
        super().__init__(builder, options)
        self._items: list[Item] = []
        self._by_key: dict[int | str, Item] = {}
        # Per output index: the channel and position of the last delta, and the draft that took it.
        self._lanes: dict[int | None, tuple[str, int, GrowingDraft]] = {}
        self._last_reasoning: ReasoningDraft | None = None
        self._audio: MediaDraft | None = None
        self._transcript: TextDraft | None = None
        self._usage: Json = {}

    @staticmethod
    def recognises(event: Json) -> bool:
        return (optional_str(event, "type") or "").startswith("response.") or event.get("object") == "response"

    @staticmethod
    def recognises_error(event: Json) -> bool:
        return event.get("type") == "error" and not optional_str(event, "error", "status")

    def read_delta(self, payload: bytes) -> Delta | None:
        try:
            event = _decode_delta(payload)
            channel, position, draft = self._lanes[event.output_index]
        except (*NOT_A_DELTA, KeyError):
            return None
        if channel != event.channel or position != event.position or not event.delta:
            return None
        if self.resumed and self._is_repeat(event.sequence_number):
            return None
        self.position = event.sequence_number or self.position
        return draft.grow(event.delta)

    def read(self, event: Json) -> None:
        sequence_number = optional_int(event, "sequence_number")
        if self.resumed and self._is_repeat(sequence_number):
            return
        if event.get("object") == "response" and "type" not in event:
            self._read_response(event, optional_str(event, "status") or "completed")
            return
        channel, _, step = (optional_str(event, "type") or "").removeprefix("response.").rpartition(".")
        channel = "reasoning_text" if channel == "reasoning" else channel
        if channel in _CHANNELS:
            self._read_channel(channel, step, event)
        elif channel == "output_item":
            self._read_item(step, event)
        elif channel in ("content_part", "output_text.annotation"):
            self._read_content(event)
        elif channel in ("audio", "audio.transcript") and step == "delta":
            self._read_audio(channel, string(event, "delta"))
        elif not channel and "response" in event:
            response = mapping(event, "response")
            # Realtime-style servers end with response.done.
            self._read_response(response, optional_str(response, "status") or "completed" if step == "done" else step)
        if sequence_number is not None:
            self.position = sequence_number

    def usage(self) -> Usage:
        return Usage(
            optional_int(self._usage, "input_tokens"),
            optional_int(self._usage, "output_tokens"),
            optional_int(self._usage, "input_tokens_details", "cached_tokens"),
            optional_int(self._usage, "input_tokens_details", "cache_write_tokens"),
            optional_int(self._usage, "output_tokens_details", "reasoning_tokens"),
        )

    def _is_repeat(self, sequence_number: int | None) -> bool:
        return sequence_number is not None and self.position is not None and sequence_number <= self.position

    # Items

    def _find(self, event: Json, item_id: str | None) -> Item | None:
        index = optional_int(event, "output_index")
        return self._by_key.get(index if index is not None else item_id or "")

    def _open(self, event: Json, fields: Json) -> Item:
        if self._items and isinstance(last := self._items[-1], MessageItem):
            last.hold_place()
        after = self._last_reasoning.part.item_id if self._last_reasoning else None
        item = open_item(self.builder, fields, after)
        if item.type == "reasoning" and isinstance(item.draft, ReasoningDraft):
            self._last_reasoning = item.draft
        self._items.append(item)
        self._by_key[""] = item
        for key in (optional_int(event, "output_index"), *item.ids):
            if key is not None:
                self._by_key[key] = item
        return item

    def _read_item(self, step: str, event: Json) -> None:
        fields = mapping(event, "item")
        self._lanes.clear()
        item = self._find(event, optional_str(fields, "id") or optional_str(fields, "call_id"))
        if item is not None and item.type != fields.get("type", item.type):
            item = self._by_key.get(optional_str(fields, "id") or "no id")
        repeated = item is not None and (optional_str(fields, "call_id") or optional_str(fields, "id")) in item.ids
        if step == "added" and not repeated:
            self._open(event, fields)
        elif step == "done":
            if item is None or not (item.is_open or repeated):
                item = self._open(event, fields)
            if item.is_open:
                item.finish(fields, "done")

    def _item_for(self, event: Json, kind: str) -> Item:
        item = self._find(event, optional_str(event, "item_id"))
        if item is None or item.type != kind:
            item = self._by_key.get(optional_str(event, "item_id") or "") or self._by_key.get("")
        if item is not None and item.type == kind:
            return item
        if kind not in ("message", "reasoning"):
            raise BadInput(f"arguments arrived for a {kind} that never started")
        return self._open(event, {"type": kind, "id": optional_str(event, "item_id")})

    def _read_channel(self, channel: str, step: str, event: Json) -> None:
        kind, full_text = _CHANNELS[channel]
        if step not in ("delta", "done"):
            return
        item = self._item_for(event, kind)
        if not item.is_open:
            return  # Its final copy has said it all.
        key = {"reasoning_summary_text": "summary_index", "shell_call_command": "command_index"}.get(channel)
        position = optional_int(event, key or "content_index") or 0
        index = optional_int(event, "output_index")
        self._lanes.pop(index, None)
        if step == "done":
            item.settle(channel, position, optional_str(event, full_text) or "")
        elif draft := item.append(channel, position, string(event, "delta")):
            self._lanes[index] = (channel, position, draft)

    def _read_content(self, event: Json) -> None:
        item = self._find(event, optional_str(event, "item_id"))
        if not isinstance(item, MessageItem) or not item.is_open:
            return
        position, kind = optional_int(event, "content_index") or 0, optional_str(event, "part", "type")
        if annotation := mapping(event, "annotation"):
            item.annotate(position, [annotation])
        elif kind in ("output_text", "refusal"):
            item.text_at(position, refusal=kind == "refusal")
            if event["type"].endswith(".done"):
                item.settle(
                    kind, position, optional_str(event, "part", "text") or optional_str(event, "part", "refusal") or ""
                )

    def _read_audio(self, channel: str, delta: str) -> None:
        if channel == "audio":
            self._audio = self._audio or self.builder.open_media(Media("audio/pcm", b""))
            self._audio.chunks.append(blob(delta) or b"")
        else:
            self._transcript = self._transcript or self.builder.open_text()
            self.builder.append(self._transcript, delta)

    # The response

    def _read_response(self, response: Json, status: str) -> None:
        self.builder.identify(optional_str(response, "id"), optional_str(response, "model"))
        self.resumed = self.resumed or response.get("background") is True
        if status not in _ENDINGS:
            return
        self._lanes.clear()
        self._usage = mapping(response, "usage")
        if status == "failed":
            self.builder.stop(status, None)
            self.builder.fail(provider_failure(response.get("error")))
        elif status == "cancelled":
            self.builder.stop(status, None)
            self.builder.fail(Failure("provider", "the response was cancelled", code=status))
        else:
            if status == "completed" and optional_str(response, "status") == "incomplete":
                status = "incomplete"
            self._reconcile(mappings(response, "output"), finished=status == "completed")
            self._stop(optional_str(response, "incomplete_details", "reason") or status)
            self._void_answered_calls()
            self._end()

    def _reconcile(self, output: list[Json], *, finished: bool) -> None:
        """The final output closes items that are still open and adds what never streamed. It overrides nothing."""
        by_id = {(item.type, id): item for item in self._items for id in item.ids}
        named = [
            by_id.get((string(fields, "type"), optional_str(fields, "id")))
            or by_id.get((string(fields, "type"), optional_str(fields, "call_id")))
            for fields in output
        ]
        # Where the ids have changed, the rest pair up by type and order.
        unnamed: defaultdict[str, deque[Item]] = defaultdict(deque)
        claimed = set(named)
        for item in self._items:
            if item not in claimed:
                unnamed[item.type].append(item)
        for fields, match in zip(output, named, strict=True):
            spare = unnamed[string(fields, "type")]
            item = match or (spare.popleft() if spare else self._open({}, fields))
            if item.is_open:
                item.finish(fields, "done")
            elif item.type == "function_call" and optional_str(fields, "id"):
                item.draft.notes.item.setdefault("id", fields["id"])
            elif item.type == "reasoning" and isinstance(draft := item.draft, ReasoningDraft):
                draft.update(encrypted=draft.part.encrypted or optional_str(fields, "encrypted_content"))
        for item in self._items:
            if item.is_open:
                item.finish(None, "done" if finished or item.type == "message" else "cut")

    def _void_answered_calls(self) -> None:
        """A call whose answer is in the output too was run by the server."""
        answered = {id for item in self._items if item.type in ANSWERS for id in item.ids}
        for draft in self.builder.drafts:
            if isinstance(draft, CallDraft) and draft.part.id in answered:
                draft.notes.answered = True
                self.builder.void(draft)
