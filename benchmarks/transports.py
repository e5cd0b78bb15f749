"""In-process clients that answer every request with the same chunks."""

from collections.abc import AsyncIterator, Iterator
from types import ModuleType
from typing import Any

URL = "http://127.0.0.1"


def _transport(http: ModuleType, chunks: list[bytes]) -> Any:
    class Body(http.SyncByteStream, http.AsyncByteStream):
        def __iter__(self) -> Iterator[bytes]:
            return iter(chunks)

        async def __aiter__(self) -> AsyncIterator[bytes]:
            for chunk in chunks:
                yield chunk

    return http.MockTransport(
        lambda _: http.Response(200, headers={"content-type": "text/event-stream"}, stream=Body())
    )


def client(http: ModuleType, chunks: list[bytes]) -> Any:
    """`http` is httpx or httpx2."""
    return http.Client(transport=_transport(http, chunks), trust_env=False)


def async_client(http: ModuleType, chunks: list[bytes]) -> Any:
    return http.AsyncClient(transport=_transport(http, chunks), trust_env=False)
