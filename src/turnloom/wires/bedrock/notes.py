"""What the Bedrock wire keeps in `state`. A block is a union: an object with one key, its kind."""

from typing import Any

from msgspec import field

from ..base.notes import BasePartNotes, BaseTurnNotes


class PartNotes(BasePartNotes, kw_only=True):
    # The fields under the block's key that the part does not hold. For a `Native`, the whole block.
    block: dict[str, Any] = {}
    # On a text.
    citations: list[dict[str, Any]] = []
    # On a medium in S3: the rest of its location.
    location: dict[str, Any] = {}
    # On an imported text: it stood in a block for the guardrail to assess.
    guarded: bool = False


class TurnNotes(BaseTurnNotes, kw_only=True):
    """Neither of these ever goes back."""

    model_fields: Any = field(default=None, name="additionalModelResponseFields")
    trace: Any = None
