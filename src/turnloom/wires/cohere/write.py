"""Writes Cohere v2 chat requests."""

from ...model.parts import Media, Reasoning, Text, ToolUse
from ..base.fields import Json
from ..base.writer import PlannedMessage, PlannedPart, Writer, result_text, url_of

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/webp", "image/gif", "image/*")


class CohereWriter(Writer):
    def takes_media(self, media: Media, *, in_result: bool) -> bool:
        fetchable = media.url is None or media.url.startswith(("http://", "https://"))
        return not in_result and fetchable and media.media_type in _IMAGE_TYPES

    def filter_replayable(self, step: PlannedMessage) -> list[PlannedPart]:
        has_calls = any(entry.is_client_call for entry in step.entries)

        def objection(entry: PlannedPart) -> str | None:
            part = entry.part
            if isinstance(part, Reasoning) and not part.display_text():
                return "reasoning with no text"
            if entry.notes.get("plan") and not has_calls:
                return "a tool plan whose calls are not sent"
            return "an assistant message cannot hold media" if isinstance(part, Media) else None

        return self.keep(step.entries, objection)

    def write(self, system: list[PlannedPart], steps: list[PlannedMessage]) -> Json:
        messages = [_message("system", system)] if system else []
        for step in steps:
            if step.role == "assistant":
                messages.append(_assistant_message(step))
            elif step.has_results:
                messages += map(_tool_message, step.entries)
            else:
                messages.append(_message(step.role, step.entries))
        return {"messages": messages}


def _message(role: str, entries: list[PlannedPart]) -> Json:
    only_text = entries[0].part.as_text() if len(entries) == 1 else None
    return {"role": role, "content": only_text or [_block(entry) for entry in entries]}


def _tool_message(entry: PlannedPart) -> Json:
    result = entry.tool_result
    return {"role": "tool", "tool_call_id": result.tool_use_id, "content": result_text(result, mark_error=True)}


def _assistant_message(step: PlannedMessage) -> Json:
    content: list[Json] = []
    plan, calls, citations = "", [], []
    for entry in step.entries:
        for citation in entry.notes.get("citations", ()):
            if "content_index" in citation and not entry.notes.get("plan"):
                citation["content_index"] = len(content)  # Blocks before it may have been dropped.
            citations.append(citation)
        if isinstance(entry.part, ToolUse):
            calls.append(_call(entry.part, entry))
        elif isinstance(entry.part, Reasoning) and entry.notes.get("plan"):
            plan += entry.part.display_text() or ""
        else:
            content.append(_block(entry))
    fields = {"content": content, "tool_plan": plan, "tool_calls": calls, "citations": citations}
    unknown: Json = step.notes.get("message", {})
    return {"role": "assistant"} | {key: value for key, value in fields.items() if value} | unknown


def _call(call: ToolUse, entry: PlannedPart) -> Json:
    function = {"name": call.name, "arguments": call.arguments, **entry.notes.get("function", {})}
    return {"id": call.id, "type": "function", "function": function, **entry.notes.get("block", {})}


def _block(entry: PlannedPart) -> Json:
    rest: Json = entry.notes.get("block", {})
    match entry.part:
        case Text(text=text):
            return {"type": "text", "text": text} | rest
        case Reasoning() as thinking:
            return {"type": "thinking", "thinking": thinking.display_text()} | rest
        case Media() as image:
            return {"type": "image_url", "image_url": {"url": url_of(image)}}
    return rest
