"""Opens a request with the caller's httpx or httpx2 client, and streams its response."""

import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager
from typing import Any

from ..assembler import Assembler
from ..model.errors import Failure, MisuseError
from ..model.limits import Limits
from ..recording.playback import FilePath
from ..wires.base.reader import ThinkTags
from ..wires.table import wire_named
from .asynchronous import AsyncResume, AsyncStream
from .base import recorder_for
from .sources import async_source, sync_source
from .sync import Resume, Stream

# How a recording ends if the request is cancelled, or raises, before there is a stream to end it.
_NEVER_ANSWERED = Failure("cut", "the request was abandoned before a response came")


@contextmanager
def connect(
    client: Any,
    wire: str,
    url: Any,
    *,
    provider: str | None = None,
    method: str = "POST",
    headers: Mapping[str, str] | None = None,
    choice: int = 0,
    think_tags: ThinkTags = False,
    limits: Limits | None = None,
    resume: Resume | None = None,
    record: FilePath | None = None,
    **request: Any,
) -> Iterator[Stream]:
    """Sends a request and gives its `Stream`. Other keywords, such as `json` and `timeout`, go to the client.

    `provider` is required unless the URL is the vendor's own. A failure to connect comes out of the stream, as any
    other failure does.
    """
    from httpx_sse import connect_sse  # Here, so that `import turnloom` stays light.

    provider = provider or _vendor_at(client, wire, url)
    assembler = Assembler(wire, provider, choice=choice, think_tags=think_tags, limits=limits)
    recorder = recorder_for(record, wire, provider, choice=choice, think_tags=think_tags, limits=limits)
    with ExitStack() as stack:
        if recorder is not None:
            stack.callback(recorder.close, _NEVER_ANSWERED)
        try:
            source: Any = stack.enter_context(connect_sse(client, method, url, headers=dict(headers or {}), **request))
        except Exception as error:
            source = _failing_with(error)
        yield stack.enter_context(Stream(assembler, sync_source(source), resume, recorder))


@asynccontextmanager
async def aconnect(
    client: Any,
    wire: str,
    url: Any,
    *,
    provider: str | None = None,
    method: str = "POST",
    headers: Mapping[str, str] | None = None,
    choice: int = 0,
    think_tags: ThinkTags = False,
    limits: Limits | None = None,
    resume: AsyncResume | None = None,
    record: FilePath | None = None,
    **request: Any,
) -> AsyncIterator[AsyncStream]:
    """The twin of `connect`, on asyncio or trio."""
    from httpx_sse import aconnect_sse

    provider = provider or _vendor_at(client, wire, url)
    assembler = Assembler(wire, provider, choice=choice, think_tags=think_tags, limits=limits)
    recorder = recorder_for(record, wire, provider, choice=choice, think_tags=think_tags, limits=limits)
    async with AsyncExitStack() as stack:
        if recorder is not None:
            stack.callback(recorder.close, _NEVER_ANSWERED)
        opening = aconnect_sse(client, method, url, headers=dict(headers or {}), **request)
        try:
            source: Any = await stack.enter_async_context(opening)
        except Exception as error:
            source = _failing_with(error)
        yield await stack.enter_async_context(AsyncStream(assembler, async_source(source), resume, recorder))


def _vendor_at(client: Any, wire: str, url: Any) -> str:
    """A signature sent to the wrong provider is refused, so the default is used only where it cannot mislabel."""
    known, host = wire_named(wire), client.build_request("GET", url).url.host
    if not re.fullmatch(known.hosts, host):
        raise MisuseError(
            f'{host or "this URL"} is not {known.vendor}\'s own API: say who answers, with provider="..."'
        )
    return known.vendor


def _failing_with(error: Exception) -> Iterator[bytes]:
    """A source that raises `error`, if that is the network's fault. The caller's own mistakes are raised at once."""
    kinds = {kind.__name__ for kind in type(error).__mro__}
    if kinds.isdisjoint(("RequestError", "HTTPStatusError", "OSError")) or "UnsupportedProtocol" in kinds:
        raise error

    def fail() -> bytes:
        raise error

    return iter(fail, None)
