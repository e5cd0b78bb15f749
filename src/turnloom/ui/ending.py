"""Ends a response from its bytes alone, for when whatever was producing it has been stopped or has died."""

from collections.abc import Iterator

import msgspec

from ..framing.sse import SseFramer
from .ag_ui import AgUiPage
from .frames import Fields
from .page import Page
from .vercel import VercelPage

_PAGES: dict[str, type[Page]] = {"start": VercelPage, "RUN_STARTED": AgUiPage}
_decode = msgspec.json.Decoder(Fields).decode


def ending(sent: bytes, *, error: str | None) -> bytes:
    """The frames that close what `sent` left open, and then fail with `error`, or without one abort.

    There are none if `sent` has already ended, or is of neither protocol. Encoders return only whole frames. If `sent`
    stops inside one all the same, the client reports that frame as an error, since SSE cannot take it back.
    """
    whole = sent if sent.endswith(b"\n\n") else sent.removesuffix(b"\n") + b"\n\n"
    frames = _frames(whole)
    first = next(frames, {})
    if (make_page := _PAGES.get(str(first.get("type")))) is None:
        return b""
    page = make_page()
    for fields in (first, *frames):
        page.observe(fields)
    return whole[len(sent) :] + (b"" if page.ended else page.stop(error))


def _frames(whole: bytes) -> Iterator[Fields]:
    for payload in SseFramer(len(whole)).feed(whole):
        try:
            yield _decode(payload)
        except (ValueError, RecursionError):
            continue
