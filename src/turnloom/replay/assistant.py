"""Decides which parts of one turn, or one assistant message, go into the request."""

from msgspec.structs import replace

from ..assembly.builder import THOUGHT_IN_ID
from ..assembly.notes import unpack
from ..model.parts import Media, Native, Reasoning, Text, ToolUse
from ..model.turns import Message, Turn
from ..wires.base.writer import PlannedMessage, PlannedPart, Writer
from .content import fit_call, fit_reasoning, mended
from .models import same_model


class AssistantStep:
    def __init__(self, item: Message | Turn, index: int, writer: Writer) -> None:
        target = writer.target
        self._writer = writer
        self._item = item
        self._index = index
        turn = item if isinstance(item, Turn) else None
        self._issued = turn if turn and (turn.wire, turn.provider) == (target.wire, target.provider) else None
        self._foreign = turn is not None and self._issued is None
        self._finished = turn is None or turn.status == "complete"
        self._void = set(turn.void_call_ids if turn else ())
        self._other_model = bool(turn and turn.model and target.model and not same_model(turn.model, target.model))
        # Calls that go as `{}`, and must be answered with an error.
        self.broken: set[PlannedPart] = set()
        # What a gateway had packed into each call's id.
        self.id_suffixes: dict[PlannedPart, str] = {}

    def plan(self) -> PlannedMessage | None:
        writer, target = self._writer, self._writer.target
        entries = self._entries()
        _bind_signatures(entries)
        entries = self._without_strays(writer.keep(entries, self._objection))
        for entry in entries:
            self._fit(entry)
        entries = [entry for entry in entries if not self._goes_only_in_id(entry)]
        notes = unpack(self._issued.state, target.wire, target.provider) if self._issued else None
        step = PlannedMessage("assistant", entries, self._index, self._issued, notes or {}, self._other_model)
        if entries:
            step.entries = self._without_strays(writer.filter_replayable(step))
        if any(not isinstance(entry.part, Text) or entry.part.text.strip() for entry in step.entries):
            return step
        writer.report_message(self._index, "dropped", "nothing in this turn can be sent")
        return None

    def _entries(self) -> list[PlannedPart]:
        target, entries = self._writer.target, []
        for part_index, part in enumerate(self._item.parts):
            notes = None if self._foreign else unpack(part.state, target.wire, target.provider)
            if isinstance(part, Reasoning) and part.provider != target.provider:
                notes = None
            entries.append(PlannedPart(part, self._index, part_index, notes or {}, is_own=notes is not None))
        return entries

    def _objection(self, entry: PlannedPart) -> str | None:
        part = entry.part
        if part.status == "withdrawn":
            return "the provider withdrew this part"
        if isinstance(part, Text):
            return None if part.text.strip() or self._writer.takes_empty_text(entry) else "blank text"
        if isinstance(part, ToolUse) and not part.server:
            return self._objection_to_call(part, entry)
        what = "a server tool's call" if isinstance(part, ToolUse) else f"a {part.kind} part"
        if part.status == "cut":
            return f"{what} that was cut short"
        if isinstance(part, Media):
            return None
        if not entry.is_own or (isinstance(part, ToolUse | Native) and not entry.notes):
            return f"{what} that only its issuer can take back"
        return "reasoning of another model" if isinstance(part, Reasoning) and self._other_model else None

    def _objection_to_call(self, call: ToolUse, entry: PlannedPart) -> str | None:
        if call.id in self._void and not entry.is_answered:
            return "a call that the provider took back or ran itself"
        if not call.name:
            return "a call with no name"
        if call.status == "cut" or call.input is None:
            if not self._finished:
                return "a call that was cut short"
            # The model meant this call, and is best told why nothing came of it.
            self.broken.add(entry)
        return None

    def _without_strays(self, entries: list[PlannedPart]) -> list[PlannedPart]:
        """Drops a signature whose call is gone, and reasoning that an unfinished turn never acted on."""
        present = set(entries)
        last_act = max((e.part_index or 0 for e in entries if not isinstance(e.part, Reasoning)), default=-1)

        def objection(entry: PlannedPart) -> str | None:
            if not isinstance(entry.part, Reasoning):
                return None
            if entry.part.bound_tool_call_id is not None:
                return None if entry.call in present else "the call that this signature came with is not sent"
            idle = not self._finished and (entry.part_index or 0) > last_act
            return "reasoning at the end of an unfinished turn" if idle else None

        return self._writer.keep(entries, objection)

    def _goes_only_in_id(self, entry: PlannedPart) -> bool:
        if not isinstance(entry.part, Reasoning) or entry.call is None or not entry.notes.get("in_id"):
            return False
        self.id_suffixes[entry.call] = f"{THOUGHT_IN_ID}{entry.part.signature}"
        return not entry.notes.get("fields")

    def _fit(self, entry: PlannedPart) -> None:
        part, writer = entry.part, self._writer
        if not entry.is_own and (part.state is not None or (isinstance(part, Text) and part.citations)):
            writer.report(entry, "dropped", "the part is sent without what only its issuer can read, such as citations")
        if isinstance(part, Text):
            entry.part = replace(part, text=mended(part.text, entry, writer))
        elif isinstance(part, Reasoning):
            entry.part = fit_reasoning(part, entry, writer)
        elif isinstance(part, ToolUse):
            if entry in self.broken:
                writer.report(entry, "changed", "the arguments were cut or are not JSON, so they are sent as {}")
                part = replace(part, input=None)
            entry.part = fit_call(part, entry, writer)


def _bind_signatures(entries: list[PlannedPart]) -> None:
    """Points each bound signature at its call: the next with that id, or failing that the one before."""
    for order in (reversed(entries), entries):
        nearest: dict[str | None, PlannedPart] = {}
        for entry in order:
            if isinstance(entry.part, ToolUse):
                nearest[entry.part.id] = entry
            elif isinstance(entry.part, Reasoning) and entry.call is None:
                entry.call = nearest.get(entry.part.bound_tool_call_id)
