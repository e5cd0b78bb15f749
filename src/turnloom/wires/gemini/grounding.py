"""The public view of a candidate's sources."""

from typing import Any

from ...model.parts import Citation
from ..base.fields import Json, dig, optional_str


def citations_of(candidate: Json) -> list[Citation]:
    """Each grounding source with each passage that it supports, then the sources of recited text."""
    grounding, recited = candidate.get("groundingMetadata"), candidate.get("citationMetadata")
    chunks = [next(iter(chunk.values()), None) for chunk in _items(grounding, "groundingChunks") if type(chunk) is dict]
    passages: dict[int, list[str | None]] = {}
    for support in _items(grounding, "groundingSupports"):
        for index in _items(support, "groundingChunkIndices"):
            if type(index) is int:
                passages.setdefault(index, []).append(optional_str(support, "segment", "text"))
    found = [(chunk, passage) for index, chunk in enumerate(chunks) for passage in passages.get(index, [None])]
    found += [(source, None) for source in _items(recited, "citationSources") + _items(recited, "citations")]
    return [Citation(optional_str(source, "uri"), optional_str(source, "title"), passage) for source, passage in found]


def _items(holder: Any, key: str) -> list[Any]:
    value = dig(holder, key)
    return value if type(value) is list else []
