"""Anthropic Messages."""

from ..base.wire import Wire

WIRE = Wire(
    name="anthropic",
    vendor="anthropic",
    hosts=r"api\.anthropic\.com",
    paths=r"/messages$|:(streamR|r)awPredict$|/invoke(-with-response-stream)?$",
    class_prefix="Anthropic",
)
