"""Notes: what a reader keeps for its own writer, packed into a `ReasoningState` under the name of the wire."""

from typing import Any

import msgspec

from ..model.parts import ReasoningState

Notes = dict[str, Any]


class Pieces:
    """A string in notes that is still arriving. It is joined when the notes are packed."""

    __slots__ = ("pieces",)

    def __init__(self, *pieces: str) -> None:
        self.pieces = list(pieces)

    def __str__(self) -> str:
        return "".join(self.pieces)


_encode = msgspec.json.Encoder(enc_hook=str).encode
_decode = msgspec.json.Decoder(Notes).decode


def pack(wire: str, provider: str, notes: Notes) -> ReasoningState | None:
    """The state that holds `notes`, or `None` if they say nothing. Empty notes are left out: read with `get`."""
    kept = {key: notes[key] for key in sorted(notes) if notes[key]}
    return ReasoningState(provider, _encode({"wire": wire, **kept}).decode()) if kept else None


def unpack(state: ReasoningState | None, wire: str, provider: str) -> Notes | None:
    """Fresh notes if there is no state or it is this provider's on this wire; `None` if it is anyone else's."""
    if state is None:
        return {}
    payload = state.payload_for(provider)
    if payload is None:
        return None
    try:
        notes = _decode(payload)
    except (ValueError, RecursionError):
        return None
    return notes if notes.pop("wire", None) == wire else None


def merge(fields: dict[str, Any], delta: dict[str, Any]) -> None:
    """Folds in a delta of a shape that we do not know: strings and lists grow, and anything else is replaced."""
    for key, value in delta.items():
        held = fields.get(key)
        if isinstance(value, str) and isinstance(held, Pieces):
            held.pieces.append(value)
        elif isinstance(value, str) and isinstance(held, str):
            fields[key] = Pieces(held, value)
        elif isinstance(value, list) and isinstance(held, list):
            held.extend(value)
        elif isinstance(value, dict) and isinstance(held, dict):
            held.update(value)
        elif value is not None:
            fields[key] = value
