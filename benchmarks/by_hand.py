"""The loop that people write themselves: httpx-sse and `json.loads`, with botocore's frame parser for Bedrock.

It gathers the pieces and nothing more: no order, signatures or errors.
"""

import json
from collections.abc import Iterator
from typing import Any

import httpx
from botocore.eventstream import EventStreamBuffer
from httpx_sse import connect_sse

from .peers import Result, Run
from .transports import URL, client


def _anthropic_pieces(event: Any) -> Iterator[tuple[str, str]]:
    if event["type"] == "content_block_delta":
        delta = event["delta"]
        yield delta["type"], delta.get("text") or delta.get("thinking") or delta.get("partial_json") or ""


def _responses_pieces(event: Any) -> Iterator[tuple[str, str]]:
    if event["type"].endswith(".delta"):
        yield event["type"], event["delta"]


def _chat_pieces(event: Any) -> Iterator[tuple[str, str]]:
    for choice in event["choices"]:
        for key in ("content", "reasoning_content"):
            if piece := choice["delta"].get(key):
                yield key, piece
        for call in choice["delta"].get("tool_calls") or ():
            yield "arguments", call["function"].get("arguments") or ""


def _gemini_pieces(event: Any) -> Iterator[tuple[str, str]]:
    for part in event["candidates"][0].get("content", {}).get("parts", ()):
        if "text" in part:
            yield "thought" if part.get("thought") else "text", part["text"]
        for argument in part.get("functionCall", {}).get("partialArgs", ()):
            yield "argument", argument.get("stringValue", "")


def _interactions_pieces(event: Any) -> Iterator[tuple[str, str]]:
    if event["event_type"] == "step.delta":
        delta = event["delta"]
        yield delta["type"], delta.get("text") or delta.get("arguments") or delta.get("content", {}).get("text", "")


def _bedrock_pieces(event: Any) -> Iterator[tuple[str, str]]:
    for key, piece in event.get("delta", {}).items():
        yield key, piece if key == "text" else piece.get("text") or piece.get("input") or ""


def _cohere_pieces(event: Any) -> Iterator[tuple[str, str]]:
    if event["type"] == "content-delta":
        yield from event["delta"]["message"]["content"].items()
    elif event["type"] == "tool-call-delta":
        yield "arguments", event["delta"]["message"]["tool_calls"]["function"]["arguments"]


# How the loop finds the pieces in an event, and the key under which it gathers the text.
_LOOPS = {
    "anthropic": (_anthropic_pieces, "text_delta"),
    "openai-responses": (_responses_pieces, "response.output_text.delta"),
    "openai-chat": (_chat_pieces, "content"),
    "gemini": (_gemini_pieces, "text"),
    "gemini-interactions": (_interactions_pieces, "text"),
    "bedrock": (_bedrock_pieces, "text"),
    "cohere": (_cohere_pieces, "text"),
}


def by_hand(wire: str, chunks: list[bytes]) -> Run:
    http, (pieces_of, text_key) = client(httpx, chunks), _LOOPS[wire]

    def read_sse() -> Result:
        gathered: dict[str, list[str]] = {}
        with connect_sse(http, "POST", URL) as source:
            for sse in source.iter_sse():
                if sse.data != "[DONE]":
                    for key, piece in pieces_of(json.loads(sse.data)):
                        gathered.setdefault(key, []).append(piece)
        return Result("".join(gathered.get(text_key, ())))

    def read_aws_frames() -> Result:
        gathered: dict[str, list[str]] = {}
        with http.stream("POST", URL) as response:
            frames = EventStreamBuffer()
            for chunk in response.iter_bytes():
                frames.add_data(chunk)
                for frame in frames:
                    for key, piece in pieces_of(json.loads(frame.payload)):
                        gathered.setdefault(key, []).append(piece)
        return Result("".join(gathered.get(text_key, ())))

    return read_aws_frames if wire == "bedrock" else read_sse
