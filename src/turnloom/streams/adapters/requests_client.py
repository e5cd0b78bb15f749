"""requests, and the urllib3 response beneath it."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..source import Source
from .credentials import credentials_behind

_READ_SIZE = 64 * 1024


def is_response(given: Any) -> bool:
    return hasattr(given, "iter_content")


def sync_source(response: Any) -> Source[Iterable[bytes]]:
    return Source(
        items=_chunks_of(response),
        framed=False,
        closers=(response.close,),
        interrupt=interrupt_for(response.raw),
        is_http=True,
        response=response,
        status=response.status_code,
        headers=response.headers,
        credentials=credentials_behind(response),
    )


def interrupt_for(raw: Any) -> Callable[[], None] | None:
    """urllib3 has `shutdown` from version 2.3."""

    def interrupt() -> None:
        with suppress(OSError, RuntimeError, ValueError):  # The connection has been released already.
            raw.shutdown()

    return interrupt if hasattr(raw, "shutdown") else None


def _chunks_of(response: Any) -> Iterator[bytes]:
    raw = response.raw
    if getattr(raw, "chunked", True) or raw.closed or not hasattr(raw, "read1"):
        # With a size, urllib3 also bounds what it decompresses at a time. A shorter chunk still comes at once.
        yield from response.iter_content(_READ_SIZE if getattr(raw, "chunked", False) else None)
        return
    # Without chunked encoding, iter_content would wait for the whole body.
    while chunk := raw.read1(_READ_SIZE, decode_content=True):
        yield chunk
