"""Reads Gemini Interactions events. The first revision's names, such as `content.delta`, are read too."""

from typing import Any

import msgspec

from ...assembly.builder import Builder
from ...assembly.drafts import CallDraft, GrowingDraft
from ...model.events import Delta
from ...model.turns import StopReason, Usage
from ..base.failures import provider_failure
from ..base.fields import Json, dig, mapping, mappings, optional_int, optional_str, total
from ..base.reader import NOT_A_DELTA, Reader, ReadOptions
from .notes import PartNotes, TurnNotes
from .steps import StepReader, kind_of_step, reader_for_step


class _Text(msgspec.Struct, gc=False, forbid_unknown_fields=True, tag="text"):
    text: str


class _Arguments(msgspec.Struct, gc=False, forbid_unknown_fields=True, tag="arguments_delta"):
    text: str = msgspec.field(name="arguments")


class _Summary(msgspec.Struct, gc=False, forbid_unknown_fields=True, tag="thought_summary"):
    content: _Text


class _StepDelta(msgspec.Struct, gc=False):
    event_type: str
    index: int
    delta: _Text | _Arguments | _Summary
    metadata: None = None
    error: None = None


_decode_delta = msgspec.json.Decoder(_StepDelta).decode
_STOP_REASONS: dict[str, StopReason] = {
    "completed": "end",
    "requires_action": "tool_use",
    "requires_continuation": "pause",
    "incomplete": "length",
    "budget_exceeded": "length",
}
_FAILED = ("failed", "cancelled")


class InteractionsReader(Reader):
    stop_reasons = _STOP_REASONS
    part_notes, turn_notes = PartNotes, TurnNotes
    notes: TurnNotes

    def __init__(self, builder: Builder, options: ReadOptions) -> None:
        super().__init__(builder, options)
        self._steps: dict[int | None, StepReader] = {}
        self._latest: StepReader | None = None  # Of this request: an SDK continues a long answer in further ones.
        self._calls: dict[str, CallDraft] = {}
        self._status: str | None = None
        self._step_error: Any = None
        self._usage: Json = {}
        self._earlier_usage = Usage()

    @staticmethod
    def recognises(event: Json) -> bool:
        kind = optional_str(event, "event_type") or ""
        return kind == "error" or kind.startswith(("interaction.", "step.", "content.")) or _is_body(event)

    def read_delta(self, payload: bytes) -> Delta | None:
        try:
            event = _decode_delta(payload)
        except NOT_A_DELTA:
            return None
        step, delta = self._steps.get(event.index), event.delta
        if step is None or step is not self._latest or event.event_type != "step.delta":
            return None
        draft: GrowingDraft | None
        if isinstance(delta, _Summary):
            draft, text = step.summary, delta.content.text
        else:
            draft, text = step.text if isinstance(delta, _Text) else step.call, delta.text
        return draft.grow(text) if draft is not None and text else None

    def read(self, event: Json) -> None:
        index = optional_int(event, "index")
        match event.get("event_type"):
            case "step.delta" | "content.delta":
                self._read_delta(index, mapping(event, "delta"))
                self._take_usage(dig(event, "metadata", "total_usage"))
            case "step.start" | "content.start":
                self._start_step(index, mapping(event, "step") or mapping(event, "content"))
            case "step.stop" | "content.stop":
                self._stop_step(index, optional_int(event, "step_usage", "total_thought_tokens"))
                self._take_usage(event.get("usage"))
            case "interaction.created" | "interaction.start":
                self._start_request(mapping(event, "interaction"))
            case "interaction.status_update":
                self.builder.identify(optional_str(event, "interaction_id"), None)
                self._update(event)
            case "interaction.completed" | "interaction.complete":
                self._end_request(mapping(event, "interaction"))
            case None if _is_body(event):
                self._start_request(event)
                self._end_request(event)

    def flush(self) -> None:
        if self._latest is not None:
            self._latest.announce()

    def read_eof(self) -> None:
        if self._status in _FAILED:
            self._fail({})
        elif self.builder.stop_reason == "pause":
            self._stop_steps(calls="cut")
            self.builder.complete()

    def usage(self) -> Usage:
        usage, earlier = self._usage, self._earlier_usage
        thought = optional_int(usage, "total_thought_tokens")
        return Usage(
            total(
                optional_int(usage, "total_input_tokens"),
                optional_int(usage, "total_tool_use_tokens"),
                earlier.input_tokens,
            ),
            total(optional_int(usage, "total_output_tokens"), thought, earlier.output_tokens),
            total(optional_int(usage, "total_cached_tokens"), earlier.cache_read_tokens),
            None,
            total(thought, earlier.reasoning_tokens),
        )

    # The interaction

    def _start_request(self, interaction: Json) -> None:
        """Each request of a continued answer has its own id and usage, and numbers its steps from 0."""
        self._stop_steps(calls="cut")
        self._latest = None
        self._earlier_usage, self._usage = self.usage(), {}
        self.builder.stop(None, None)
        # The last id is the one that `previous_interaction_id` needs.
        self.builder.id = optional_str(interaction, "id") or self.builder.id
        self.builder.identify(None, optional_str(interaction, "model") or optional_str(interaction, "agent"))
        self._update(interaction)

    def _update(self, fields: Json) -> None:
        self._status = optional_str(fields, "status")
        self._take_usage(fields.get("usage"))
        self.notes.continuation_token = fields.get("continuation_token") or self.notes.continuation_token
        self.notes.environment_id = fields.get("environment_id") or self.notes.environment_id

    def _take_usage(self, usage: Any) -> None:
        if usage and type(usage) is dict:
            self._usage = usage

    def _end_request(self, interaction: Json) -> None:
        self.builder.identify(
            optional_str(interaction, "id"), optional_str(interaction, "model") or optional_str(interaction, "agent")
        )
        if self._latest is None:  # Otherwise the deltas are the record.
            for step in mappings(interaction, "steps") or mappings(interaction, "outputs"):
                self._start_step(None, step)
                self._stop_step(None)
        self.flush()
        self.notes.continuation_token = None
        self._update(interaction)
        if self._status in ("in_progress", "queued"):
            return
        self._stop(self._status)
        if self._status in _FAILED:
            self._fail(interaction)
        elif self._status != "requires_continuation":
            self._stop_steps(calls="open")
            self._end()

    def _fail(self, interaction: Json) -> None:
        errors = interaction.get("errors")
        error = interaction.get("error") or (errors[0] if type(errors) is list and errors else self._step_error)
        self.flush()
        error = error or {"code": self._status, "message": f"the interaction's status is {self._status}"}
        self.builder.fail(provider_failure(error))

    # Steps

    def _start_step(self, index: int | None, fields: Json) -> StepReader:
        self.flush()
        self._stop_step(index)
        self._step_error = fields.get("error") or self._step_error
        step = self._steps[index] = self._latest = reader_for_step(self.builder, fields, self._calls)
        return step

    def _read_delta(self, index: int | None, delta: Json) -> None:
        step, kind = self._steps.get(index), kind_of_step(delta)
        if step is not self._latest:
            self.flush()
        if step is None or not step.takes(kind):
            if not delta:
                return
            step = self._start_step(index, {"type": kind})
        step.read(delta)

    def _stop_step(self, index: int | None, thought_tokens: int | None = None) -> None:
        if (step := self._steps.pop(index, None)) is not None:
            if step.summary is not None and thought_tokens is not None:
                step.summary.update(tokens=thought_tokens)
            step.stop()

    def _stop_steps(self, *, calls: str) -> None:
        """Ends steps that never stopped. A call with no arguments yet is `"cut"`, or left `"open"` for the builder."""
        for step in self._steps.values():
            step.announce()
            if step.call is None or step.has_arguments():
                step.stop()
            elif calls == "cut":
                self.builder.finish(step.call, "cut")
        self._steps.clear()


def _is_body(event: Json) -> bool:
    return event.get("object") == "interaction" or ("status" in event and ("steps" in event or "outputs" in event))
