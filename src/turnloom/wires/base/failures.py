"""Providers' errors, in all their shapes, as a `Failure`."""

import re
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ...model import jsontext
from ...model.errors import BadInput, Failure
from .fields import Json, dig, optional_int, optional_str

_TRANSIENT = re.compile(
    r"overloaded|rate_?limit|too_many_requests|throttl|time_?out|unavailable|server_?error|^api_error$|internal"
    r"|resource_exhausted|deadline_exceeded|modelstreamerror|modelnotready|^aborted$",
    re.IGNORECASE,
)
# An empty balance comes as a 429 too, and waiting does not fill it.
_OUT_OF_CREDIT = re.compile(r"insufficient[_ ](quota|balance)|exceeded_current_quota|^billing", re.IGNORECASE)
_DURATION = re.compile(r"(\d{1,9}(?:\.\d{1,9})?)s")
_MAX_QUOTED = 200


def reported_error(event: Json) -> Json | None:
    """The event, if it carries an error in one of the shapes that all wires share."""
    return event if event.get("error") or "error" in (event.get("type"), event.get("object")) else None


def bare_message(event: Json) -> Json | None:
    """Bedrock, Cohere and gateways answer a bad request with little more than a message."""
    return event if optional_str(event, "message") or optional_str(event, "Message") or event.get("detail") else None


def provider_failure(error: Any, http_status: int | None = None) -> Failure:
    """Takes only a code and a message from `error`: its other fields may quote the request or the model."""
    while type(error) is dict and type(error.get("error")) is dict:
        http_status = http_status or optional_int(error, "status")
        error = error["error"]
    if type(error) is not dict:
        error = {"message": error}
    names = [
        optional_str(error, "code"),
        optional_str(error, "status"),
        optional_str(error, "type"),
        optional_str(error, "metadata", "error_type"),
    ]
    names = [name for name in names if name != "error"]
    number = optional_int(error, "code")
    statuses = (http_status, number, optional_int(error, "status"), optional_int(error, "status_code"))
    status = next((status for status in statuses if status and 300 <= status < 600), None)
    message = next(filter(None, (optional_str(error, key) for key in ("message", "Message", "error", "detail"))), None)
    known = [name for name in names if name]
    transient = is_transient(status) or any(map(_TRANSIENT.search, known))
    return Failure(
        "provider",
        message or optional_str(error, "detail", "message") or "the provider reported an error",
        code=next(filter(None, names[:-1]), None) or (names[-1] if number is None else str(number)),
        http_status=status,
        retryable=transient and not any(map(_OUT_OF_CREDIT.search, [*known, message or ""])),
        retry_after=_retry_delay(error),
    )


def http_failure(status: int, body: bytes, retry_after: float | None = None) -> Failure:
    """The failure of a response whose status is not 2xx."""
    error = None
    with suppress(jsontext.NotJson, BadInput):
        error = jsontext.parse(body.strip().removeprefix(b"data:"), {})
    if type(error) is list and error:
        error = error[0]
    if type(error) is not dict:
        text = " ".join(body[: _MAX_QUOTED * 4].decode("utf-8", "replace").split())[:_MAX_QUOTED]
        quotable = text and text.isprintable() and "\ufffd" not in text and text[0] not in "<{["
        error = f"HTTP {status}: {text}" if quotable else f"HTTP {status}, with no error that could be read"
    failure = provider_failure(error, status)
    return failure if retry_after is None else replace(failure, retry_after=retry_after)


def is_transient(status: int | None) -> bool:
    return status is not None and (status in (408, 424, 429) or (status >= 500 and status != 501))


def _retry_delay(error: Json) -> float | None:
    """Google puts it in a RetryInfo among the details."""
    details = dig(error, "details")
    for detail in details if type(details) is list else ():
        if delay := _DURATION.fullmatch(optional_str(detail, "retryDelay") or ""):
            return float(delay[1])
    return None
