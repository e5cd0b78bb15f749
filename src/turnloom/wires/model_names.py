"""Whether two names surely mean different models. A request names an alias, and its answer a snapshot or a variant."""

import re
from functools import lru_cache

from .providers import CLAUDE, GEMINI, GPT, MISTRAL

_FAMILIES = (CLAUDE, GEMINI, GPT, MISTRAL, "deepseek", "grok", "llama", "qwen", "kimi", "glm", "nova", "minimax")
_DATE = re.compile(r"[-@](?:\d{4}-\d\d-\d\d|\d{8}|\d\d-\d{4}|[01]\d-[0-3]\d|\d{4}|00\d)(?!\d)")
_VERSION = re.compile(r"(?:claude|gemini|gpt)-(?:[a-z]+-)?(\d+o?)(?:[.-](\d)(?!\d))?|\b(o\d)\b")
# The words that tell the models of one version apart. Others, such as "preview" or "sol", come and go with aliases.
_SIZE = re.compile(r"\b(?:opus|sonnet|haiku|fable|mythos|pro|flash|lite|mini|nano|codex|image)\b")


@lru_cache(maxsize=256)
def are_different_models(one: str, other: str) -> bool:
    """A name that we cannot read, such as a deployment's or "latest", may stand for any model of its family."""
    one, other = one.lower(), other.lower()
    family, other_family = _family_of(one), _family_of(other)
    if family is None or other_family is None or one == other:
        return False
    if family != other_family:
        return True
    identity, other_identity = _identity(one, family), _identity(other, family)
    if identity is None or other_identity is None:
        is_alias = "latest" in one + other or one in other or other in one
        return (identity is None) != (other_identity is None) and not is_alias
    return identity != other_identity


def _family_of(model: str) -> str | None:
    return next((family for family in _FAMILIES if re.search(family, model)), None)


def _identity(model: str, family: str) -> tuple[str, str, frozenset[str]] | None:
    name = _DATE.sub("", model.rpartition("/")[2])
    if (version := _VERSION.search(name)) is None:
        return None
    # Google points a retired preview at the next minor version.
    minor = "" if family == GEMINI else (version[2] or "").strip("0")
    return version[1] or version[3], minor, frozenset(_SIZE.findall(name))
