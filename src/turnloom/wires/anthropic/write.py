"""Writes Anthropic Messages requests."""

import re

from ...model.parts import Media, Native, Reasoning, Text, ToolResult, ToolUse
from ..base.fields import Json, optional_str
from ..base.writer import IdRule, PlannedMessage, PlannedPart, Target, Writer, base64_of

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
# These serve Claude, which checks signatures. Other servers of this wire may sign nothing.
_CLAUDE_HOSTS = ("anthropic", "bedrock", "vertex", "foundry", "azure")
_OUTPUT_ONLY = ("parsed_output", "estimated_tokens", "incomplete_content")
_COMPACTED = "a signed compaction block replaces it"


class AnthropicWriter(Writer):
    max_cache_points = 4

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._is_claude = target.provider in _CLAUDE_HOSTS

    def id_rule(self) -> IdRule:
        return IdRule(re.compile(r"[A-Za-z0-9_-]{1,80}"), "toolu_{digest:.24}")

    def takes_system_in_place(self) -> bool:
        return self._is_claude

    def takes_media(self, media: Media, *, in_result: bool) -> bool:
        if media.url is not None:
            known = media.media_type in (*_IMAGE_TYPES, "image/*", "application/pdf")
            return known and media.url.startswith(("http://", "https://"))
        return media.media_type in (*_IMAGE_TYPES, "application/pdf", "text/plain")

    def filter_replayable(self, step: PlannedMessage) -> list[PlannedPart]:
        turn = step.turn
        answered = {optional_str(entry.notes, "block", "tool_use_id") for entry in step.entries}
        sent = {entry.part.id for entry in step.entries if isinstance(entry.part, ToolUse)}
        unsent = {part.id for part in turn.parts if isinstance(part, ToolUse)} - sent if turn else set()
        # A paused turn's server call is answered in the next. Nothing will answer one in a turn that was stopped.
        stopped = turn is not None and (turn.status != "complete" or turn.stop_reason in ("length", "refusal"))

        def objection(entry: PlannedPart) -> str | None:
            part, block = entry.part, entry.notes.get("block", {})
            if entry.notes.get("superseded"):
                return "a fallback to another model took this block back"
            if isinstance(part, Reasoning):
                return self._objection_to_thinking(part)
            if isinstance(part, ToolUse) and part.server and stopped and part.id not in answered:
                return None if _resumption_token(step) else "a server call that was never answered"
            if isinstance(part, Native) and optional_str(block, "tool_use_id") in unsent:
                return "the result of a server call that is not sent"
            if isinstance(part, Native) and part.type == "compaction" and block.get("content") == "":
                return "an empty compaction block"
            return "an assistant message cannot hold media" if isinstance(part, Media) else None

        entries = self.keep(step.entries, objection)
        return self._without_last_thinking(entries) if turn and turn.status != "complete" else entries

    def _objection_to_thinking(self, thinking: Reasoning) -> str | None:
        if thinking.signature or thinking.encrypted:
            return None
        return "thinking with no signature" if self._is_claude or not thinking.display_text() else None

    def _without_last_thinking(self, entries: list[PlannedPart]) -> list[PlannedPart]:
        kept = list(entries)
        while kept and isinstance(kept[-1].part, Reasoning):
            self.report(kept.pop(), "dropped", "a turn that did not finish may not end in thinking")
        return kept

    def write(self, system: list[PlannedPart], steps: list[PlannedMessage]) -> Json:
        steps = self._from_signed_compaction(steps)
        body = self._turn_level_fields(steps)
        if steps and steps[-1].role == "assistant" and "resumption" not in body:
            steps[-1].entries = self._without_last_thinking(steps[-1].entries)
        steps = [step for step in steps if step.entries]
        opening = {"system": [_block(entry) for entry in system]} if system else {}
        return opening | {"messages": self._messages(steps)} | body

    def _messages(self, steps: list[PlannedMessage]) -> list[Json]:
        messages: list[Json] = []
        for before, step in zip((None, *steps), steps, strict=False):
            blocks = [_block(entry) for entry in step.entries]
            if before is not None and before.role == step.role != "assistant":
                messages[-1]["content"] += blocks
                continue
            if before is not None and before.role == step.role and not _goes_on(before):
                # The API would join the two, and it refuses the thinking of two responses in one message.
                filler = self.filler(step.message_index, "two turns stand in a row")
                messages.append({"role": "user", "content": [_block(filler.entries[0])]})
            messages.append({"role": step.role, "content": blocks})
        return messages

    def _from_signed_compaction(self, steps: list[PlannedMessage]) -> list[PlannedMessage]:
        """A signed compaction block replaces all before it, and must be the conversation's first block."""
        for at in reversed(range(len(steps))):
            entries = steps[at].entries
            found = [n for n, entry in enumerate(entries) if _is_signed_compaction(entry)]
            if found:
                for step in steps[:at]:
                    self.report_message(step.message_index, "dropped", _COMPACTED)
                # A client's call stays, since its result follows.
                calls = self.keep(entries[: found[-1]], lambda entry: None if entry.is_client_call else _COMPACTED)
                steps[at].entries = entries[found[-1] :] + calls
                return steps[at:]
        return steps

    def _turn_level_fields(self, steps: list[PlannedMessage]) -> Json:
        fields: Json = {}
        latest = next((step for step in reversed(steps) if step.role == "assistant"), None)
        if latest is not None and (container := optional_str(latest.notes, "container", "id")):
            fields["container"] = container
        if latest is not None and latest is steps[-1] and (token := _resumption_token(latest)):
            fields["resumption"] = {"type": "enabled", "token": token}
        return fields


def _resumption_token(step: PlannedMessage) -> str | None:
    return optional_str(step.notes, "stop_details", "resumption", "token")


def _goes_on(step: PlannedMessage) -> bool:
    """The next response continued this one, with no message between."""
    return step.turn is not None and (step.turn.stop_reason == "pause" or _resumption_token(step) is not None)


def _is_signed_compaction(entry: PlannedPart) -> bool:
    block = entry.notes.get("block", {})
    return (
        isinstance(entry.part, Native)
        and entry.part.type == "compaction"
        and bool(block.get("signature") and block.get("content"))
    )


def _block(entry: PlannedPart) -> Json:
    part = entry.part
    rest = {key: value for key, value in entry.notes.get("block", {}).items() if key not in _OUTPUT_ONLY}
    block: Json
    match part:
        case Text():
            block = {"type": "text", "text": part.text}
            for citation in rest.get("citations", ()):
                citation.pop("file_id", None)  # Only the response type has it.
        case Reasoning(encrypted=str(data)) if data and not part.signature:
            block = {"type": "redacted_thinking", "data": data}
        case Reasoning():
            block = {"type": "thinking", "thinking": part.display_text() or "", "signature": part.signature or ""}
        case ToolUse():
            block = {"type": "tool_use", "id": part.id, "name": part.name, "input": part.input}
        case ToolResult():
            block = _result_block(part, entry)
        case Media():
            block = _content_block(part)
        case _:
            block = {}
    return block | rest | ({"cache_control": {"type": "ephemeral"}} if entry.cache else {})


def _result_block(result: ToolResult, entry: PlannedPart) -> Json:
    content = result.content if isinstance(result.content, str) else [_content_block(p) for p in result.content]
    block: Json = {"type": "tool_result", "tool_use_id": result.tool_use_id}
    if content and not (isinstance(content, str) and content.isspace()):
        block["content"] = content
    if result.is_error:
        block["is_error"] = True
    if entry.call and (toolset := optional_str(entry.call.notes, "block", "toolset_name")):
        block["toolset_name"] = toolset
    return block


def _content_block(part: Text | Media) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    source: Json
    if part.data is None:
        source = {"type": "url", "url": part.url}
    elif part.media_type == "text/plain":
        source = {"type": "text", "media_type": part.media_type, "data": part.data.decode("utf-8-sig", "replace")}
    else:
        source = {"type": "base64", "media_type": part.media_type, "data": base64_of(part)}
    return {"type": "image" if part.media_type.startswith("image/") else "document", "source": source}
