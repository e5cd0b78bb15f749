"""OpenAI Responses."""

from ..base.wire import Wire

WIRE = Wire(
    name="openai-responses",
    vendor="openai",
    hosts=r"(\w+\.)?api\.openai\.com",
    paths=r"/responses(/[^/]+)?$",
    class_prefix="Responses",
)
