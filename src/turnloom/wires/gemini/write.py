"""Writes Gemini generateContent requests, with each signature on the part that brought it."""

import re
from itertools import pairwise

from ...assembly.builder import DERIVED_ID
from ...model.parts import Media, Reasoning, Text, ToolResult, ToolUse
from ..base.fields import Json, optional_str
from ..base.writer import IdRule, PlannedMessage, PlannedPart, Writer, base64_of, result_parts, result_text, runs
from .placeholder import PLACEHOLDER, PLACEHOLDER_REASON, needs_placeholder

_RESULT_MEDIA = ("image/png", "image/jpeg", "image/webp", "application/pdf", "text/plain")


class GeminiWriter(Writer):
    def id_rule(self) -> IdRule:
        return IdRule(re.compile(r"[\w.:-]{1,64}", re.ASCII))

    def takes_system_in_place(self) -> bool:
        return False

    def takes_empty_text(self, text: PlannedPart) -> bool:
        return bool(text.part.as_text())

    def takes_media(self, media: Media, *, in_result: bool) -> bool:
        return not in_result or (media.data is not None and media.media_type in _RESULT_MEDIA)

    def filter_replayable(self, step: PlannedMessage) -> list[PlannedPart]:
        sent = {entry.part_index for entry in step.entries}

        def objection(entry: PlannedPart) -> str | None:
            part = entry.part
            if not isinstance(part, Reasoning) or entry.call is not None or part.display_text():
                return None
            if not part.signature:
                return "reasoning with neither text nor a signature"
            if entry.notes.get("alone"):
                bare = "part" not in entry.notes and self.target.provider == "vertex"
                return "Vertex refuses a part that is only a signature" if bare else None
            carrier = (entry.part_index or 0) + 1
            is_lost = step.turn is not None and carrier < len(step.turn.parts) and carrier not in sent
            return "the part that this signature came with is not sent" if is_lost else None

        entries = self.keep(step.entries, objection)
        _attach_loose_signatures(entries)
        return entries

    def write(self, system: list[PlannedPart], steps: list[PlannedMessage]) -> Json:
        body: Json = {}
        while steps and (token := optional_str(steps[-1].notes, "continuationToken")):
            # The request is repeated as it was, with the latest token.
            body.setdefault("continuationToken", token)
            self.report_message(steps.pop().message_index, "dropped", "its continuation token stands for it")
        if steps and any(isinstance(entry.part, ToolUse) for entry in steps[0].entries):
            steps.insert(0, self.filler(steps[0].message_index, "a call must follow a user message"))
        signatures = self._signatures(steps)
        contents = [
            {"role": "model" if role == "assistant" else "user", "parts": self._parts(entries, signatures)}
            for role, entries in runs(steps, lambda step: (step.role, step.has_results))
        ]
        opening = {"systemInstruction": {"parts": self._parts(system, {})}} if system else {}
        return opening | {"contents": contents} | body

    def _signatures(self, steps: list[PlannedMessage]) -> dict[PlannedPart, str]:
        """Each signature that rides on another part, by that part's entry."""
        signatures = {}
        for step in steps:
            for entry in step.entries:
                if isinstance(entry.part, Reasoning) and entry.call is not None and entry.part.signature:
                    signatures[entry.call] = entry.part.signature
            if (call := needs_placeholder(step)) is not None:
                signatures[call] = PLACEHOLDER
                self.report(call, "added", PLACEHOLDER_REASON)
        return signatures

    def _parts(self, entries: list[PlannedPart], signatures: dict[PlannedPart, str]) -> list[Json]:
        parts = []
        for entry in entries:
            spelled, signature = self._part(entry), signatures.get(entry)
            if spelled is not None:
                parts.append(
                    spelled | entry.notes.get("part", {}) | ({"thoughtSignature": signature} if signature else {})
                )
        return parts

    def _part(self, entry: PlannedPart) -> Json | None:
        part = entry.part
        match part:
            case Text():
                return {"text": part.text}
            case Reasoning():
                return _thought(part, entry)
            case ToolUse(server=True):
                key = entry.notes["key"]
                given = part.input if key == "executableCode" else {"args": part.input} if part.input else {}
                return {key: self._id(entry) | entry.notes.get("call", {}) | given}
            case ToolUse():
                return {
                    "functionCall": self._id(entry)
                    | {"name": part.name, "args": part.input}
                    | entry.notes.get("call", {})
                }
            case ToolResult() if entry.call is not None:
                return {"functionResponse": self._id(entry.call) | _response(part, entry.call.tool_use)}
            case Media():
                return _media(part, entry.notes.get("media", {}))
        return {}

    def _id(self, call: PlannedPart) -> Json:
        """A call that came with no id is paired by name and order, as is a foreign one on Vertex."""
        id = call.tool_use.id
        unwanted = DERIVED_ID.fullmatch(id) or (self.target.provider == "vertex" and not call.is_own)
        return {} if unwanted else {"id": id}


def _attach_loose_signatures(entries: list[PlannedPart]) -> None:
    """A signature with no text and no call of its own rides on the part after it."""
    for entry, following in pairwise(entries):
        part = entry.part
        loose = isinstance(part, Reasoning) and entry.call is None and not part.display_text()
        if loose and not entry.notes.get("alone") and not isinstance(following.part, Reasoning):
            entry.call = following


def _thought(part: Reasoning, entry: PlannedPart) -> Json | None:
    text, rides = part.display_text(), entry.call is not None
    signature = {"thoughtSignature": part.signature} if part.signature and not rides else {}
    if text:
        return {"text": text, "thought": True, **signature}
    return None if rides else signature if entry.notes.get("alone") else {"text": "", **signature}


def _response(result: ToolResult, call: ToolUse) -> Json:
    response: Json = {"name": call.name, "response": {"error" if result.is_error else "output": result_text(result)}}
    media = [_media(part, {}) for part in result_parts(result) if isinstance(part, Media)]
    return response | ({"parts": media} if media else {})


def _media(media: Media, rest: Json) -> Json:
    if media.url is not None:
        return {"fileData": {"mimeType": media.media_type, "fileUri": media.url, **rest}}
    return {"inlineData": {"mimeType": media.media_type, "data": base64_of(media), **rest}}
