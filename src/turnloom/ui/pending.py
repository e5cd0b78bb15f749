"""Which calls of a stored conversation can still get a result."""

from collections import Counter

from ..model.parts import ToolResult, ToolUse
from ..model.turns import History, Turn


def open_turn(history: History) -> tuple[Turn | None, Counter[str]]:
    """The last turn, unless the conversation has moved past it, and how many results each call id has had since."""
    answered = Counter[str]()
    for entry in reversed(history):
        if isinstance(entry, Turn):
            return entry, answered
        results = [part.tool_use_id for part in entry.parts if isinstance(part, ToolResult)]
        if entry.role != "system" and len(results) < len(entry.parts):
            break
        answered.update(results)
    return None, answered


def pending_calls(turn: Turn, answered: Counter[str]) -> list[ToolUse]:
    """Calls that share an id are answered in order."""
    seen = Counter[str]()
    pending = []
    for call in turn.tool_calls:
        seen[call.id] += 1
        if seen[call.id] > answered[call.id]:
            pending.append(call)
    return pending
