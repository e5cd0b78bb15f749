"""The shape of the conversation: which turns are sent, and that each call is answered once, directly after its turn.

No decision about a turn looks past the next turn, so earlier turns stay the same as the history grows.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..model.parts import Media, Native, Reasoning, Text, ToolResult, ToolUse
from ..model.turns import Message, Turn
from ..wires.base.writer import PlannedMessage, PlannedPart, Writer
from .assistant import AssistantStep
from .call_ids import CallIds
from .content import fit_input, fit_result

_UNKNOWN_OUTCOME = "No result was recorded for this call. It may or may not have run."
_NOT_RUN = "This call was not run: its arguments were cut off or were not valid JSON."


class Plan:
    def __init__(self, history: Sequence[Message | Turn], writer: Writer) -> None:
        self.system: list[PlannedPart] = []
        self.steps: list[PlannedMessage] = []
        self._writer = writer
        self._ids = CallIds(writer.id_rule())
        # The open exchange: the last turn's calls, their results, and the messages that must wait behind those.
        self._calls: list[PlannedPart] = []
        self._broken: set[PlannedPart] = set()
        self._unanswered: defaultdict[str, deque[PlannedPart]] = defaultdict(deque)
        self._results: dict[PlannedPart, PlannedPart] = {}
        self._waiting: list[PlannedMessage] = []
        self._last_user: int | None = None
        for index, item in enumerate(history):
            if isinstance(item, Turn) or item.role == "assistant":
                self._add_assistant(history, index)
            else:
                self._add_message(item, index)
        self._close_exchange()
        if writer.user_goes_first and self.steps and self.steps[0].role == "assistant":
            self.steps.insert(0, writer.filler(self.steps[0].message_index, "the user must speak first"))

    def mark_cache(self, positions: Iterable[int]) -> None:
        """Marks the last part sent for each position, or for the nearest position before it that has one."""
        entries = (*self.system, *(entry for step in self.steps for entry in step.entries))
        most = self._writer.max_cache_points
        last = {entry.message_index: entry for entry in entries if not isinstance(entry.part, Reasoning | Native)}
        wanted = {next((last[at] for at in range(position, -1, -1) if at in last), None) for position in positions}
        for rank, entry in enumerate(entry for entry in reversed(entries) if entry in wanted):
            entry.cache = rank < most
            if not entry.cache:
                self._writer.report(entry, "dropped", f"a cache point: only the last {most} are marked")

    # Turns

    def _add_assistant(self, history: Sequence[Message | Turn], index: int) -> None:
        item = history[index]
        if isinstance(item, Turn) and item.status != "complete" and not _user_speaks_next(history, index):
            # At the end it would be a prefill. Before another turn it was retried, and that turn never saw it.
            self._writer.report_message(index, "dropped", "an unfinished turn that no user message follows")
            return
        planner = AssistantStep(item, index, self._writer)
        step = planner.plan()
        if step is None:
            return
        if self._continues_by_hand(history, index):
            self.steps[-1].entries += step.entries
        else:
            self._close_exchange()
            self.steps.append(step)
        for entry in step.entries:
            if isinstance(entry.part, ToolUse):
                self._add_call(entry.part, entry, issued=step.turn is not None)
                entry.part = replace(entry.part, id=entry.tool_use.id + planner.id_suffixes.get(entry, ""))
        self._broken |= planner.broken

    def _continues_by_hand(self, history: Sequence[Message | Turn], index: int) -> bool:
        """Assistant messages in a row are one turn: some stores keep a message for each call."""
        if not self.steps or self.steps[-1].role != "assistant" or self._waiting or self._last_user is not None:
            return False
        return isinstance(history[index], Message) and isinstance(history[self.steps[-1].message_index], Message)

    def _add_call(self, call: ToolUse, entry: PlannedPart, *, issued: bool) -> None:
        if call.server or entry.is_answered:
            self._ids.reserve(call.id)
            return
        id = self._ids.assign(call, issued=issued)
        if id != call.id:
            entry.part = replace(call, id=id)
            self._writer.report(entry, "renamed", f"the call's id is taken or not valid here, so it is sent as {id}")
        self._calls.append(entry)
        self._unanswered[call.id].append(entry)

    # The application's messages

    def _add_message(self, message: Message, index: int) -> None:
        writer, entries = self._writer, []
        for part_index, part in enumerate(message.parts):
            entry = PlannedPart(part, index, part_index)
            if isinstance(part, ToolResult):
                self._add_result(part, entry)
            elif isinstance(part, Text) and not part.text.strip():
                writer.report(entry, "dropped", "blank text")
            elif isinstance(part, Text | Media):
                entry.part = fit_input(part, entry, writer)
                entries.append(entry)
        role = message.role
        if role == "user":
            self._last_user = index
        elif not self.steps and self._last_user is None:
            self.system += entries
            return
        elif entries and not writer.takes_system_in_place():
            writer.report_message(index, "changed", "a system message in mid-history is sent as the user's")
            role = "user"
        if entries:
            self._waiting.append(PlannedMessage(role, entries, index))

    def _add_result(self, result: ToolResult, entry: PlannedPart) -> None:
        calls = self._unanswered.get(result.tool_use_id)
        if not calls:
            reason = "the call already has a result" if calls is not None else "the turn before it has no such call"
            self._writer.report(entry, "dropped", reason)
            return
        entry.call = calls.popleft()
        if entry.call in self._broken and not result.is_error:
            self._writer.report(entry, "changed", "a call whose arguments were lost can only have failed")
            result = replace(result, is_error=True)
        entry.part = fit_result(result, entry, self._writer)
        self._results[entry.call] = entry

    def _close_exchange(self) -> None:
        if self._calls:
            results = [self._result_of(call) for call in self._calls]
            self.steps.append(PlannedMessage("user", results, max(entry.message_index for entry in results)))
        elif self._last_user is not None and not any(step.role == "user" for step in self._waiting):
            self.steps.append(self._writer.filler(self._last_user, "nothing in the user's message can be sent"))
        self.steps += self._waiting
        self._calls, self._waiting, self._last_user = [], [], None
        self._unanswered.clear()
        self._results.clear()

    def _result_of(self, call: PlannedPart) -> PlannedPart:
        entry = self._results.get(call)
        if entry is None:
            text = _NOT_RUN if call in self._broken else _UNKNOWN_OUTCOME
            entry = PlannedPart(ToolResult.error("", text), call.message_index, None, call=call)
            self._writer.report(call, "added", "the call has no result, so it is answered with an error")
        entry.part = replace(entry.part, tool_use_id=call.tool_use.id)
        return entry


def _user_speaks_next(history: Sequence[Message | Turn], index: int) -> bool:
    for at in range(index + 1, len(history)):
        item = history[at]
        if isinstance(item, Turn) or item.role != "system":
            return isinstance(item, Message) and item.role == "user"
    return False
