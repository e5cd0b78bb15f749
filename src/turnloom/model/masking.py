"""Keeps opaque values out of reprs and error text."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar

from msgspec import Struct

_HIDDEN = "<hidden>"
_LONG_TOKEN = re.compile(r"[A-Za-z0-9+/_-]{40,}={0,2}")
_MAX_MESSAGE = 2000


class _Hidden:
    def __repr__(self) -> str:
        return _HIDDEN


class Masked(Struct, frozen=True):
    """A struct whose `_hidden` fields show only whether they are set, in `repr` and in rich."""

    _hidden: ClassVar[tuple[str, ...]] = ()

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        fields = ((name, getattr(self, name)) for name in self.__struct_fields__)
        return [(name, _Hidden() if value is not None and name in self._hidden else value) for name, value in fields]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"{type(self).__name__}({fields})"


def redact(message: str, secrets: Iterable[str] = ()) -> str:
    """An error message of bounded length, without `secrets` or anything that looks like ciphertext.

    Providers quote the signature that they reject, and it may come from an earlier turn that we never saw.
    """
    message = _LONG_TOKEN.sub(_hide_if_base64, message[: 8 * _MAX_MESSAGE])
    for secret in secrets:
        message = message.replace(secret, _HIDDEN)
    return message[:_MAX_MESSAGE]


def _hide_if_base64(match: re.Match[str]) -> str:
    # Ids and quota names are long too, but of one case.
    token = match[0]
    return token if token.islower() or token.isupper() else _HIDDEN
