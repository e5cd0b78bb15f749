"""Gemini refuses a step whose first call is unsigned, and documents a value to put there. It costs some quality."""

from ...model.parts import Reasoning, ToolUse
from ..base.writer import PlannedMessage, PlannedPart

# The base64 of "skip_thought_signature_validator": the field is bytes.
PLACEHOLDER = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="
PLACEHOLDER_REASON = "a placeholder signature, since Gemini did not sign this step's first call"


def needs_placeholder(step: PlannedMessage) -> PlannedPart | None:
    """The step's first call, if it needs one.

    Only the latest exchange is checked, but the placeholder stays in older ones too, so that they never change.
    A call that this very model issued unsigned goes back unsigned.
    """
    first = next((entry for entry in step.entries if entry.is_client_call), None)
    if first is None or any(
        isinstance(e.part, Reasoning) and e.part.signature and e.call is first for e in step.entries
    ):
        return None
    if step.turn is None or step.other_model or first.notes.get("signed"):
        return first
    earlier = step.turn.parts[: first.part_index]
    return first if any(isinstance(part, ToolUse) and not part.server for part in earlier) else None
