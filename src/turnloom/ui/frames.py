"""Both protocols send one JSON object in each SSE frame."""

from typing import Any

import msgspec

from ..model.jsontext import mend, mend_all

Fields = dict[str, Any]
_encode = msgspec.json.Encoder().encode


def to_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return _encode(mend_all(value, {}))


def frame(type: str, /, **fields: Any) -> bytes:
    return b"data: %b\n\n" % to_json({"type": type, **present(**fields)})


def present(**fields: Any) -> Fields:
    """The fields that have a value, since both clients refuse most nulls."""
    return {name: value for name, value in fields.items() if value is not None}


def delta_template(type: str, text_field: str, /, **fields: Any) -> bytes:
    """A frame with a gap for the text, made once for each part so that `delta` has little left to do."""
    head = frame(type, **fields, **{text_field: ""}).removesuffix(b'""}\n\n')
    return head.replace(b"%", b"%%") + b"%b}\n\n"


def delta(template: bytes, text: str) -> bytes:
    try:
        return template % _encode(text)
    except UnicodeEncodeError:
        return template % _encode(mend(text))
