"""Each official SDK, pointed at a loopback server with dummy credentials, and every way in which it gives a stream.

A route is a context manager over a server's URL. It sends one request and gives what a user would pass to `stream`.
"""

import asyncio
from contextlib import asynccontextmanager, closing, contextmanager
from functools import cache
from ssl import PROTOCOL_TLS_CLIENT, SSLContext

import anthropic
import boto3
import botocore.config
import cohere
import httpx
import httpx2
import openai
from google import genai

HI = [{"role": "user", "content": "hi"}]
REQUESTS = {
    "anthropic": {"model": "m", "max_tokens": 9, "messages": HI},
    "openai-responses": {"model": "m", "input": "hi"},
    "openai-chat": {"model": "m", "messages": HI},
    "gemini": {"model": "m", "contents": "hi"},
    "gemini-interactions": {"model": "m", "input": "hi"},
    "cohere": {"model": "m", "messages": HI},
}
# Loading certificates is most of what a client costs to make, and loopback needs none.
LOCAL = {"verify": SSLContext(PROTOCOL_TLS_CLIENT), "trust_env": False}
SHAPES = {
    "anthropic": ("events", "helper", "streaming_response", "raw_response"),
    "openai-responses": ("events", "helper", "streaming_response", "raw_response"),
    "openai-chat": ("events", "helper", "streaming_response", "raw_response"),
    "gemini": ("events",),
    "gemini-interactions": ("events", "streaming_response", "raw_response"),
    "cohere": ("events",),
}
ROUTES = [(wire, shape) for wire, shapes in SHAPES.items() for shape in shapes]


def http_client(wire, *, is_async=False):
    package = httpx if wire == "cohere" else httpx2
    return (package.AsyncClient if is_async else package.Client)(**LOCAL)


def resource(wire, url, http):
    """The SDK's object that makes requests on this wire, and the client that must outlive it."""
    is_async = hasattr(http, "aclose")
    if wire == "cohere":
        client = (cohere.AsyncClientV2 if is_async else cohere.ClientV2)("dummy", base_url=url, httpx_client=http)
        return client, client
    if wire.startswith("gemini"):
        options = {"base_url": url, "httpx_async_client" if is_async else "httpx_client": http}
        options |= {"client_args": LOCAL, "async_client_args": LOCAL | {"ssl": LOCAL["verify"]}}
        client = genai.Client(
            api_key="dummy", vertexai=False, http_options=options | {"retry_options": {"attempts": 1}}
        )
        calls = client.aio if is_async else client
        return calls.models if wire == "gemini" else calls.interactions, client
    options = {"api_key": "dummy", "base_url": url, "max_retries": 0, "http_client": http}
    if wire == "anthropic":
        client = (anthropic.AsyncAnthropic if is_async else anthropic.Anthropic)(**options)
        return client.messages, client
    client = (openai.AsyncOpenAI if is_async else openai.OpenAI)(**options)
    return client.responses if wire == "openai-responses" else client.chat.completions, client


def send(calls, wire, shape):
    request = REQUESTS[wire]
    if shape == "whole":
        return getattr(calls, {"gemini": "generate_content", "cohere": "chat"}.get(wire, "create"))(**request)
    if shape == "helper":
        return calls.stream(**request)
    if wire in ("gemini", "cohere"):
        return (calls.generate_content_stream if wire == "gemini" else calls.chat_stream)(**request)
    return (calls if shape == "events" else getattr(calls, f"with_{shape}")).create(**request, stream=True)


@contextmanager
def route(wire, shape, url):
    with http_client(wire) as http:
        calls, _client = resource(wire, url, http)
        if shape in ("helper", "streaming_response"):
            with send(calls, wire, shape) as source:
                yield source
        else:
            yield send(calls, wire, shape)


@asynccontextmanager
async def async_route(wire, shape, url):
    async with http_client(wire, is_async=True) as http:
        calls, _client = resource(wire, url, http)
        sent = send(calls, wire, shape)
        if shape in ("helper", "streaming_response"):
            async with sent as source:
                yield source
        else:
            yield await sent if asyncio.iscoroutine(sent) else sent


@cache
def _aws_session():
    return boto3.Session(aws_access_key_id="dummy", aws_secret_access_key="dummy", region_name="us-east-1")


def bedrock_client(url):
    config = botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}, defaults_mode="legacy")
    return closing(_aws_session().client("bedrock-runtime", endpoint_url=url, config=config))
