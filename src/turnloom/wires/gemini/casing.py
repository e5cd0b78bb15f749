"""Gemini's JSON names a field in camel case or in snake case. We work in camel case."""

import re
from functools import lru_cache
from typing import Any

_UNDERSCORED = re.compile(r"(?<=[a-z0-9])_([a-z])")
# The keys inside these are the application's own.
_FREE_FORM = ("args", "response", "partMetadata", "parameters", "parametersJsonSchema", "responseJsonSchema")


@lru_cache(maxsize=512)
def camel(key: str) -> str:
    return _UNDERSCORED.sub(lambda match: match[1].upper(), key)


def in_camel_case(value: Any) -> Any:
    """A copy with every field's name in camel case. Dumped SDK objects have null for all that is unset: that goes."""
    if type(value) is list:
        return [in_camel_case(item) for item in value]
    if type(value) is not dict:
        return value
    fields = ((camel(key), item) for key, item in value.items() if item is not None)
    return {key: item if key in _FREE_FORM else in_camel_case(item) for key, item in fields}
