"""How known providers differ from the rule, which is to send a turn back in the fields that it came in."""

import re

from msgspec import Struct

from ..base.writer import IdRule


class Dialect(Struct, frozen=True, kw_only=True):
    # The field for plain reasoning. "" keeps the one that it came in, and None means that none is accepted.
    reasoning_field: str | None = ""
    # A turn with calls must have that field, even if it is empty.
    reasoning_on_calls: bool = False
    # Where reasoning that was built by hand, and is signed or encrypted, goes.
    signed_field: str | None = None
    # Fields that only repeat the reasoning for display are sent back too.
    mirrors: bool = True
    # Fields that we do not know are sent back.
    unknown_fields: bool = True
    ids: IdRule = IdRule(re.compile(r"[A-Za-z0-9_-]{1,40}"))
    # An unsigned first call needs Gemini's placeholder.
    signs_calls: bool = False
    # A user message may not follow a tool message, and two assistant messages may not stand in a row.
    strict_roles: bool = False
    # How many `cache_control` marks it passes on to Claude.
    max_cache_points: int = 0


_KEEPS_THINKING = Dialect(reasoning_field="reasoning_content", reasoning_on_calls=True)
_KIMI = Dialect(
    reasoning_field="reasoning_content",
    reasoning_on_calls=True,
    ids=IdRule(re.compile(r"functions\.[\w.-]+:\d+"), "functions.{name}:{number}"),
)
_GEMINI = Dialect(reasoning_field=None, signs_calls=True)

DIALECTS = {
    "openai": Dialect(reasoning_field=None),
    "deepseek": _KEEPS_THINKING,
    "xiaomi": _KEEPS_THINKING,
    "kimi": _KIMI,
    "moonshot": _KIMI,
    "moonshotai": _KIMI,
    "zai": Dialect(reasoning_field="reasoning_content"),
    "xai": Dialect(reasoning_field="reasoning_content"),
    "llamacpp": Dialect(reasoning_field="reasoning_content"),
    "minimax": Dialect(signed_field="reasoning_details"),
    "openrouter": Dialect(
        reasoning_field="reasoning", signed_field="reasoning_details", mirrors=False, max_cache_points=4
    ),
    "litellm": Dialect(reasoning_field="reasoning_content", signed_field="thinking_blocks", max_cache_points=4),
    "groq": Dialect(reasoning_field="reasoning", mirrors=False, unknown_fields=False),
    "cerebras": Dialect(reasoning_field="reasoning", mirrors=False, unknown_fields=False),
    "ollama": Dialect(reasoning_field="reasoning"),
    "vllm": Dialect(mirrors=False),
    "copilot": Dialect(reasoning_field="reasoning_text"),
    "mistral": Dialect(
        reasoning_field="content",
        signed_field="content",
        unknown_fields=False,
        ids=IdRule(re.compile(r"[A-Za-z0-9]{9}"), "{digest:.9}"),
        strict_roles=True,
    ),
    "gemini": _GEMINI,
    "google": _GEMINI,
    "vertex": _GEMINI,
}


def dialect_of(provider: str) -> Dialect:
    """Case and punctuation do not count, so "Z.ai" and "llama.cpp" are found."""
    return DIALECTS.get(re.sub(r"[^a-z0-9]", "", provider.lower()), Dialect())
