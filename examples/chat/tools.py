"""The chat's two tools. Their results are made up, so that the example needs no network."""

import asyncio
import json
from typing import Any, NamedTuple

from turnloom import ToolResult, ToolUse

TEXT = {"type": "string"}


class Tool(NamedTuple):
    about: str
    schema: dict[str, Any]
    result: dict[str, str]


TOOLS = {
    "get_weather": Tool(
        "Gives a made-up weekend forecast for a city.",
        {
            "type": "object",
            "properties": {"city": TEXT, "days": {"type": "array", "items": TEXT}, "include": TEXT},
            "required": ["city"],
        },
        {"Saturday": "showers, 17 °C, gusts of 45 km/h", "Sunday": "dry, 21 °C, a light breeze"},
    ),
    "book_bike": Tool(
        "Pretends to book a bicycle for a day.",
        {"type": "object", "properties": {"day": TEXT, "bike": TEXT}, "required": ["day"]},
        {"booking": "LX-2041", "price": "€25"},
    ),
}
NEEDS_APPROVAL = {"book_bike"}


async def run(call: ToolUse) -> ToolResult:
    """A bad call goes back to the model as an error, for it to try again."""
    if (tool := TOOLS.get(call.name)) is None:
        return ToolResult.error(call.id, f"There is no tool named {call.name}.")
    for field in tool.schema["required"]:
        if not isinstance(call.input, dict) or not isinstance(call.input.get(field), str):
            return ToolResult.error(call.id, f"Name a {field}.")
    await asyncio.sleep(0.5)  # As a real service would take.
    return ToolResult(call.id, json.dumps(tool.result, ensure_ascii=False))
