"""Clients of four wires in front of one upstream of any of them, with signatures intact and no state.

    UPSTREAM_API_KEY=... BRIDGE_KEY=... python examples/bridge.py anthropic https://api.anthropic.com claude-sonnet-4-5

BRIDGE_KEY is any secret of yours. It seals the upstream's signatures into answers, and opens them in the next request.
"""

import argparse
import os
import secrets
from functools import partial

import httpx
import uvicorn
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.responses import Response, StreamingResponse
from starlette.routing import Route

import turnloom as tl

PATHS = {
    "anthropic": "/v1/messages",
    "openai-responses": "/v1/responses",
    "openai-chat": "/v1/chat/completions",
    "gemini": "/{version}/models/{model}:{method}",
}
SERVER_STATE = ("previous_response_id", "conversation", "cachedContent")


def parameters(asked, wire, model):
    """turnloom translates no parameters. Two are carried over here: the token limit, and a forced tool call."""
    match asked:
        case {"max_tokens": int(limit)} | {"max_completion_tokens": int(limit)} | {"max_output_tokens": int(limit)}:
            pass
        case {"generationConfig": {"maxOutputTokens": int(limit)}}:
            pass
        case _:
            limit = 4096
    match asked:
        case {"tool_choice": "required" | {"type": "any"}} | {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}}:
            must_call = True
        case _:
            must_call = False
    if wire == "gemini":
        forced = {"toolConfig": {"functionCallingConfig": {"mode": "ANY"}}} if must_call else {}
        return {"generationConfig": {"maxOutputTokens": limit}, **forced}
    own = {
        "anthropic": {"max_tokens": limit},
        "openai-responses": {"max_output_tokens": limit, "store": False},
        "openai-chat": {"max_completion_tokens": limit, "stream_options": {"include_usage": True}},
    }
    forced = {"tool_choice": {"type": "any"} if wire == "anthropic" else "required"} if must_call else {}
    return {"model": model, "stream": True, **own[wire], **forced}


def bridge(http, upstream, provider, model, key):
    """`http` is a client with the upstream's base URL and API key."""
    url = PATHS[upstream].format(version="v1beta", model=model, method="streamGenerateContent?alt=sse")

    async def answer(wire, request):
        try:
            # A web page can post to loopback too, but not with this content type.
            if not request.headers.get("content-type", "").startswith("application/json"):
                raise tl.ParseError("the content type must be application/json")
            asked = tl.parse_request(await request.body(), wire, provider, key=key)
            if request.path_params.get("method") == "countTokens":
                raise tl.ParseError("the bridge counts no tokens")
            if any(asked.base.get(name) for name in SERVER_STATE):
                raise tl.ParseError("the bridge keeps no state: send the whole conversation")
            base = parameters(asked.base, upstream, model)
            sent = tl.render(asked.history, upstream, provider, model=model, tools=asked.tools, base=base)
        except (tl.ParseError, tl.RenderError) as error:
            failure = tl.Failure("provider", str(error), http_status=400)
            body = tl.emit(tl.Turn((), wire, provider, status="failed", error=failure), wire, stream=False)
            return Response(b"".join(body), body.status, body.headers)

        async def relay(scope, receive, send):
            async with tl.aconnect(http, upstream, url, provider=provider, json=sent.body) as source:
                # If the upstream refuses, the client gets an HTTP error too, so that its retries work.
                streams = bool(wants_stream and source.response is not None and source.response.is_success)
                body = tl.aemit(source, wire, stream=streams, model=echoed, key=key, tool_names=sent.tool_names)
                if streams:
                    response = StreamingResponse(body, headers=body.headers)
                else:
                    response = Response(b"".join([chunk async for chunk in body]), body.status, body.headers)
                await response(scope, receive, send)

        wants_stream = asked.base.get("stream") or request.path_params.get("method") == "streamGenerateContent"
        echoed = request.path_params.get("model") or str(asked.base.get("model", model))
        return relay

    routes = [Route(path, partial(answer, wire), methods=["POST"]) for wire, path in PATHS.items()]
    return Starlette(routes=routes, middleware=[Middleware(TrustedHostMiddleware, ["127.0.0.1", "localhost"])])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("wire", choices=PATHS, help="the upstream's wire")
    parser.add_argument("url", help="the upstream's origin, without /v1")
    parser.add_argument("model")
    parser.add_argument("--provider", help="who answers, if not the wire's vendor")
    parser.add_argument("--port", type=int, default=8000)
    given, api_key = parser.parse_args(), os.environ.get("UPSTREAM_API_KEY", "none")
    headers = {
        "anthropic": {"x-api-key": api_key, "anthropic-version": "2023-06-01"},
        "gemini": {"x-goog-api-key": api_key},
    }.get(given.wire, {"authorization": f"Bearer {api_key}"})
    http = httpx.AsyncClient(base_url=given.url, headers=headers, timeout=600)
    provider = given.provider or given.wire.partition("-")[0]
    app = bridge(http, given.wire, provider, given.model, os.environ.get("BRIDGE_KEY") or secrets.token_bytes())
    uvicorn.run(app, host="127.0.0.1", port=given.port, access_log=False)


if __name__ == "__main__":
    main()
