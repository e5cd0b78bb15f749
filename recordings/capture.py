"""Captures the real recordings in this folder from a llama.cpp server: python -m recordings.capture URL

Each request shows worked examples and forces a tool call, since a tiny model would not make one by itself.
"""

import sys
from pathlib import Path

import httpx

import turnloom

HERE = Path(__file__).parent
# The line breaks matter: llama.cpp's grammar aborts the server on a token, such as ".</", that runs into a think tag.
EXAMPLE = """<think>I need the weather in Porto, so I will call get_weather.
</think>
Let me look that up.
<tool_call>{"name": "get_weather", "arguments": {"city": "Porto", "unit": "celsius"}}</tool_call>"""
QUESTION = "What is the weather like in Lisbon?"
MESSAGES = [
    {"role": "user", "content": "What is the weather like in Porto?"},
    {"role": "assistant", "content": EXAMPLE},
    {"role": "user", "content": QUESTION},
]
# On the Responses wire, this model's chat template shows it the instructions but not the messages.
INSTRUCTIONS = f"""User: What is the weather like in Porto?
Assistant: {EXAMPLE}
User: What is the weather like in Porto today?
Assistant: {EXAMPLE}
User: {QUESTION}"""
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Lisbon", "Porto"]}, "unit": {"enum": ["celsius", "fahrenheit"]}},
    "required": ["city", "unit"],
    "additionalProperties": False,
}
TOOL = {"name": "get_weather", "description": "The weather in a city."}
REQUESTS = {
    "anthropic": (
        "/v1/messages",
        {"messages": MESSAGES, "max_tokens": 200, "tools": [TOOL | {"input_schema": SCHEMA}]},
        {"type": "any"},
    ),
    "openai-responses": (
        "/v1/responses",
        {
            "instructions": INSTRUCTIONS,
            "input": "Answer.",
            "max_output_tokens": 200,
            "tools": [TOOL | {"type": "function", "parameters": SCHEMA}],
        },
        "required",
    ),
    "openai-chat": (
        "/v1/chat/completions",
        {
            "messages": MESSAGES,
            "max_tokens": 200,
            "stream_options": {"include_usage": True},
            "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
        },
        "required",
    ),
}


def capture(client, wire):
    route, body, tool_choice = REQUESTS[wire]
    body = body | {"model": "smollm2", "stream": True, "temperature": 0, "tool_choice": tool_choice}
    path = HERE / f"llama-cpp-{wire}.jsonl"
    path.unlink(missing_ok=True)
    with turnloom.connect(client, wire, route, provider="llama.cpp", json=body, record=path) as stream:
        for _ in stream:
            pass
    print(path.name, [part.kind for part in stream.turn.parts], stream.turn.stop_reason)


if __name__ == "__main__":
    with httpx.Client(base_url=sys.argv[1], timeout=120) as client:
        for wire in REQUESTS:
            capture(client, wire)
