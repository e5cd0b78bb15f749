"""Writes Chat Completions requests, in the dialect of the provider."""

from ...model.parts import Media, Native, Reasoning, Text, ToolUse
from ..base.fields import Json
from ..base.media import file_name
from ..base.writer import (
    IdRule,
    PlannedMessage,
    PlannedPart,
    Target,
    Writer,
    base64_of,
    result_parts,
    result_text,
    url_of,
)
from ..gemini.placeholder import PLACEHOLDER_REASON
from .assistant import AssistantMessage, reasoning_field
from .dialects import dialect_of

_AUDIO_FORMATS = {"audio/wav": "wav", "audio/x-wav": "wav", "audio/mpeg": "mp3", "audio/mp3": "mp3"}


class ChatWriter(Writer):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._dialect = dialect_of(target.provider)
        self.max_cache_points = self._dialect.max_cache_points

    def id_rule(self) -> IdRule:
        return self._dialect.ids

    def takes_free_text(self, call: PlannedPart) -> bool:
        return call.is_own

    def takes_empty_text(self, text: PlannedPart) -> bool:
        return bool(text.part.as_text())

    def takes_media(self, media: Media, *, in_result: bool) -> bool:
        if media.media_type.startswith("image/"):
            return True
        return media.data is not None and (media.media_type in (*_AUDIO_FORMATS, "application/pdf"))

    def filter_replayable(self, step: PlannedMessage) -> list[PlannedPart]:
        entries = self.keep(step.entries, self._objection)
        if any(map(_makes_a_message, entries)):
            if step.notes.get("message") and not self._dialect.unknown_fields:
                self.report(entries[0], "dropped", "fields of the message that this provider does not take back")
            return entries
        return self.keep(entries, lambda entry: "a Chat message needs text or a call")

    def _objection(self, entry: PlannedPart) -> str | None:
        part = entry.part
        if isinstance(part, Reasoning) and reasoning_field(part, entry, self._dialect) is None:
            return f"{self.target.provider} has no Chat field that takes this reasoning"
        if isinstance(part, ToolUse | Native) and not entry.is_client_call and "field" not in entry.notes:
            return "this part is output only"
        return "an assistant message cannot hold media" if isinstance(part, Media) and not entry.notes else None

    def write(self, system: list[PlannedPart], steps: list[PlannedMessage]) -> Json:
        messages = [self._message("system", system)] if system else []
        turn: AssistantMessage | None = None
        for step in steps:
            if step.role == "assistant":
                turn = AssistantMessage(step, self._dialect)
                if turn.placeholder is not None:
                    self.report(turn.placeholder, "added", PLACEHOLDER_REASON)
                self._append(messages, self._marked(turn.spell(), step.entries), step)
            elif step.has_results and turn is not None:
                messages += (self._result(entry, turn) for entry in step.entries)
                if media := self._media_of_results(step.entries):
                    self._append(messages, {"role": "user", "content": media}, step)
            else:
                self._append(messages, self._message(step.role, step.entries), step)
        return {"messages": messages}

    def takes_system_in_place(self) -> bool:
        return not self._dialect.strict_roles

    def _append(self, messages: list[Json], message: Json, step: PlannedMessage) -> None:
        roles = (messages[-1]["role"] if messages else None, message["role"])
        if self._dialect.strict_roles and roles in (("tool", "user"), ("assistant", "assistant")):
            filler = self.filler(step.message_index, f"{self.target.provider} refuses {roles[1]} after {roles[0]}")
            role = "assistant" if message["role"] == "user" else "user"
            messages.append({"role": role, "content": filler.entries[0].part.as_text()})
        messages.append(message)

    def _message(self, role: str, entries: list[PlannedPart]) -> Json:
        parts = [entry.part for entry in entries if isinstance(entry.part, Text | Media)]
        if role == "system" or (len(parts) == 1 and isinstance(parts[0], Text)):
            content: str | list[Json] = "\n\n".join(part.as_text() or "" for part in parts)
        else:
            content = [_content_part(part) for part in parts]
        return self._marked({"role": role, "content": content}, entries)

    def _result(self, entry: PlannedPart, turn: AssistantMessage) -> Json:
        result, call = entry.tool_result, turn.calls[entry.call]
        text = result_text(result, mark_error=True)
        if not text and not isinstance(result.content, str):
            text = "The result is attached to the next message."
        if turn.is_legacy:
            return {"role": "function", "name": call["function"]["name"], "content": text}
        return self._marked({"role": "tool", "tool_call_id": call["id"], "content": text}, [entry])

    def _media_of_results(self, entries: list[PlannedPart]) -> list[Json]:
        content: list[Json] = []
        for entry in entries:
            result = entry.tool_result
            if media := [part for part in result_parts(result) if isinstance(part, Media)]:
                self.report(entry, "changed", "a tool message holds only text, so its media follows in a user message")
                name = entry.call.tool_use.name if entry.call else "a call"
                content.append(_content_part(Text(f"Attached to the result of {name}:")))
                content += map(_content_part, media)
        return content

    def _marked(self, message: Json, entries: list[PlannedPart]) -> Json:
        content = message["content"]
        if content and any(entry.cache for entry in entries):
            message["content"] = [{"type": "text", "text": content}] if isinstance(content, str) else content
            message["content"][-1]["cache_control"] = {"type": "ephemeral"}
        return message


def _makes_a_message(entry: PlannedPart) -> bool:
    if isinstance(entry.part, Text):
        return bool(entry.part.text.strip())
    return isinstance(entry.part, ToolUse) or "audio" in entry.notes or entry.notes.get("field") == "think_tags"


def _content_part(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if part.media_type.startswith("image/"):
        return {"type": "image_url", "image_url": {"url": url_of(part)}}
    if part.media_type in _AUDIO_FORMATS:
        audio = {"data": base64_of(part), "format": _AUDIO_FORMATS[part.media_type]}
        return {"type": "input_audio", "input_audio": audio}
    return {"type": "file", "file": {"filename": file_name(part), "file_data": url_of(part)}}
