"""Decides which parts of one turn, or one assistant message, go into the request."""

from msgspec.structs import replace

from ..model.parts import Media, Native, Reasoning, Text, ToolUse
from ..model.turns import Message, Turn
from ..wires.base.planned import AnyMessage, AnyPart, PlannedMessage, PlannedPart
from ..wires.base.starting import SIGNATURE_IN_ID
from .content import fit_call, fit_reasoning, fit_text, keeps_blank, report_foreign_state
from .entries import AnyWriter, entry_for, notes_of


class AssistantPlanner:
    def __init__(self, item: Message | Turn, index: int, writer: AnyWriter, *, keeps_reasoning: bool = False) -> None:
        target = writer.target
        self._writer = writer
        self._item = item
        self._index = index
        turn = item if isinstance(item, Turn) else None
        self._issued = turn if turn and turn.wire == target.wire and turn.provider == target.provider else None
        self._foreign = turn is not None and self._issued is None
        self._finished = turn is None or turn.status == "complete"
        self._void = turn.void_call_ids if turn else ()
        self._other_model = self._issued is not None and not keeps_reasoning and writer.is_other_model(self._issued)
        self._notes = notes_of(item, index, writer)
        # Calls that go as `{}`, and must be answered with an error.
        self.broken: set[AnyPart] = set()
        # What a gateway had packed into each call's id.
        self.id_suffixes: dict[AnyPart, str] = {}

    def plan(self) -> AnyMessage | None:
        writer = self._writer
        entries = self._entries()
        # Only a signature that came on a call, or an unfinished turn, can leave reasoning with nothing to stand on.
        bound = [e for e in entries if isinstance(e.part, Reasoning) and e.part.bound_tool_call_id is not None]
        may_stray = bool(bound) or not self._finished
        if bound:
            _attach_signatures(entries)
        entries = writer.drop_where(entries, self._reason_to_drop)
        if may_stray:
            entries = self._without_strays(entries)
        for entry in entries:
            self._fit(entry)
        if bound:
            entries = [entry for entry in entries if not self._goes_only_in_id(entry)]
        message = PlannedMessage("assistant", entries, self._index, self._notes, self._issued, self._other_model)
        if entries:
            message.entries = writer.filter_replayable(message)
            if may_stray:
                message.entries = self._without_strays(message.entries)
        for entry in message.entries:
            if not isinstance(entry.part, Text) or entry.part.text.strip() or keeps_blank(entry, (), writer):
                return message
        writer.report_message(self._index, "dropped", "nothing in this turn can be sent")
        return None

    def _entries(self) -> list[AnyPart]:
        writer, index, imported = self._writer, self._index, self._notes.imported
        entries = []
        for part_index, part in enumerate(self._item.parts):
            if self._foreign or (isinstance(part, Reasoning) and part.provider != writer.target.provider):
                entries.append(PlannedPart(part, index, part_index, writer.no_part_notes, is_own=False))
            else:
                entries.append(entry_for(part, index, part_index, writer, imported))
        return entries

    def _reason_to_drop(self, entry: AnyPart) -> str | None:
        part = entry.part
        if part.status == "withdrawn":
            return "the provider withdrew this part"
        if isinstance(part, Text):
            is_sent = part.text.strip() or keeps_blank(entry, self._item.parts, self._writer)
            return None if is_sent or self._writer.takes_blank_text(entry) else "blank text"
        if isinstance(part, ToolUse) and not part.server:
            return self._reason_to_drop_call(part, entry)
        if part.status == "cut":
            return f"{_described(part)} that was cut short"
        if isinstance(part, Media):
            return None
        if not entry.is_own or (part.state is None and isinstance(part, ToolUse | Native)):
            return f"{_described(part)} that only its issuer can take back"
        return "reasoning of another model" if self._other_model and isinstance(part, Reasoning) else None

    def _reason_to_drop_call(self, call: ToolUse, entry: AnyPart) -> str | None:
        if call.id in self._void and not entry.notes.answered:
            return "a call that the provider took back or ran itself"
        if not call.name:
            return "a call with no name"
        if call.status == "cut" or call.input is None:
            if not self._finished:
                return "a call that was cut short"
            # The model meant this call, and is best told why nothing came of it.
            self.broken.add(entry)
        return None

    def _without_strays(self, entries: list[AnyPart]) -> list[AnyPart]:
        """Drops a signature whose call is gone, and reasoning that an unfinished turn never acted on."""
        present = set(entries)
        last_act = max((e.part_index or 0 for e in entries if not isinstance(e.part, Reasoning)), default=-1)

        def reason_to_drop(entry: AnyPart) -> str | None:
            if not isinstance(entry.part, Reasoning):
                return None
            if entry.part.bound_tool_call_id is not None:
                return None if entry.attached_to in present else "the call that this signature came with is not sent"
            idle = not self._finished and (entry.part_index or 0) > last_act
            return "reasoning at the end of an unfinished turn" if idle else None

        return self._writer.drop_where(entries, reason_to_drop)

    def _goes_only_in_id(self, entry: AnyPart) -> bool:
        if not isinstance(entry.part, Reasoning) or entry.attached_to is None or not entry.notes.in_id:
            return False
        self.id_suffixes[entry.attached_to] = f"{SIGNATURE_IN_ID}{entry.part.signature}"
        return not entry.notes.also_outside_id()

    def _fit(self, entry: AnyPart) -> None:
        part, writer = entry.part, self._writer
        if not entry.is_own:
            report_foreign_state(entry, writer)
        if isinstance(part, Text):
            entry.part = fit_text(part, entry, writer)
        elif isinstance(part, Reasoning):
            entry.part = fit_reasoning(part, entry, writer)
        elif isinstance(part, ToolUse):
            if entry in self.broken:
                writer.report(entry, "changed", "the arguments were cut or are not JSON, so they are sent as {}")
                part = replace(part, input=None)
            entry.part = fit_call(part, entry, writer)


def _described(part: object) -> str:
    return "a server tool's call" if isinstance(part, ToolUse) else f"a {type(part).__name__.lower()} part"


def _attach_signatures(entries: list[AnyPart]) -> None:
    """Points each bound signature at its call: the next with that id, or failing that the one before."""
    for order in (reversed(entries), entries):
        nearest: dict[str | None, AnyPart] = {}
        for entry in order:
            if isinstance(entry.part, ToolUse):
                nearest[entry.part.id] = entry
            elif isinstance(entry.part, Reasoning) and entry.attached_to is None:
                entry.attached_to = nearest.get(entry.part.bound_tool_call_id)
