"""What the Cohere wire keeps in `state`."""

from typing import Any

from ..base.notes import BasePartNotes, BaseTurnNotes


class PartNotes(BasePartNotes, kw_only=True):
    # The fields of its content block, call or tool message that the part does not hold, or all of them for a `Native`.
    block: dict[str, Any] = {}
    # The same for the object inside the block: a call's function, an image's URL or a document.
    function: dict[str, Any] = {}
    citations: list[dict[str, Any]] = []
    # On reasoning: it is the tool plan.
    plan: bool = False


class TurnNotes(BaseTurnNotes, kw_only=True):
    pass
