"""The chat's one tool. Its forecast is made up, so that the example needs no network."""

import asyncio
import json

from turnloom import ToolResult, ToolUse

NAME = "get_weather"
DESCRIPTION = "Gives a made-up weekend forecast for a city."
SCHEMA = {
    "type": "object",
    "properties": {
        "city": {"type": "string"},
        "days": {"type": "array", "items": {"type": "string"}},
        "include": {"type": "string"},
    },
    "required": ["city"],
}
FORECAST = {"Saturday": "showers, 17 °C, gusts of 45 km/h", "Sunday": "dry, 21 °C, a light breeze"}


async def run(call: ToolUse) -> ToolResult:
    """A bad call goes back to the model as an error, for it to try again."""
    if call.name != NAME:
        return ToolResult.error(call.id, f"There is no tool named {call.name}.")
    if not isinstance(call.input, dict) or not isinstance(call.input.get("city"), str):
        return ToolResult.error(call.id, "Name a city.")
    await asyncio.sleep(0.5)  # As a real service would take.
    return ToolResult(call.id, json.dumps(FORECAST, ensure_ascii=False))
