"""A stored exchange as the page shows it. Every field is named here, so no signature can get through."""

from typing import Any

from turnloom import Reasoning, Text, ToolResult, ToolUse

from .store import Exchange


def view(exchange: Exchange) -> dict[str, Any]:
    question, *answer = exchange.entries
    parts: list[dict[str, Any]] = []
    calls: dict[str, dict[str, Any]] = {}
    for part in (part for entry in answer for part in entry.parts if part.status != "withdrawn"):
        match part:
            case Text(text=text) if text:
                parts.append({"type": "text", "text": text})
            case Reasoning() if part.display_text():
                parts.append({"type": "reasoning", "text": part.display_text()})
            case ToolUse():
                calls[part.id] = {"type": "tool", "name": part.name, "arguments": part.arguments, "input": part.input}
                parts.append(calls[part.id])
            case ToolResult(content=str(output)) if part.tool_use_id in calls:
                calls[part.tool_use_id] |= {"output": output, "failed": part.is_error}
    return {"id": exchange.id, "question": question.parts[0].as_text(), "parts": parts, "outcome": exchange.outcome}
