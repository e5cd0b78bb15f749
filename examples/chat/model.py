"""The provider: a live server, or recordings that stand in for one. turnloom writes only the request's history."""

import os
from contextlib import AbstractAsyncContextManager
from typing import Any

import httpx

import turnloom
from turnloom import AsyncStream, Message, Turn

from .playback import playback
from .settings import Settings
from .tools import TOOLS

WIRES = ("openai-chat", "openai-responses", "anthropic", "gemini")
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
            transport=None if self.is_live else playback(settings.speed),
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
        schema_key = "input_schema" if self._wire == "anthropic" else "parameters"
        functions = [{"name": name, "description": tool.about, schema_key: tool.schema} for name, tool in TOOLS.items()]
        common = {"model": self._name or "default", "stream": True}
        match self._wire:
            case "anthropic":
                return {**common, "max_tokens": 4096, "tools": functions}
            case "openai-responses":
                stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
                return {**common, **stateless, "tools": [{"type": "function", **each} for each in functions]}
            case "gemini":  # Its URL names the model.
                return {"tools": [{"functionDeclarations": functions}]}
            case _:
                return {**common, "tools": [{"type": "function", "function": each} for each in functions]}

    def _headers(self) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"} if self._wire == "anthropic" else {}
        if key := os.environ.get("CHAT_API_KEY", "").strip():
            name = {"anthropic": "x-api-key", "gemini": "x-goog-api-key"}.get(self._wire)
            headers |= {name: key} if name else {"authorization": f"Bearer {key}"}
        return headers
