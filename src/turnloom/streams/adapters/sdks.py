"""The streams of the official SDKs. Any other iterable is treated like one that shows no response."""

from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from typing import Any

from ..source import Source
from . import httpx_client, requests_client
from .credentials import credentials_behind, credentials_of_generator


def unwrapped(given: Any) -> Any:
    """The response or the stream inside an SDK's wrapper."""
    if _is_boto3_result(given):
        return given.get("stream") or given.get("body") or given
    return getattr(given, "http_response", given)  # A raw or streaming response.


def is_whole_response(given: Any) -> bool:
    """What an SDK returns for a request that did not ask for a stream."""
    return hasattr(given, "model_dump") or _is_boto3_result(given)


def sync_source(stream: Any) -> Source[Iterable[Any]]:
    response = _response_of(stream)
    if httpx_client.is_response(response):
        interrupt = httpx_client.interrupt_for(response)
    else:
        interrupt = requests_client.interrupt_for(getattr(stream, "_raw_stream", None))  # boto3
    return _source(stream, response, [getattr(stream, "close", None)], interrupt)


def async_source(stream: Any) -> Source[AsyncIterable[Any]]:
    response = _response_of(stream)
    close_response = httpx_client.async_closer(response) if httpx_client.is_response(response) else None
    close_stream = getattr(stream, "aclose", None) or getattr(stream, "close", None)
    return _source(stream, response, [close_response, close_stream], None)


def _source(
    stream: Any, response: Any, closers: list[Callable[[], Any] | None], interrupt: Callable[[], None] | None
) -> Source[Any]:
    # boto3's stream and cohere's generator show no response, but there is one behind them.
    name = getattr(stream, "__qualname__", type(stream).__name__)
    return Source(
        items=stream,
        closers=[close for close in closers if close is not None],
        interrupt=interrupt,
        is_http=response is not None or name.endswith(("EventStream", "Client.chat_stream")),
        response=response,
        credentials=credentials_of_generator(stream) if response is None else credentials_behind(response),
    )


def _response_of(stream: Any) -> Any:
    # openai's helpers keep theirs private.
    response = getattr(stream, "response", None)
    return getattr(stream, "_response", None) if response is None else response


def _is_boto3_result(given: Any) -> bool:
    return isinstance(given, Mapping) and "ResponseMetadata" in given
