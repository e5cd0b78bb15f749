"""Writes Bedrock Converse requests as they go over HTTP: a blob is base64 text, where boto3 wants bytes."""

import re
from itertools import count

from ...model.parts import Media, Native, Reasoning, Text, ToolResult, ToolUse
from ..base.fields import Json, optional_str
from ..base.writer import PlannedMessage, PlannedPart, Target, Writer, base64_of, result_parts, result_text
from .formats import MEDIA

_MAX_NAME = 64
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_NO_CACHE_POINT_AFTER = ("document", "video", "reasoningContent")
# Each family of models has rules of its own. They apply only if `model` names the family.
_CLAUDE = re.compile(r"anthropic|claude")
_NO_REASONING = re.compile(r"llama|pixtral|titan|cohere\.|ai21\.")
_NO_RESULT_STATUS = re.compile(r"writer\.|palmyra")
_RESULTS_STAND_ALONE = re.compile(r"llama|pixtral|writer\.|palmyra")


class BedrockWriter(Writer):
    user_goes_first = True
    max_cache_points = 4

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._model = (target.model or "").lower()
        self._document_numbers = count(1)  # A document's name is required, and must be unique in the request.

    def takes_system_in_place(self) -> bool:
        return False

    def takes_media(self, media: Media, *, in_result: bool) -> bool:
        if media.media_type not in MEDIA or (in_result and MEDIA[media.media_type][0] == "audio"):
            return False
        return bool(media.data) or (media.url or "").startswith("s3://")

    def filter_replayable(self, step: PlannedMessage) -> list[PlannedPart]:
        calls = {entry.part.id for entry in step.entries if isinstance(entry.part, ToolUse)}
        answered = {optional_str(entry.notes, "block", "toolResult", "toolUseId") for entry in step.entries}

        def objection(entry: PlannedPart) -> str | None:
            part = entry.part
            if isinstance(part, Reasoning):
                return self._objection_to_reasoning(part)
            if isinstance(part, ToolUse) and (part.server or entry.is_answered) and part.id not in answered:
                return "a server call that was never answered"
            if isinstance(part, Native) and part.type == "toolResult":
                is_paired = optional_str(entry.notes, "block", "toolResult", "toolUseId") in calls
                return None if is_paired else "the result of a server call that is not sent"
            if isinstance(part, Native) and part.type == "SDK_UNKNOWN_MEMBER":
                return "a block that boto3 did not know, and did not keep"
            if isinstance(part, Media) and not (step.turn and self.takes_media(part, in_result=False)):
                return "an assistant message holds only the images that Bedrock made"
            return None

        return self.keep(step.entries, objection)

    def _objection_to_reasoning(self, reasoning: Reasoning) -> str | None:
        if _NO_REASONING.search(self._model):
            return "this family of models takes no reasoning"
        if reasoning.signature or reasoning.encrypted:
            return None
        return "reasoning with no signature" if _CLAUDE.search(self._model) or not reasoning.display_text() else None

    def write(self, system: list[PlannedPart], steps: list[PlannedMessage]) -> Json:
        opening = {"system": self._with_blocks([], system)} if system else {}
        return opening | {"messages": self._messages(steps)}

    def _messages(self, steps: list[PlannedMessage]) -> list[Json]:
        """Roles must alternate, so neighbours are joined, or kept apart by a message that says nothing."""
        messages: list[Json] = []
        after_results = False
        for step in steps:
            if messages and messages[-1]["role"] == step.role:
                if step.role == "assistant":
                    # Claude refuses the reasoning of two responses in one message.
                    filler = self.filler(step.message_index, "two turns stand in a row")
                    messages.append({"role": "user", "content": self._with_blocks([], filler.entries)})
                elif after_results and not self._may_follow_results(step):
                    filler = self.filler(step.message_index, "this model takes tool results only by themselves")
                    messages.append({"role": "assistant", "content": self._with_blocks([], filler.entries)})
            if not messages or messages[-1]["role"] != step.role:
                messages.append({"role": step.role, "content": []})
                after_results = step.has_results
            self._with_blocks(messages[-1]["content"], self._captioned(step))
        return messages

    def _may_follow_results(self, step: PlannedMessage) -> bool:
        if _CLAUDE.search(self._model):
            return not any(_kind_of(entry) in ("document", "video") for entry in step.entries)
        return not _RESULTS_STAND_ALONE.search(self._model)

    def _captioned(self, step: PlannedMessage) -> list[PlannedPart]:
        entries = step.entries
        if "document" not in map(_kind_of, entries) or any(isinstance(entry.part, Text) for entry in entries):
            return entries
        self.report_message(step.message_index, "added", "a caption, because a document needs text")
        return [PlannedPart(Text("(attached)"), step.message_index, None), *entries]

    def _with_blocks(self, content: list[Json], entries: list[PlannedPart]) -> list[Json]:
        for entry in entries:
            content.append(self._block(entry))
            if entry.cache:
                self._add_cache_point(content, entry)
        return content

    def _add_cache_point(self, content: list[Json], entry: PlannedPart) -> None:
        at = len(content)
        while at and any(kind in content[at - 1] for kind in _NO_CACHE_POINT_AFTER):
            at -= 1
        if not at or "cachePoint" in content[at - 1]:
            self.report(entry, "dropped", "a cache point, which may not follow a document or a video")
            return
        if at < len(content):
            self.report(entry, "changed", "a cache point may not follow a document or a video, so it stands before")
        content.insert(at, {"cachePoint": {"type": "default"}})

    def _block(self, entry: PlannedPart) -> Json:
        part = entry.part
        rest: Json = entry.notes.get("block", {})
        match part:
            case Text() if citations := entry.notes.get("citations"):
                return {"citationsContent": {"content": [{"text": part.text}], "citations": citations}}
            case Text():
                return {"text": part.text}
            case Reasoning(encrypted=str(data)) if data and not part.signature:
                return {"reasoningContent": {"redactedContent": data} | rest}
            case Reasoning():
                signature = {"signature": part.signature} if part.signature else {}
                return {"reasoningContent": {"reasoningText": {"text": part.display_text() or ""} | signature | rest}}
            case ToolUse():
                return {"toolUse": {"toolUseId": part.id, "name": self._name(entry), "input": part.input} | rest}
            case ToolResult():
                return {"toolResult": self._result(part, entry)}
            case Media():
                return self._media(part, rest, entry.notes.get("location", {}))
        return rest

    def _name(self, call: PlannedPart) -> str:
        """Converse checks the names in the history too, even one that its own model made up."""
        name = _NOT_IN_A_NAME.sub("_", call.tool_use.name[:_MAX_NAME])
        if name != call.tool_use.name:
            self.report(call, "renamed", f"the tool's name is not valid here, so it is sent as {name}")
        return name

    def _result(self, result: ToolResult, entry: PlannedPart) -> Json:
        has_status = not _NO_RESULT_STATUS.search(self._model)
        content = [{"text": p.text} if isinstance(p, Text) else self._media(p, {}, {}) for p in result_parts(result)]
        if result.is_error and not has_status:
            content = [{"text": result_text(result, mark_error=True)}, *(b for b in content if "text" not in b)]
        elif isinstance(result.content, str) and not result.content.strip():
            self.report(entry, "added", "a placeholder, because a result's text may not be blank")
            content = [{"text": "(no output)"}]
        status = {"status": "error"} if result.is_error and has_status else {}
        return {"toolUseId": result.tool_use_id, "content": content} | status

    def _media(self, media: Media, rest: Json, location: Json) -> Json:
        kind, spelled = MEDIA[media.media_type]
        source = {"s3Location": {"uri": media.url} | location} if media.url else {"bytes": base64_of(media)}
        name = {"name": f"Document {next(self._document_numbers)}"} if kind == "document" else {}
        return {kind: {"format": spelled, **name, "source": source} | rest}


def _kind_of(entry: PlannedPart) -> str | None:
    return MEDIA[entry.part.media_type][0] if isinstance(entry.part, Media) else None
