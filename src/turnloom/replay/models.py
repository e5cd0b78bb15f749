"""Whether two names are one model. Requests name an alias, and responses its dated snapshot."""

import re

# What a host puts around the name: "models/", "openai/", "us.anthropic.", and "-v1:0" or ":free".
_HOST_PREFIX = re.compile(r"^.*/|^(?:[a-z-]+\.)?(?:anthropic|amazon|meta|mistral|cohere|openai|deepseek|qwen)\.")
_HOST_SUFFIX = re.compile(r"(?:-v\d+)?:(?:\d+|free|nitro|floor|online|latest)$|-v\d+(?=@)|[-@]latest$")
_SNAPSHOT = re.compile(r"[-@](\d{4}-\d\d-\d\d|\d{8}|\d\d-\d{4}|[01]\d-[0-3]\d|\d{4}|00\d)$")
_VERSION_FIRST = re.compile(r"claude-(\d(?:-\d)?)-([a-z]+)$")


def same_model(one: str, other: str) -> bool:
    (name, snapshot), (other_name, other_snapshot) = _split(one), _split(other)
    return name == other_name and (snapshot == other_snapshot or not snapshot or not other_snapshot)


def _split(model: str) -> tuple[str, str]:
    name = _HOST_SUFFIX.sub("", _HOST_PREFIX.sub("", model.lower()))
    snapshot = _SNAPSHOT.search(name)
    name = name[: snapshot.start()] if snapshot else name
    # "claude-sonnet-4-0" is the alias of "claude-sonnet-4-20250514", and gateways write "claude-4.5-sonnet".
    name = _VERSION_FIRST.sub(r"claude-\2-\1", name.replace(".", "-"))
    return name.removesuffix("-0"), snapshot[1].replace("-", "") if snapshot else ""
