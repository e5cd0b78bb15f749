"""Finds the keys in a request, so that an error that quotes one can be recorded without it."""

import re
from collections.abc import Iterable
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"key|auth|token|secret|cookie|sig|password|credential", re.IGNORECASE)
# Hiding anything shorter would hide ordinary words.
_SHORTEST = 8
_HIDDEN = b"<hidden>"


def credentials_in(headers: Iterable[tuple[str, str]], query: str) -> list[bytes]:
    """The values of the headers and parameters that are named like credentials, longest first."""
    parameters = [parameter.partition("=")[::2] for parameter in query.split("&")]
    values = [value for name, value in (*headers, *parameters) if _SECRET_NAME.search(name)]
    words = {word for value in values for spelling in (value, unquote(value)) for word in spelling.split()}
    return sorted((word.encode("utf-8", "replace") for word in words if len(word) >= _SHORTEST), key=len, reverse=True)


def credentials_behind(outcome: object) -> list[bytes]:
    """Those of the request that a client's response or exception belongs to."""
    try:
        request = getattr(outcome, "request_info", None) or outcome.request  # type: ignore[attr-defined]
        headers = [(str(name), str(value)) for name, value in request.headers.items()]
        return credentials_in(headers, str(request.url).partition("?")[2])
    except (AttributeError, RuntimeError):  # httpx raises the latter where there is no request.
        return []


def hide(data: bytes, credentials: Iterable[bytes]) -> bytes:
    for credential in credentials:
        data = data.replace(credential, _HIDDEN)
    return data
