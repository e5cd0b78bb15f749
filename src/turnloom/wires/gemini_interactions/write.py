"""Writes stateless Gemini Interactions requests: every step, in order, with each signature on the step it came on."""

import re

from ...model.parts import Media, Native, Reasoning, Summary, Text, ToolResult, ToolUse
from ..base.fields import Json, optional_str
from ..base.writer import IdRule, PlannedMessage, PlannedPart, Writer, base64_of
from ..gemini.placeholder import PLACEHOLDER, PLACEHOLDER_REASON
from .steps import MEDIA_KINDS

_NEVER_SENT_BACK = {
    "processing_call": "Gemini refuses a media-processing step",
    "processing_result": "Gemini refuses a media-processing step",
    "user_input": "the response's copy of the request",
    "system_input": "the response's copy of the request",
}


class InteractionsWriter(Writer):
    def id_rule(self) -> IdRule:
        return IdRule(re.compile(r"[\w.:-]{1,64}", re.ASCII))

    def takes_media(self, media: Media, *, in_result: bool) -> bool:
        return not in_result or _kind_of(media) in ("image", "document")

    def filter_replayable(self, step: PlannedMessage) -> list[PlannedPart]:
        signatures = {entry.notes.get("rides") for entry in step.entries if isinstance(entry.part, Reasoning)}

        def objection(entry: PlannedPart) -> str | None:
            part = entry.part
            if isinstance(part, Reasoning):
                return None if part.signature else "a thought with no signature"
            if isinstance(part, Media):
                return None if part.data or part.url else "media with no data"
            if not entry.is_client_call and "signed" in entry.notes and entry.notes["signed"] not in signatures:
                return "a server's step whose signature is not sent"
            return _NEVER_SENT_BACK.get(optional_str(entry.notes, "step", "type") or "")

        entries = self._in_pairs(self.keep(step.entries, objection), step)
        carriers = {entry.notes["signed"]: entry for entry in entries if "signed" in entry.notes}
        for entry in entries:
            entry.call = entry.call or carriers.get(entry.notes.get("rides"))
        lost = "the step that this signature came with is not sent"
        return self.keep(entries, lambda entry: lost if "rides" in entry.notes and entry.call is None else None)

    def _in_pairs(self, entries: list[PlannedPart], step: PlannedMessage) -> list[PlannedPart]:
        """Drops a server's result without its call, and a call whose result was lost or will never come."""
        calls = {entry.part.id for entry in entries if isinstance(entry.part, ToolUse)}
        answered = {optional_str(entry.notes, "step", "call_id") for entry in entries}
        finished = step.turn is not None and step.turn.status == "complete" and step.turn.stop_reason != "length"

        def objection(entry: PlannedPart) -> str | None:
            part, call_id = entry.part, optional_str(entry.notes, "step", "call_id")
            if isinstance(part, Native) and call_id and call_id not in calls:
                return "the result of a call that is not sent"
            lacks_result = isinstance(part, ToolUse) and part.id not in answered
            if lacks_result and (entry.is_answered or not (entry.is_client_call or finished)):
                return "a server's call without its result"
            return None

        return self.keep(entries, objection)

    def write(self, system: list[PlannedPart], steps: list[PlannedMessage]) -> Json:
        closing: Json = {}
        while steps and (token := optional_str(steps[-1].notes, "continuation_token")):
            if steps[-1].turn is None or steps[-1].turn.stop_reason != "pause":
                break
            # The request is repeated as it was, with the latest token.
            closing.setdefault("continuation_token", token)
            self.report_message(steps.pop().message_index, "dropped", "its continuation token is sent")
        if steps and any(entry.is_client_call for entry in steps[0].entries):
            steps.insert(0, self.filler(steps[0].message_index, "a call must follow a user message"))
        written: list[Json] = []
        for step in steps:
            if step.role == "assistant":
                written += self._model_steps(step.entries)
            elif step.has_results:
                written += (_result(entry.tool_result, entry) for entry in step.entries)
            else:
                written.append({"type": f"{step.role}_input", "content": [_content(e.part) for e in step.entries]})
        instruction = "\n\n".join(entry.part.as_text() or "" for entry in system)
        return ({"system_instruction": instruction} if system else {}) | {"input": written} | closing

    def _model_steps(self, entries: list[PlannedPart]) -> list[Json]:
        signatures = {e.call: e.part.signature for e in entries if isinstance(e.part, Reasoning) and e.call}
        written: list[Json] = []
        signed = False  # A thought or a call so far has a signature, which covers the calls after it.
        for entry in entries:
            part, rest, signature = entry.part, entry.notes.get("step", {}), signatures.get(entry)
            if isinstance(part, Reasoning):
                if entry.call is None:
                    written.append(_thought(part, entry) | rest)
                    signed = True
                continue
            if entry.is_client_call:
                if not signed and signature is None:
                    signature = PLACEHOLDER
                    self.report(entry, "added", PLACEHOLDER_REASON)
                signed = True
            if isinstance(part, ToolUse) or (isinstance(part, Native) and "content" not in entry.notes):
                written.append(_tool_step(part, rest) | ({"signature": signature} if signature else {}))
                continue
            if not (entry.notes.get("joins") and written and written[-1].get("type") == "model_output"):
                written.append({"type": "model_output", "content": [], **rest})
            written[-1]["content"].append(_content(part) | entry.notes.get("content", {}))
        return written


def _thought(thought: Reasoning, entry: PlannedPart) -> Json:
    texts = thought.text.parts if isinstance(thought.text, Summary) else (thought.display_text(),)
    summary = [{"type": "text", "text": text} for text in texts if text] + entry.notes.get("summary", [])
    return {"type": "thought", "signature": thought.signature} | ({"summary": summary} if summary else {})


def _tool_step(part: ToolUse | Native, rest: Json) -> Json:
    if isinstance(part, Native):
        return rest
    if part.server:
        return rest | {"id": part.id} | ({"arguments": part.input} if part.input else {})
    return {"type": "function_call", "id": part.id, "name": part.name, "arguments": part.input} | rest


def _result(result: ToolResult, entry: PlannedPart) -> Json:
    content = result.content if isinstance(result.content, str) else [_content(part) for part in result.content]
    name = {"name": entry.call.tool_use.name} if entry.call else {}
    step = {"type": "function_result", "call_id": result.tool_use_id, **name, "result": content}
    return step | ({"is_error": True} if result.is_error else {})


def _content(part: object) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if not isinstance(part, Media):
        return {}
    media_type = {} if part.media_type.endswith("/*") else {"mime_type": part.media_type}
    return {"type": _kind_of(part), **media_type} | ({"uri": part.url} if part.url else {"data": base64_of(part)})


def _kind_of(media: Media) -> str:
    kind = media.media_type.partition("/")[0]
    return kind if kind in MEDIA_KINDS else "document"
