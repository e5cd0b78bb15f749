"""Writes OpenAI Responses requests: every item, flat and in order, in `input`."""

from functools import partial
from itertools import accumulate, pairwise

from ...model.parts import Media, Native, Plain, Reasoning, Summary, Text, ToolUse
from ..base.fields import Json, optional_str
from ..base.writer import PlannedMessage, PlannedPart, Target, Writer, base64_of
from .answers import answer, input_content
from .calls import CALLS, id_key

_OPENAI_HOSTS = ("openai", "azure", "chatgpt")
_OUTPUT_ONLY = ("created_by", "parsed", "parsed_arguments")
# Items that are valid with no id. Any other must go with its id, and so with its reasoning.
_ID_OPTIONAL = ("message", "function_call", "custom_tool_call", "shell_call", "apply_patch_call", "tool_search_call")


class ResponsesWriter(Writer):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._sent_ids: set[str] = set()
        self._call_items: dict[PlannedPart | None, Json] = {}

    def takes_free_text(self, call: PlannedPart) -> bool:
        return call.is_own and _type_of(call) in ("custom_tool_call", None)

    def takes_empty_text(self, text: PlannedPart) -> bool:
        # An empty message may be the item that its reasoning needs.
        return bool(text.notes) or bool(text.part.as_text())

    def takes_media(self, media: Media, *, in_result: bool) -> bool:
        return not media.media_type.startswith(("audio/", "video/"))

    def filter_replayable(self, step: PlannedMessage) -> list[PlannedPart]:
        for entry in step.entries:
            if isinstance(entry.part, Reasoning) and entry.notes.get("unlisted"):
                entry.part = entry.part.with_text(None)
        entries = self.keep(step.entries, self._objection)
        while True:
            # Reasoning needs its follower and a server's item needs its reasoning, so one drop can cause another.
            kept = self._with_their_reasoning(self._with_followers(entries))
            if len(kept) == len(entries):
                break
            entries = kept
        self._settle_ids(entries)
        if self.target.provider == "deepseek":
            entries = self._calls_together(entries)
        return entries

    def _objection(self, entry: PlannedPart) -> str | None:
        part = entry.part
        if isinstance(part, Reasoning):
            is_raw = isinstance(part.text, Plain) or bool(entry.notes.get("item", {}).get("content"))
            if part.item_id in self._sent_ids and self.target.provider in _OPENAI_HOSTS:
                return "this reasoning item is already in the request"
            if part.encrypted or (self.target.stored and part.item_id):
                return None
            if is_raw and self.target.provider not in _OPENAI_HOSTS:
                return None
            return "a reasoning item with no ciphertext can go back only with stored=True"
        if isinstance(part, ToolUse) and part.server and _type_of(entry) == "custom_tool_call":
            return "a custom call that the server ran would come back as one that awaits an answer"
        if isinstance(part, Media) and not entry.notes.get("result_of"):
            return "an assistant message cannot hold media"
        return None

    def _with_followers(self, entries: list[PlannedPart]) -> list[PlannedPart]:
        """Drops reasoning unless the item after it, past any further reasoning, is the one that followed it."""
        followed: set[PlannedPart] = set()
        follower: PlannedPart | None = None
        later_ids: set[str | None] = set()
        for entry in reversed(entries):
            if not isinstance(entry.part, Reasoning):
                follower, later_ids = entry, {None}
            elif follower is not None:
                later_ids.add(entry.part.item_id)
                if follower.notes.get("after") in later_ids and not _is_cut_message(follower):
                    followed.add(entry)
        reason = "the item that followed this reasoning is not sent"
        return self.keep(entries, lambda e: reason if isinstance(e.part, Reasoning) and e not in followed else None)

    def _with_their_reasoning(self, entries: list[PlannedPart]) -> list[PlannedPart]:
        present = _reasoning_ids(entries)
        lost: set[str | None] = set()

        def objection(entry: PlannedPart) -> str | None:
            part, kind = entry.part, _type_of(entry)
            if isinstance(part, Media):
                return "the image call that it came in is not sent" if entry.notes["result_of"] in lost else None
            is_servers = isinstance(part, Native) or (isinstance(part, ToolUse) and part.server)
            needs_reasoning = (
                is_servers and kind not in (*_ID_OPTIONAL, "compaction") and not (kind or "").endswith("_output")
            )
            if needs_reasoning and (after := entry.notes.get("after")) is not None and after not in present:
                lost.update(
                    (part.id if isinstance(part, ToolUse) else None, optional_str(entry.notes, "item", "call_id"))
                )
                return "a server's item cannot go without the reasoning that led to it"
            call_id = optional_str(entry.notes, "item", "call_id")
            return "the call that it answers is not sent" if call_id and call_id in lost else None

        return self.keep(entries, objection)

    def _settle_ids(self, entries: list[PlannedPart]) -> None:
        """An item's id goes only along with its reasoning, and only once in a request."""
        present = _reasoning_ids(entries)
        ids = present - {""}
        for entry in entries:
            id, kind, after = optional_str(entry.notes, "item", "id"), _type_of(entry), entry.notes.get("after")
            if id is None or kind not in _ID_OPTIONAL:
                continue
            if after not in present and (after is not None or id in self._sent_ids):
                self.report(entry, "dropped", "the item's id, which is valid only once and along with its reasoning")
                del entry.notes["item"]["id"]
            elif after is None and kind == "function_call":
                del entry.notes["item"]["id"]  # It says nothing that `call_id` does not.
            else:
                ids.add(id)
        self._sent_ids |= ids

    def _calls_together(self, entries: list[PlannedPart]) -> list[PlannedPart]:
        """DeepSeek refuses a message between two calls."""
        calls = [at for at, entry in enumerate(entries) if entry.is_client_call] or [0]
        first = calls[0]
        moved = dict.fromkeys(entry for entry in entries[first : calls[-1]] if isinstance(entry.part, Text))
        for entry in moved:
            self.report(entry, "changed", "text is moved before the turn's calls")
        return [*entries[:first], *moved, *(entry for entry in entries[first:] if entry not in moved)]

    def write(self, system: list[PlannedPart], steps: list[PlannedMessage]) -> Json:
        items = [_message("system", system)] if system else []
        for step in steps:
            if step.role == "assistant":
                items += self._output_items(step.entries)
            elif step.has_results:
                items += map(self._answer, step.entries)
            else:
                items.append(_message(step.role, step.entries))
        return {"input": items}

    def _answer(self, entry: PlannedPart) -> Json:
        return answer(entry.tool_result, self._call_items[entry.call], partial(self.report, entry, "dropped"))

    def _output_items(self, entries: list[PlannedPart]) -> list[Json]:
        items: list[Json] = []
        for entry in entries:
            part, notes = entry.part, entry.notes
            rest = {key: value for key, value in notes.get("item", {}).items() if key not in _OUTPUT_ONLY}
            if isinstance(part, Reasoning):
                items.append(_reasoning_item(part, rest, notes.get("lengths")))
            elif isinstance(part, ToolUse):
                items.append(self._call_items.setdefault(entry, _call_item(part, rest)))
            elif isinstance(part, Media):
                for item in items:
                    if item.get("id") == notes["result_of"]:
                        item["result"] = base64_of(part)
            elif isinstance(part, Text) or "content" in notes:
                _add_content(items, entry, rest)
            else:
                items.append({key: value for key, value in rest.items() if value is not None})
        return items


def _type_of(entry: PlannedPart) -> str | None:
    return "message" if isinstance(entry.part, Text) else optional_str(entry.notes, "item", "type")


def _reasoning_ids(entries: list[PlannedPart]) -> set[str]:
    ids = (entry.part.item_id for entry in entries if isinstance(entry.part, Reasoning))
    return {id for id in ids if id is not None}


def _is_cut_message(entry: PlannedPart) -> bool:
    """A message that never got its id cannot be the follower of anything."""
    return (
        bool(entry.notes.get("after")) and isinstance(entry.part, Text) and not optional_str(entry.notes, "item", "id")
    )


def _message(role: str, entries: list[PlannedPart]) -> Json:
    parts = [entry.part for entry in entries if isinstance(entry.part, Text | Media)]
    if len(parts) == 1 and isinstance(parts[0], Text):
        return {"role": role, "content": parts[0].text}
    return {"role": role, "content": [input_content(part) for part in parts]}


def _add_content(items: list[Json], entry: PlannedPart, fields: Json) -> None:
    """Adds a text to the message that it came in, or starts one."""
    part, last = entry.part, items[-1] if items else {}
    if "id" not in fields:
        # Only a message with its id may have output content. Any other is plain text.
        phase = {"phase": fields["phase"]} if "phase" in fields else {}
        if text := part.as_text():
            if last.get("role") == "assistant" and "id" not in last and last.get("phase") == phase.get("phase"):
                last["content"] += text
            else:
                items.append({"type": "message", "role": "assistant", "content": text, **phase})
        return
    content: Json = entry.notes.get("content", {})
    if isinstance(part, Text) and part.refusal:
        content = {"type": "refusal", "refusal": part.text} | content
    elif isinstance(part, Text):
        content = {"type": "output_text", "text": part.text, "annotations": []} | content
    content.pop("parsed", None)
    if last.get("type") == "message" and last.get("id") == fields["id"]:
        last["content"].append(content)
    else:
        status = "incomplete" if part.status == "cut" or fields.get("status") == "incomplete" else "completed"
        items.append({"type": "message", "role": "assistant", **fields, "status": status, "content": [content]})


def _reasoning_item(part: Reasoning, rest: Json, lengths: list[int] | None) -> Json:
    item: Json = {"type": "reasoning", **({"id": part.item_id} if part.item_id else {}), "summary": [], **rest}
    if isinstance(part.text, Summary):
        item["summary"] = [{"type": "summary_text", "text": text} for text in part.text.parts]
    elif isinstance(part.text, Plain):
        ends = [0, *accumulate((lengths or [0])[:-1]), None]
        item["content"] = [{"type": "reasoning_text", "text": part.text.text[a:b]} for a, b in pairwise(ends)]
    return item | ({"encrypted_content": part.encrypted} if part.encrypted else {})


def _call_item(call: ToolUse, rest: Json) -> Json:
    kind = rest.get("type") or ("custom_tool_call" if isinstance(call.input, str) else "function_call")
    item: Json = {"type": kind, **rest}
    shape = CALLS[kind]
    item[id_key(item)] = call.id
    if shape.is_text:
        item |= {"name": call.name, shape.input_keys[0]: call.arguments}
    elif shape.field:
        item |= {shape.field: call.input} if call.input or shape.answer else {}
    elif isinstance(call.input, dict):
        item |= call.input
    if kind in ("function_call", "custom_tool_call"):
        item.pop("status", None)
    elif kind == "apply_patch_call":
        item["status"] = "completed"
    elif kind == "code_interpreter_call":
        item = {"code": None, "outputs": None} | item  # Required, though they may be null.
    return item
