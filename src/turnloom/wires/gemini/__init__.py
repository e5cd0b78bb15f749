"""Gemini generateContent, on the Gemini API and on Vertex."""

from ..base.wire import Wire

WIRE = Wire(
    name="gemini",
    vendor="gemini",
    hosts=r"generativelanguage\.googleapis\.com",
    paths=r":(streamG|g)enerateContent$",
    history_key="contents",
    class_prefix="Gemini",
)
