"""One assistant message. Chat cannot express order among reasoning, text and calls, so each kind goes to its field."""

from ...model.parts import Media, Native, Reasoning, Summary, Text, ToolUse
from ..base.fields import Json, optional_str
from ..base.writer import PlannedMessage, PlannedPart, url_of
from ..gemini.placeholder import PLACEHOLDER, needs_placeholder
from .calls import SIGNATURE_PATHS
from .content import PLAIN_REASONING_FIELDS
from .dialects import Dialect


def reasoning_field(part: Reasoning, entry: PlannedPart, dialect: Dialect) -> str | None:
    """Where this reasoning goes, or `None` if the provider has no place for it."""
    came_in = optional_str(entry.notes, "field")
    if came_in is not None and came_in not in PLAIN_REASONING_FIELDS:
        return came_in
    if part.signature and (part.bound_tool_call_id or dialect.signs_calls):
        return "extra_content"
    if part.signature or part.encrypted:
        return dialect.signed_field
    if dialect.reasoning_field is None or not part.display_text():
        return None
    return dialect.reasoning_field or came_in or "reasoning_content"


class AssistantMessage:
    def __init__(self, step: PlannedMessage, dialect: Dialect) -> None:
        self._dialect = dialect
        self._content: list[Json] = []
        self._fields: Json = {}
        self._texts: dict[str, list[str]] = {}  # The pieces of each field that is a string.
        self.calls: dict[PlannedPart | None, Json] = {
            e: _call(e.part, e) for e in step.entries if isinstance(e.part, ToolUse)
        }
        for entry in step.entries:
            self._add(entry)
        self.placeholder = needs_placeholder(step) if dialect.signs_calls else None
        if self.placeholder is not None:
            _put_signature(self.calls[self.placeholder], "extra_content", PLACEHOLDER)
        self._unknown: Json = step.notes.get("message", {}) if dialect.unknown_fields else {}
        self.is_legacy = len(self.calls) == 1 and any(entry.notes.get("legacy") for entry in step.entries)

    def spell(self) -> Json:
        content: str | list[Json] | None = self._content
        if all(chunk.get("type") == "text" and len(chunk) == 2 for chunk in self._content):
            content = "".join(chunk["text"] for chunk in self._content) or None
        message = {"role": "assistant", "content": content, **self._fields}
        message |= {field: "".join(pieces) for field, pieces in self._texts.items()}
        if self.is_legacy:
            message["function_call"] = next(iter(self.calls.values()))["function"]
        elif self.calls:
            message["tool_calls"] = list(self.calls.values())
        if self.calls and self._dialect.reasoning_on_calls and self._dialect.reasoning_field:
            message.setdefault(self._dialect.reasoning_field, "")
        return message | {key: value for key, value in self._unknown.items() if key not in message}

    def _add(self, entry: PlannedPart) -> None:
        part, notes = entry.part, entry.notes
        if audio_id := optional_str(notes, "audio", "id"):
            self._fields["audio"] = {"id": audio_id}
        if isinstance(part, Text):
            if part.refusal and entry.is_own:
                self._texts.setdefault("refusal", []).append(part.text)
            else:
                self._add_text(part.text)
        elif isinstance(part, Reasoning):
            self._add_reasoning(part, entry)
        elif isinstance(part, Native):
            self._list(notes["field"]).append(notes["entry"])
        elif isinstance(part, Media) and "field" in notes:
            self._list(notes["field"]).append({"type": "image_url", "image_url": {"url": url_of(part)}})

    def _add_text(self, text: str) -> None:
        self._content.append({"type": "text", "text": text})

    def _list(self, field: str) -> list[Json]:
        entries: list[Json] = self._content if field == "content" else self._fields.setdefault(field, [])
        return entries

    def _add_reasoning(self, part: Reasoning, entry: PlannedPart) -> None:
        field, text = reasoning_field(part, entry, self._dialect), part.display_text() or ""
        rest: Json = entry.notes.get("entry", {})
        mirrors: list[str] = entry.notes.get("mirrors", [])
        signature = {"signature": part.signature} if part.signature else {}
        if field == "extra_content":
            holder = self.calls[entry.call] if entry.call else self._fields
            for each in entry.notes.get("fields", [field]):
                _put_signature(holder, each, part.signature or "")
            return
        if field == "think_tags":
            self._add_text(entry.notes.get("open", "") + text + entry.notes.get("close", ""))
        elif field == "content":
            self._content.append({"type": "thinking", "thinking": [{"type": "text", "text": text}], **signature})
        elif field == "reasoning_opaque":
            self._fields[field] = part.encrypted
        elif field == "thinking_blocks":
            block = {"type": "thinking", "thinking": text, **signature}
            self._list(field).append(
                ({"type": "redacted_thinking", "data": part.encrypted} if part.encrypted else block) | rest
            )
        elif field == "reasoning_details":
            self._list(field).append(_detail(part) | signature | rest)
        plain = [field] if field in PLAIN_REASONING_FIELDS else []
        wanted = mirrors if self._dialect.mirrors else []
        for each in dict.fromkeys((*plain, *wanted)):
            self._texts.setdefault(each or "", []).append(text)


def _detail(part: Reasoning) -> Json:
    id = {"id": part.item_id} if part.item_id else {}
    if part.encrypted is not None:
        return {"type": "reasoning.encrypted", "data": part.encrypted, **id}
    key = "summary" if isinstance(part.text, Summary) else "text"
    return {"type": f"reasoning.{key}", key: part.display_text() or "", **id}


def _call(call: ToolUse, entry: PlannedPart) -> Json:
    kind, key = ("custom", "input") if isinstance(call.input, str) else ("function", "arguments")
    return {"id": call.id, "type": kind, kind: {"name": call.name, key: call.arguments}, **entry.notes.get("call", {})}


def _put_signature(holder: Json, field: str, signature: str) -> None:
    *path, key = field, *SIGNATURE_PATHS[field]
    for step in path:
        if type(holder.get(step)) is not dict:
            holder[step] = {}
        holder = holder[step]
    holder[key] = signature
