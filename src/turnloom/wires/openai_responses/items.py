"""One output item each, from its `added` event to its `done` event, whose copy of the item is final."""

from typing import Any

from ...assembly.builder import Builder
from ...assembly.drafts import Draft, GrowingDraft, TextDraft
from ...model import jsontext
from ...model.parts import SUMMARY_SEPARATOR, Media, PartStatus, Plain, Summary
from ..base.citations import annotation_citation
from ..base.fields import Json, arguments_text, blob, extras, mappings, optional_str, string
from ..base.starting import SIGNATURE_IN_ID, open_call
from .calls import CALLS, id_key, is_call, runs_on_server
from .notes import PartNotes


class Item:
    """An item of a type that we do not model, and the base of those that we do."""

    def __init__(self, builder: Builder, item: Json, after: str | None) -> None:
        self.builder = builder
        self.type = string(item, "type")
        self.ids = {optional_str(item, "id"), optional_str(item, "call_id")} - {None}
        self.after = after
        self.is_open = True
        self._start(item)

    def _start(self, item: Json) -> None:
        self.draft: Draft = self.builder.open_native(self.type, PartNotes(item=item, after=self.after))

    def append(self, channel: str, position: int, text: str) -> GrowingDraft | None:
        """Takes a delta. Returns the draft to which more deltas of the same channel and position can go as they are."""
        return None

    def settle(self, channel: str, position: int, text: str) -> None:
        """Takes the full text of a channel."""

    def finish(self, item: Json | None, status: PartStatus) -> None:
        """Ends the item, with its final copy if one came."""
        self.is_open = False
        if item is not None:
            self.ids |= {optional_str(item, "id"), optional_str(item, "call_id")} - {None}
        self._finish(item, status)

    def _finish(self, item: Json | None, status: PartStatus) -> None:
        if item is not None:
            self.draft.notes.item = item
        self.builder.finish(self.draft, status)


class MessageItem(Item):
    def _start(self, item: Json) -> None:
        self._fields = extras(item, ("type", "role", "content"))
        self._texts: dict[int, TextDraft] = {}

    def hold_place(self) -> None:
        """Another item begins, so this one must have a part to keep its place in the order."""
        if self.is_open and not self._texts:
            self.text_at(0, refusal=False)

    def text_at(self, position: int, *, refusal: bool) -> TextDraft:
        text = self._texts.get(position)
        if text is None:
            notes = PartNotes(item=self._fields, after=self.after, continues=bool(self._texts))
            text = self._texts[position] = self.builder.open_text(refusal=refusal, notes=notes)
        elif refusal and text.is_open:
            text.update(refusal=True)
        return text

    def append(self, channel: str, position: int, text: str) -> GrowingDraft | None:
        if channel not in ("output_text", "refusal"):
            return None
        draft = self.text_at(position, refusal=channel == "refusal")
        self.builder.append(draft, text)
        return draft

    def settle(self, channel: str, position: int, text: str) -> None:
        if channel in ("output_text", "refusal") and text:
            self.builder.rewrite(self.text_at(position, refusal=channel == "refusal"), text)

    def annotate(self, position: int, annotations: list[Json], *, replace: bool = False) -> None:
        text = self.text_at(position, refusal=False)
        content = text.notes.content
        if replace or "annotations" not in content:
            content["annotations"], text.citations = [], []
        content["annotations"] += annotations
        text.citations += filter(None, map(annotation_citation, annotations))

    def _finish(self, item: Json | None, status: PartStatus) -> None:
        if item is not None:
            self._fields.update(extras(item, ("type", "role", "content")))
            for position, content in enumerate(mappings(item, "content")):
                self._take_content(position, content)
        if not self._texts:
            self.text_at(0, refusal=False)
        for text in self._texts.values():
            self.builder.finish(text, status)

    def _take_content(self, position: int, content: Json) -> None:
        kind = string(content, "type")
        if kind not in ("output_text", "refusal", "text"):
            notes = PartNotes(item=self._fields, after=self.after, continues=bool(self._texts), content=content)
            self.builder.finish(self.builder.open_native(kind, notes))
            return
        refusal = kind == "refusal"
        whole = string(content, "refusal" if refusal else "text")
        if position not in self._texts and self._streamed_elsewhere(whole):
            return
        text = self.text_at(position, refusal=refusal)
        self.settle("refusal" if refusal else "output_text", position, whole)
        if annotations := mappings(content, "annotations"):
            self.annotate(position, annotations, replace=True)
        text.notes.content.update(extras(content, ("type", "text", "refusal", "annotations", "logprobs")))

    def _streamed_elsewhere(self, whole: str) -> bool:
        """Some servers number content across the whole response, so a lone part may have streamed at any position."""
        return len(self._texts) == 1 and 0 not in self._texts and next(iter(self._texts.values())).text() == whole


class ReasoningItem(Item):
    """Of the summary and the raw reasoning, the first to stream is the part's text. The other stays in the notes."""

    def _start(self, item: Json) -> None:
        # The ciphertext of an added item is provisional, and is never kept.
        self.draft = self._reasoning = self.builder.open_reasoning(item_id=optional_str(item, "id"))
        self._channel: str | None = None
        self._position = 0
        self._position_start = 0  # Where in the draft's pieces the text of `_position` begins.

    def append(self, channel: str, position: int, text: str) -> GrowingDraft | None:
        if not text or not self._claim(channel):
            return None
        if position != self._position:
            if self._reasoning.is_summary:
                self.builder.separate_summary(self._reasoning)
            self._position, self._position_start = position, len(self._reasoning.pieces)
        self.builder.append(self._reasoning, text)
        return self._reasoning

    def settle(self, channel: str, position: int, text: str) -> None:
        if position >= self._position and self._channel in (None, channel):
            streamed = "".join(self._reasoning.pieces[self._position_start :]) if position == self._position else ""
            if text.startswith(streamed):
                self.append(channel, position, text[len(streamed) :])

    def _claim(self, channel: str) -> bool:
        if self._channel is None and channel in ("reasoning_summary_text", "reasoning_text"):
            self._channel = channel
            self._reasoning.is_summary = channel == "reasoning_summary_text"
        return channel == self._channel

    def _finish(self, item: Json | None, status: PartStatus) -> None:
        reasoning = self._reasoning
        if item is not None:
            rest = extras(item, ("type", "id", "encrypted_content", "status"))
            summary, raw = ([string(p, "text") for p in mappings(item, key)] for key in ("summary", "content"))
            if any(summary) and self._claim("reasoning_summary_text"):
                self.builder.rewrite(reasoning, SUMMARY_SEPARATOR.join(filter(None, summary)))
                reasoning.update(text=Summary(tuple(summary)))
                del rest["summary"]
            elif any(raw) and self._claim("reasoning_text"):
                self.builder.rewrite(reasoning, "".join(raw))
                reasoning.update(text=Plain("".join(raw)))
                del rest["content"]
                reasoning.notes.lengths = [len(text) for text in raw] if len(raw) > 1 else []
            else:
                reasoning.notes.unlisted = bool(reasoning.pieces)
            reasoning.notes.item = {key: value for key, value in rest.items() if value != []}
            item_id = optional_str(item, "id") or reasoning.part.item_id
            reasoning.update(item_id=item_id, encrypted=string(item, "encrypted_content") or None)
        self.builder.finish(reasoning, status)


# Channels that stream one string inside a call's input: the key, and what stands before the string's first character.
_STRING_CHANNELS = {
    "code_interpreter_call_code": ("code", '"'),
    "apply_patch_call_operation_diff": ("diff", '"'),
    "shell_call_command": ("commands", '["'),
}
_TEXT_CHANNELS = ("function_call_arguments", "custom_tool_call_input", "mcp_call_arguments")


class CallItem(Item):
    def _start(self, item: Json) -> None:
        self._shape = shape = CALLS[self.type]
        self._added = item
        self._leading_keys: list[str] = []  # The keys that the deltas have spelled, in their order.
        self._position = 0
        self.draft = self._call = open_call(
            self.builder,
            optional_str(item, id_key(item)) or optional_str(item, "id"),
            string(item, "name") if shape.is_text else self.type,
            server=runs_on_server(item),
            is_free_text=self.type == "custom_tool_call" and not runs_on_server(item),
            notes=PartNotes(item=self._rest_of(item), after=self.after),
        )

    def append(self, channel: str, position: int, text: str) -> GrowingDraft | None:
        if channel in _TEXT_CHANNELS:
            self.builder.append(self._call, text)
            return self._call
        if channel in _STRING_CHANNELS and text:
            self.builder.append(self._call, self._lead_in(channel, position) + jsontext.dump(text)[1:-1])
        return None

    def _lead_in(self, channel: str, position: int) -> str:
        """The JSON before a streamed string, so that these calls' deltas add up to arguments like any other's."""
        if self._leading_keys:
            moved, self._position = position != self._position, position
            return '","' if moved else ""
        key, opener = _STRING_CHANNELS[channel]
        known = self._shape.input_of(self._added)
        before = {k: v for k, v in sorted(known.items()) if k != key and type(v) is str} if type(known) is dict else {}
        self._leading_keys, self._position = [*before, key], position
        return jsontext.dump(before | {key: 0}).removesuffix("0}") + opener

    def settle(self, channel: str, position: int, text: str) -> None:
        if channel in _TEXT_CHANNELS and text:
            self.builder.rewrite(self._call, text)

    def _finish(self, item: Json | None, status: PartStatus) -> None:
        call = self._call
        if item is not None:
            item = item | {"type": self.type}
            call.update(id=(optional_str(item, id_key(item)) or "").partition(SIGNATURE_IN_ID)[0] or call.part.id)
            if self._shape.is_text:
                call.update(name=string(item, "name") or call.part.name)
            call.notes.item = self._rest_of(item)
            if item.get("status") == "incomplete":
                status = "cut"
        if item is not None or not call.pieces:
            arguments = self._arguments(self._shape.input_of(item or self._added))
            self.builder.rewrite(call, arguments or call.text())
        self.builder.finish(call, status)
        if item is not None and self.type == "image_generation_call":
            self._take_image(item)

    def _arguments(self, value: Any) -> str:
        if type(value) is dict:
            # The spelling is ours, so it is made the same whether or not an SDK has reordered the keys.
            value = jsontext.parse(jsontext.dump_sorted(value).encode())
            value = {key: value[key] for key in self._leading_keys if key in value} | value
        return arguments_text(value)

    def _rest_of(self, item: Json) -> Json:
        # A call with no id of its own is known by its item's, so one that has the same in both must say so.
        id_field = "" if id_key(item) != "id" and item.get(id_key(item)) == item.get("id") else id_key(item)
        return extras(item, (id_field, *self._shape.input_keys, "name" if self._shape.is_text else ""))

    def _take_image(self, item: Json) -> None:
        if data := blob(optional_str(item, "result") or ""):
            del self._call.notes.item["result"]
            media = Media(f"image/{optional_str(item, 'output_format') or 'png'}", data)
            self.builder.finish(self.builder.open_media(media, PartNotes(result_of=self._call.part.id)))


def open_item(builder: Builder, item: Json, after: str | None) -> Item:
    kind = string(item, "type")
    cls = CallItem if is_call(item) else {"message": MessageItem, "reasoning": ReasoningItem}.get(kind, Item)
    return cls(builder, item, after)
