"""The client ends the stream over any JSON that has a prototype's keys."""

from typing import Any

from ..frames import Fields, to_json


def parseable(value: Any) -> Any:
    """The value, or a string of its JSON if the client would refuse it."""
    if isinstance(value, str):
        return value
    text = to_json(value)
    refused = b'"__proto__":' in text or (b'"constructor":{' in text and b'"prototype":' in text)
    return text.decode() if refused else value


def parseable_fields(fields: Fields) -> Fields:
    """For metadata, which has to stay an object. The client would ignore the keys that are left out."""
    return {
        key: parseable(value) for key, value in fields.items() if key not in ("__proto__", "constructor", "prototype")
    }
