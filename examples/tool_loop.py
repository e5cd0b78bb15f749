"""A whole tool loop: render, stream, run the tools, and go round again.

A retryable failure is retried, and any other falls back to the next wire. The history needs no care either way.
Point it at a server that speaks these wires, such as llama.cpp's:

    python examples/tool_loop.py http://127.0.0.1:8089 --wires anthropic openai-chat
"""

import argparse
import json
import os
import time
from dataclasses import dataclass, field
from typing import Any

import httpx

import turnloom as tl

FORECASTS = {"Oslo": "4 °C, sleet", "Lima": "22 °C, fog"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "enum": list(FORECASTS)}}, "required": ["city"]}
TOOL = {"name": "get_weather", "description": "The weather in a city."}
PATHS = {"anthropic": "/v1/messages", "openai-responses": "/v1/responses", "openai-chat": "/v1/chat/completions"}
# A tiny model needs this much guidance: an example, a first call that is forced, and a last step with no tools.
EXAMPLE = [
    tl.Message.user("What is the weather in Lima?"),
    tl.Message.assistant(tl.ToolUse("call_example", "get_weather", {"city": "Lima"})),
    tl.Message.user(tl.ToolResult("call_example", FORECASTS["Lima"])),
    tl.Message.assistant("It is 22 °C in Lima, with fog."),
]
TOOL_CHOICES = ("required", "auto", "none")
TINY_MODEL = {"temperature": 0, "chat_template_kwargs": {"enable_thinking": False}}
ATTEMPTS, MAX_WAIT = 3, 30.0

History = list[tl.Message | tl.Turn]


@dataclass(frozen=True)
class Route:
    wire: str
    provider: str
    base_url: str
    model: str
    extra: dict[str, Any] = field(default_factory=dict)

    def settings(self, tool_choice: str) -> dict[str, Any]:
        """All of the request but its history."""
        common = {"model": self.model, "stream": True, **self.extra}
        if self.wire == "anthropic":
            choice = {"type": "any" if tool_choice == "required" else tool_choice}
            return common | {"max_tokens": 300, "tools": [TOOL | {"input_schema": SCHEMA}], "tool_choice": choice}
        if self.wire == "openai-responses":
            tools = [{"type": "function", **TOOL, "parameters": SCHEMA}]
            return common | {"max_output_tokens": 300, "tools": tools, "tool_choice": tool_choice}
        tools = [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]
        return common | {"max_tokens": 300, "tools": tools, "tool_choice": tool_choice}


def run_tool(call: tl.ToolUse) -> tl.ToolResult:
    city = call.input.get("city") if isinstance(call.input, dict) else None
    if call.name != TOOL["name"] or city not in list(FORECASTS):
        return tl.ToolResult.error(call.id, "No such tool or city.")
    return tl.ToolResult(call.id, FORECASTS[city])


def show(text: str, end: str = "\n") -> None:
    """Model text may hold escape sequences, which a terminal would obey."""
    print("".join(char for char in text if char.isprintable() or char == "\n"), end=end, flush=True)


def take_turn(client: httpx.Client, route: Route, history: History, tool_choice: str) -> tl.Turn:
    body = route.settings(tool_choice) | tl.render(history, route.wire, route.provider).body
    show(f"[{route.wire}] ", end="")
    with tl.connect(
        client, route.wire, route.base_url + PATHS[route.wire], provider=route.provider, json=body
    ) as stream:
        try:
            for event in stream:
                if isinstance(event, tl.TextDelta):
                    show(event.text, end="")
        finally:
            history.append(stream.turn)  # Even a cut or failed turn: `render` knows what to leave out.
            show("")
    return stream.turn


def next_turn(client: httpx.Client, routes: list[Route], history: History, tool_choice: str) -> tl.Turn:
    for route in routes:
        for attempt in range(ATTEMPTS):
            try:
                return take_turn(client, route, history, tool_choice)
            except tl.TurnError as error:
                show(f"  {error}")
                failure = error.turn.error
                if failure is None or not failure.retryable or attempt == ATTEMPTS - 1:
                    break
                time.sleep(min(2**attempt if failure.retry_after is None else failure.retry_after, MAX_WAIT))
    raise SystemExit("Every wire failed.")


def converse(client: httpx.Client, routes: list[Route], question: str, *, rotate: bool = False) -> History:
    history: History = [*EXAMPLE, tl.Message.user(question)]
    for step, tool_choice in enumerate(TOOL_CHOICES):
        first = step % len(routes) if rotate else 0
        turn = next_turn(client, routes[first:] + routes[:first], history, tool_choice)
        if not turn.tool_calls:
            break
        results = [run_tool(call) for call in turn.tool_calls]
        for call, result in zip(turn.tool_calls, results, strict=True):
            show(f"  {call.name}({call.input}) -> {result.content}")
        history.append(tl.Message.user(*results))
    return history


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("base_url")
    parser.add_argument("--wires", nargs="+", choices=PATHS, default=list(PATHS), help="in order of preference")
    parser.add_argument("--provider", default="llamacpp")
    parser.add_argument("--model", default="smollm2")
    parser.add_argument("--extra", type=json.loads, default=TINY_MODEL, help="more settings for each request, as JSON")
    parser.add_argument("--rotate", action="store_true", help="switch to the next wire at every step")
    parser.add_argument("--question", default="What is the weather in Oslo?")
    arguments = parser.parse_args()
    routes = [
        Route(wire, arguments.provider, arguments.base_url.rstrip("/"), arguments.model, arguments.extra)
        for wire in arguments.wires
    ]
    headers = {"authorization": f"Bearer {key}"} if (key := os.environ.get("API_KEY")) else {}
    with httpx.Client(headers=headers, timeout=120) as client:
        converse(client, routes, arguments.question, rotate=arguments.rotate)


if __name__ == "__main__":
    main()
