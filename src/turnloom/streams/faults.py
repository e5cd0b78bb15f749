"""What went wrong around a stream, as a `Failure`: an HTTP status, or an exception from a transport or an SDK."""

import re
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from ..model.errors import Failure
from ..model.jsontext import mend, mend_all
from ..wires.failures import provider_failure

_QUERY = re.compile(r"\?\S+")


def exception_failure(error: Exception) -> Failure:
    response = getattr(error, "response", None)
    if isinstance(response, dict) and isinstance(details := response.get("Error"), dict):  # botocore
        body: object = {"code": details.get("Code"), "message": details.get("Message")}
    else:
        body = getattr(error, "body", None) or getattr(error, "details", None)
    status = getattr(error, "status_code", None)
    if isinstance(body, dict | str) or isinstance(status, int):
        failure = provider_failure(mend_all(body, {}), status if isinstance(status, int) else None)
        delay = retry_after(getattr(response, "headers", None) or {})
        return failure if delay is None else replace(failure, retry_after=delay)
    name = type(error).__name__
    if isinstance(error, ValueError):
        # A parser's message quotes its input, which may be a signature.
        return Failure("unreadable", f"the source could not read the stream: {name}")
    # A URL's query may hold a key.
    detail = _QUERY.sub("", mend(str(error)))
    return Failure("transport", f"the connection failed: {name}{': ' if detail else ''}{detail}", retryable=True)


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
