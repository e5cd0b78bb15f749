"""A whole tool loop: render, stream, run the tools, and go round again.

An answer that stalls or is cut goes on where it stopped, a route that keeps failing gives way to the next, and a long
history is trimmed. Point it at a server that speaks these wires, such as llama.cpp's:

    python examples/tool_loop.py http://127.0.0.1:8089 --wires anthropic openai-chat
"""

import argparse
import json
import os
import time
from dataclasses import dataclass
from typing import Any

import httpx

import turnloom as tl

FORECASTS = {"Oslo": "4 °C, sleet", "Lima": "22 °C, fog"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "enum": list(FORECASTS)}}, "required": ["city"]}
WEATHER = tl.Tool("get_weather", "The weather in a city.", SCHEMA)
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
ATTEMPTS, MAX_WAIT_SECONDS, IDLE_SECONDS, MAX_HISTORY_TOKENS = 3, 30.0, 60.0, 1500


@dataclass(frozen=True)
class Route:
    wire: str
    provider: str
    settings: dict[str, Any]  # The model, and whatever else each request should say.

    def base(self, tool_choice: str) -> dict[str, Any]:
        limit = "max_output_tokens" if self.wire == "openai-responses" else "max_tokens"
        choice = {"type": tool_choice.replace("required", "any")} if self.wire == "anthropic" else tool_choice
        return {"stream": True, limit: 300, "tool_choice": choice, **self.settings}


def show(text: str, end: str = "\n") -> None:
    """Model text may hold escape sequences, which a terminal would obey."""
    print("".join(char for char in text if char.isprintable() or char == "\n"), end=end, flush=True)


def run_tool(call: tl.ToolUse) -> tl.ToolResult:
    city = call.input.get("city") if call.name == WEATHER.name and isinstance(call.input, dict) else None
    forecast = FORECASTS.get(str(city))
    show(f"  {call.name}({call.input}) -> {forecast}")
    return tl.ToolResult(call.id, forecast) if forecast else tl.ToolResult.error(call.id, "No such tool or city.")


def take_turn(client: httpx.Client, route: Route, history: tl.History, tool_choice: str) -> tl.Turn:
    wire, provider = route.wire, route.provider
    request = tl.render(history, wire, provider, tools=[WEATHER], base=route.base(tool_choice), unfinished="continue")
    options = {"provider": provider, "idle_timeout": IDLE_SECONDS, "continues": request.continues}
    show(f"[{wire}] ", end="")
    with tl.connect(client, wire, PATHS[wire], json=request.body, **options) as stream:
        for event in stream:
            if isinstance(event, tl.TextDelta):
                show(event.text, end="")
    show("")
    return stream.turn


def next_turn(client: httpx.Client, routes: list[Route], history: tl.History, tool_choice: str) -> tl.Turn:
    unfinished: list[tl.Turn] = []  # What has arrived so far. Where a route cannot go on from it, it starts again.
    for route in routes:
        for attempt in range(ATTEMPTS):
            try:
                return take_turn(client, route, [*history, *unfinished], tool_choice)
            except tl.TurnError as error:
                show(f"\n  {error}")
                unfinished, failure = [error.turn], error.turn.error
                if failure is None or not failure.retryable or attempt == ATTEMPTS - 1:
                    break
                time.sleep(min(2**attempt if failure.retry_after is None else failure.retry_after, MAX_WAIT_SECONDS))
    raise SystemExit("Every wire failed.")


def converse(client: httpx.Client, routes: list[Route], question: str, *, rotate: bool = False) -> tl.History:
    history: list[tl.Message | tl.Turn] = [*EXAMPLE, tl.Message.user(question)]
    for step, tool_choice in enumerate(TOOL_CHOICES):
        if tl.estimate_tokens(history) > MAX_HISTORY_TOKENS:
            history = tl.trim(history, MAX_HISTORY_TOKENS // 2)  # Deeply, since each trim costs the prompt cache.
        first = step % len(routes) if rotate else 0
        history.append(turn := next_turn(client, routes[first:] + routes[:first], history, tool_choice))
        if not turn.tool_calls:
            break
        history.append(tl.Message.user(*map(run_tool, turn.tool_calls)))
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
    given = parser.parse_args()
    routes = [Route(wire, given.provider, {"model": given.model, **given.extra}) for wire in given.wires]
    headers = {"authorization": f"Bearer {key}"} if (key := os.environ.get("API_KEY")) else {}
    with httpx.Client(base_url=given.base_url, headers=headers, timeout=120) as client:
        converse(client, routes, given.question, rotate=given.rotate)


if __name__ == "__main__":
    main()
