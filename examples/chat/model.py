"""The provider: a live server, or recordings that stand in for one. turnloom writes only the request's history."""

import json
import os
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

import httpx

import turnloom
from turnloom import AsyncStream, Message, Recording, Turn

from . import tools
from .settings import Settings

WIRES = ("openai-chat", "openai-responses", "anthropic", "gemini")
RECORDINGS = Path(__file__).parents[2] / "recordings"
SYSTEM = Message.system("You are a friendly assistant. Answer briefly, in plain text without Markdown.")


class Model:
    def __init__(self, settings: Settings) -> None:
        self.is_live = settings.url is not None
        self._url = settings.url or "http://recording"
        self._wire = (settings.wire or "openai-chat") if self.is_live else "anthropic"
        self._name = settings.model
        # Signatures go back only to whoever issued them, even if the database later meets another server.
        self._provider = httpx.URL(self._url).netloc.decode()
        self.label = (settings.model or self._provider) if self.is_live else "Synthetic recording"
        self.client = httpx.AsyncClient(
            transport=None if self.is_live else _playback(settings.speed),
            timeout=httpx.Timeout(10, read=120),
            limits=httpx.Limits(max_connections=None),
        )

    def ask(self, history: list[Message | Turn]) -> AbstractAsyncContextManager[AsyncStream]:
        request = turnloom.render([SYSTEM, *history], self._wire, self._provider, model=self._name)
        body = {**self._parameters(), **request.body}
        return turnloom.aconnect(
            self.client, self._wire, self._url, provider=self._provider, json=body, headers=self._headers()
        )

    def _parameters(self) -> dict[str, Any]:
        named = {"name": tools.NAME, "description": tools.DESCRIPTION}
        function = {**named, "parameters": tools.SCHEMA}
        common = {"model": self._name or "default", "stream": True}
        match self._wire:
            case "anthropic":
                return {**common, "max_tokens": 4096, "tools": [{**named, "input_schema": tools.SCHEMA}]}
            case "openai-responses":
                stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
                return {**common, **stateless, "tools": [{"type": "function", **function}]}
            case "gemini":  # Its URL names the model.
                return {"tools": [{"functionDeclarations": [function]}]}
            case _:
                return {**common, "tools": [{"type": "function", "function": function}]}

    def _headers(self) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"} if self._wire == "anthropic" else {}
        if key := os.environ.get("CHAT_API_KEY", "").strip():
            name = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(self._wire)
            headers |= {name: key} if name else {"authorization": f"Bearer {key}"}
        return headers


def _playback(speed: float) -> httpx.MockTransport:
    """Answers a question with the recorded call, and a tool result with the recorded conclusion."""
    call = Recording.load(RECORDINGS / "synthetic-anthropic.jsonl")
    conclusion = Recording.load(RECORDINGS / "synthetic-anthropic-answer.jsonl")

    def respond(request: httpx.Request) -> httpx.Response:
        content = json.loads(request.content)["messages"][-1]["content"]
        is_result = isinstance(content, list) and content[-1]["type"] == "tool_result"
        return httpx.Response(200, content=(conclusion if is_result else call).aplay(speed))

    return httpx.MockTransport(respond)
