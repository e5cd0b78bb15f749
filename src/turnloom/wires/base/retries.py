"""Whether a failure is worth retrying, and when. The rules are those of the official SDKs."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress

# anthropic, openai and cohere retry 408, 409 and 429. Bedrock sends ModelStreamErrorException as 424.
_TRANSIENT_CLIENT_STATUSES = (408, 409, 424, 429)
_TRANSIENT_CODE = re.compile(
    r"overloaded|rate_?limit|too_?many_?requests|throttl|time_?out|unavailable|server_?error|^api_error$|internal"
    r"|resource_exhausted|deadline_exceeded|modelstreamerror|modelnotready|^aborted$",
    re.IGNORECASE,
)
# AWS may send these with a 400, and botocore retries them all the same (retries/standard.py).
_TRANSIENT_AWS_CODE = re.compile(
    r"Throttl(ing|ed)|^(RequestTimeout|TooManyRequests|(Request|Bandwidth)?LimitExceeded)(Exception)?$"
    r"|^(SlowDown|PriorRequestNotComplete|ProvisionedThroughputExceededException)$"
)
# An empty balance comes as a 429 too, and waiting does not fill it.
_OUT_OF_CREDIT = re.compile(r"insufficient[_ ](quota|balance)|exceeded_current_quota|^billing", re.IGNORECASE)
# Each header with the seconds in its unit, the most precise first.
_DELAY_HEADERS = (("retry-after-ms", 0.001), ("x-amz-retry-after", 0.001), ("retry-after", 1.0))


def is_transient(status: int | None) -> bool:
    # 501 says that the server lacks the feature. google-genai and botocore do not retry it.
    return status is not None and (status in _TRANSIENT_CLIENT_STATUSES or (status >= 500 and status != 501))


def is_retryable(status: int | None, codes: Iterable[str], message: str) -> bool:
    """The status decides where there is one: Groq's 413 has the code `rate_limit_exceeded`, and never succeeds."""
    codes = list(codes)
    if any(map(_OUT_OF_CREDIT.search, [*codes, message])):
        return False
    if status is None:
        return any(map(_TRANSIENT_CODE.search, codes))
    return is_transient(status) or any(map(_TRANSIENT_AWS_CODE.search, codes))


def should_retry(headers: Mapping[str, str]) -> bool | None:
    """The server's own verdict, which overrides every other rule, or `None` if it gave none."""
    return {"true": True, "false": False}.get(headers.get("x-should-retry", "").lower())


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a response asks us to wait."""
    for name, unit in _DELAY_HEADERS:
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) * unit) < 2**31:
                return seconds
    if "retry-after" not in headers:
        return None
    from email.utils import mktime_tz, parsedate_tz  # Slow to import, and rarely needed.

    # Both dates are the server's, so that no clock of ours enters a turn.
    until, now = (parsedate_tz(headers.get(name, "")) for name in ("retry-after", "date"))
    with suppress(ValueError, OverflowError):
        return max(float(mktime_tz(until) - mktime_tz(now)), 0.0) if until and now else None
    return None
