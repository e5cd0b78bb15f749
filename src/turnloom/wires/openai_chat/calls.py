"""Tool-call fragments, which dialects number, name and repeat in every possible way."""

from itertools import pairwise

from ...assembly.builder import Builder
from ...assembly.drafts import CallDraft, ReasoningDraft, parse_arguments
from ...model.jsontext import NotJson
from ..base.fields import Json, arguments_text, extras, mapping, optional_int, optional_str, string
from ..base.starting import SIGNATURE_IN_ID, open_call
from .blocks import signatures_in, unknown_fields_of
from .content import ContentTracker
from .notes import PartNotes, SignatureField

# A fragment's signatures by field, and the one packed into its id.
Signatures = tuple[dict[SignatureField, str], str]


class Calls:
    def __init__(self, builder: Builder, content: ContentTracker) -> None:
        self._builder = builder
        self._content = content
        self.by_index: dict[int | None, CallDraft] = {}
        self._by_id: dict[str, CallDraft] = {}
        self._all: list[CallDraft] = []
        self._unnumbered: set[CallDraft] = set()  # Calls whose id has not come.
        self._signatures: dict[CallDraft, ReasoningDraft] = {}
        self._executed: dict[int | None, CallDraft] = {}

    def read(self, fragment: Json, *, legacy: bool = False) -> None:
        is_custom = fragment.get("custom") is not None
        function = mapping(fragment, "custom" if is_custom else "function")
        id, _, packed = string(fragment, "id").partition(SIGNATURE_IN_ID)
        index, name = optional_int(fragment, "index"), string(function, "name")
        arguments = arguments_text(function.get("input" if is_custom else "arguments"))
        signatures = signatures_in(fragment), packed
        call = self._find(index, id, name, arguments)
        if call is None:
            if not (id or name or arguments):
                return
            call = self._open(id, name, signatures, is_free_text=is_custom)
            call.notes.legacy = legacy
        else:
            self._fill_in(call, id, name)
            if (signed := self._sign(call.part.id, signatures, self._signatures.get(call))) is not None:
                self._signatures[call] = signed
        self.by_index[index] = call
        call.notes.signed = call in self._signatures
        call.notes.call |= unknown_fields_of(fragment)
        self._builder.append(call, arguments)

    def _find(self, index: int | None, id: str, name: str, arguments: str) -> CallDraft | None:
        call = self.by_index.get(index)
        if call is not None and id in ("", call.part.id):
            # With no id to tell them apart, a named call whose arguments start afresh after whole ones is another.
            restarts = not id and name and call.part.name and (name != call.part.name or arguments[:1] in ("", "{"))
            return None if restarts and (name != call.part.name or arguments) and _is_whole(call) else call
        if id in self._by_id and (index is None or call is not None or not name):
            return self._by_id[id]
        if not name:
            return call or (self._all[-1] if self._all and not id else None)
        return call if call is not None and not call.part.name else None

    def _open(self, id: str, name: str, signatures: Signatures, *, is_free_text: bool) -> CallDraft:
        self._content.move_on()
        call_id = id or self._builder.derive_id(name)
        signed = self._sign(call_id, signatures, None)
        call = self._builder.open_call(call_id, name, is_free_text=is_free_text)
        self._all.append(call)
        self._by_id[call_id] = call
        if not id:
            self._unnumbered.add(call)
        if signed is not None:
            self._signatures[call] = signed
        return call

    def _fill_in(self, call: CallDraft, id: str, name: str) -> None:
        if not call.is_open:
            return
        if name and not call.part.name:
            call.update(name=name)
        if id and call in self._unnumbered and call not in self._signatures:
            self._unnumbered.remove(call)
            call.update(id=id)
            self._by_id[id] = call

    def _sign(self, call_id: str, signatures: Signatures, signed: ReasoningDraft | None) -> ReasoningDraft | None:
        by_field, packed = signatures
        signature = next(iter(by_field.values()), packed)
        if signature and (signed is None or signed.part.signature != signature):
            notes = PartNotes(fields=list(by_field), in_id=bool(packed))
            signed = self._builder.open_reasoning(signature=signature, bound_to=call_id, notes=notes)
            self._builder.finish(signed)
        return signed

    def read_executed(self, tool: Json) -> None:
        """A tool that Groq ran itself. It is announced, then repeated with its output."""
        index, name = optional_int(tool, "index"), optional_str(tool, "name") or optional_str(tool, "type") or "tool"
        arguments = arguments_text(tool.get("arguments"))
        call = self._executed.get(index)
        if call is None or (call.part.name, call.part.arguments) != (name, arguments):
            self._content.move_on()
            call = self._executed[index] = open_call(self._builder, None, name, server=True)
            self._builder.append(call, arguments)
            self._builder.finish(call)
        call.notes.executed = extras(tool, ("name", "arguments"))

    def repair_duplicated_arguments(self) -> None:
        """Mends arguments that a server sent twice over. Never call it after a token limit: they may just be cut."""
        for call in self._all:
            pieces = call.pieces
            if call.is_free_text or len(pieces) < 2 or _is_whole(call):
                continue
            cumulative = all(later.startswith(earlier) for earlier, later in pairwise(pieces))
            if cumulative or "".join(pieces[:-1]) == pieces[-1]:
                candidate = pieces[-1]
            elif pieces[0].strip() == "{}":
                candidate = "".join(pieces[1:])
            elif pieces[-1].strip() == "{}":
                candidate = "".join(pieces[:-1])
            else:
                continue
            if _parses(candidate):
                self._builder.rewrite(call, candidate)


def _is_whole(call: CallDraft) -> bool:
    return bool(call.pieces) and call.pieces[-1].rstrip().endswith("}") and _parses(call.text())


def _parses(arguments: str) -> bool:
    try:
        parse_arguments(arguments)
    except NotJson:
        return False
    return True
