"""What went wrong around a stream, as a `Failure`: an HTTP status, or an exception from a transport or an SDK."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ..model.errors import BadInput, Failure
from ..model.jsontext import mend, mend_all
from ..wires.base.failures import http_failure, provider_failure
from ..wires.base.fields import dig

_QUERY = re.compile(r"\?\S+")
# What SDKs raise when bytes did arrive, but they could not make sense of them.
_UNREADABLE = ("ValueError", "ParserError", "ResponseParserError", "APIResponseValidationError", "SSEError")
_BAD_REQUESTS = ("LocalProtocolError", "InvalidHeader")
# openai's Chat helper raises these in place of the last chunk.
_FINISHES = {"LengthFinishReasonError": "length", "ContentFilterFinishReasonError": "content_filter"}


def exception_failure(error: BaseException) -> Failure:
    name = type(error).__name__
    if isinstance(error, BadInput):
        return error.failure
    if name == "ContinuationInterruptedError" and error.__cause__ is not None:  # google-genai
        return exception_failure(error.__cause__)
    if name in _FINISHES:
        return Failure("provider", "the SDK's helper refused an answer that was stopped short", code=_FINISHES[name])
    if any(kind.__name__ in _UNREADABLE for kind in type(error).__mro__) or _is_from_sdk_helper(error):
        # A parser's message quotes its input, which may be a signature.
        return Failure("unreadable", f"the source could not read the stream: {name}")
    if (failure := _reported_failure(error)) is not None:
        return failure
    if name in _BAD_REQUESTS:
        # The message quotes the header that was refused, which may be a key with a stray newline.
        return Failure("transport", f"the request could not be sent: {name}")
    # A URL's query may hold a key.
    detail = _QUERY.sub("", mend(str(error)))
    return Failure("transport", f"the connection failed: {name}{': ' if detail else ''}{detail}", retryable=True)


def refusal_failure(status: int, body: bytes, headers: Mapping[str, str]) -> Failure:
    """The failure of a response whose status is not 2xx."""
    return http_failure(status, body, headers)


def _is_from_sdk_helper(error: BaseException) -> bool:
    """The `.stream()` helpers of anthropic and openai raise built-in exceptions at events that they do not expect."""
    trace = error.__traceback__
    while trace is not None and trace.tb_next is not None:
        trace = trace.tb_next
    return trace is not None and ".lib.streaming." in str(trace.tb_frame.f_globals.get("__name__"))


def _reported_failure(error: BaseException) -> Failure | None:
    """What the provider said, if the exception is an SDK's or a client's report of that."""
    response = getattr(error, "response", None)
    headers: Any = getattr(response, "headers", None) or getattr(error, "headers", None)
    body: Any = getattr(error, "body", None) or getattr(error, "details", None)
    statuses = [getattr(holder, name, None) for holder in (error, response) for name in ("status_code", "status")]
    if isinstance(response, dict) and "Error" in response:  # botocore
        body = {"code": dig(response, "Error", "Code"), "message": dig(response, "Error", "Message")}
        headers = dig(response, "ResponseMetadata", "HTTPHeaders")
        statuses = [dig(response, "ResponseMetadata", "HTTPStatusCode")]
    status = next((status for status in statuses if type(status) is int and status >= 300), None)
    headers = headers if isinstance(headers, Mapping) else {}
    if status is not None and not isinstance(body, dict):
        return refusal_failure(status, _body_bytes(body, response), headers)
    if not isinstance(body, dict | str):
        return None
    failure, delay = provider_failure(mend_all(body, {}), status), retry_after(headers)
    return failure if delay is None else replace(failure, retry_after=delay)


def _body_bytes(body: object, response: Any) -> bytes:
    with suppress(Exception):  # A streamed response that nobody has read raises.
        if isinstance(content := response.content, bytes):
            return content
    return body.encode("utf-8", "replace") if isinstance(body, str) else b""


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks us to wait."""
    for name, scale in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) * scale) < 2**31:
                return seconds
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and rarely needed.

    # Both dates are the server's, so that no clock of ours enters a turn.
    until, now = (parsedate_tz(headers.get(name, "")) for name in ("retry-after", "date"))
    with suppress(ValueError, OverflowError):
        return max(float(mktime_tz(until) - mktime_tz(now)), 0.0) if until and now else None
    return None


def status_error(response: object) -> Exception | None:
    """The client's own exception for a response whose status is not 2xx."""
    try:
        getattr(response, "raise_for_status", lambda: None)()
    except Exception as error:
        return error
    return None
