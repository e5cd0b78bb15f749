"""One turn's parts, shown in the order issued. This decides what to say; the page spells it."""

from dataclasses import dataclass, field
from itertools import takewhile

from ..assembly.builder import DERIVED_ID
from ..model.parts import Media, Part, Reasoning, Text, ToolUse
from ..model.turns import Turn
from ..wires.table import WIRES
from .call_ids import CallIds
from .calls import LiveCall
from .content import media_type_of, media_url, web_url
from .frames import delta
from .page import INTERRUPTED, Page, ProseKind, Ready, ShownCall

# How many deltas to hold while waiting for a late id. Some servers never send one.
_PATIENCE = 32
_WITHDRAWN = "The provider withdrew the call."


@dataclass(slots=True)
class Prose:
    key: str
    template: bytes
    sent: list[str] = field(default_factory=list)


class Step:
    def __init__(self, page: Page, number: int, wire: str, call_ids: CallIds, sources: dict[str, str]) -> None:
        self.prose: dict[int, Prose] = {}
        self.calls: dict[int, LiveCall] = {}
        self._page = page
        self._number = number
        self._ids_come_late = wire in WIRES and WIRES[wire].call_ids_come_late
        self._call_ids = call_ids
        self._sources = sources
        # Parts that have started but are not on the page: text with no delta yet, and calls with no name or id yet.
        self._unshown: dict[int, LiveCall | None] = {}
        self._running: list[ShownCall] = []  # Server calls that have finished, with nothing after them yet.

    def start_part(self, index: int, part: Part) -> bytes:
        if isinstance(part, ToolUse):
            call = self.calls[index] = LiveCall(part)
            may_change = not part.name or (self._ids_come_late and DERIVED_ID.fullmatch(part.id))
            waits = may_change or isinstance(next(reversed(self._unshown.values()), None), LiveCall)
            self._unshown[index] = call
            return b"" if waits else self._show_through(index)
        if isinstance(part, Text):
            self._unshown[index] = None
        return self._note_progress()

    def add_prose(self, index: int, kind: ProseKind, text: str) -> bytes:
        """A part shows from its first text on, so that one with only a signature never does."""
        if not text:
            return b""
        frames = self._show_through(index)
        if index not in self.prose:
            frames += self._open_prose(index, kind, self._key(index))
        self.prose[index].sent.append(text)
        return frames + delta(self.prose[index].template, text)

    def add_arguments(self, index: int, text: str) -> bytes:
        if (call := self.calls.get(index)) is None:
            return b""
        frames = call.add(text)
        return self._show_through(index) if call.shown is None and len(call.held) > _PATIENCE else frames

    def finish_part(self, index: int, part: Part) -> bytes:
        match part:
            case Text():
                return self._finish_prose(index, "text", part.text, part) + self._cite(part)
            case Reasoning():
                return self._finish_prose(index, "reasoning", part.display_text() or "", part)
            case ToolUse():
                return self._finish_call(index, part)
            case Media(status="done") if url := media_url(part):
                return self._show_through(index) + self._page.file(self._key(index), url, media_type_of(part))
        return b""

    def finish(self, turn: Turn) -> tuple[bytes, dict[str, list[ShownCall]]]:
        """The frames that settle every call, and by the provider's ids the calls that now await a result."""
        runnable = set(map(id, turn.tool_calls))
        frames: list[bytes] = []
        ready: list[Ready] = []
        awaiting: dict[str, list[ShownCall]] = {}
        for index, part in enumerate(turn.parts):
            call = self.calls.get(index)
            if call is None or call.shown is None or not isinstance(part, ToolUse):
                continue
            namesakes = awaiting.setdefault(part.id, [])
            if id(part) in runnable:
                namesakes.append(call.shown)
            elif not (part.server and part.status == "done" and turn.status == "complete"):
                frames.append(self._page.drop(call.shown, _why_not_runnable(part, turn)))
                continue
            ready.append(call.ready(call.shown))
        frames.append(self._page.announce(ready))
        frames += [self._page.result(call, _server_output()) for call, _, _ in ready if call.server]
        return b"".join(frames), awaiting

    def _key(self, index: int) -> str:
        return f"{self._number}-{index}"

    def _show_through(self, last: int) -> bytes:
        """Gives every waiting part up to `last` its place, since a page can only append."""
        frames = []
        for index, call in list(takewhile(lambda waiting: waiting[0] <= last, self._unshown.items())):
            if call is None:
                frames.append(self._open_prose(index, "text", self._key(index)))
            elif call.part.name:
                frames.append(self._open_call(index, call))
        return b"".join(frames)

    # Text and reasoning

    def _open_prose(self, index: int, kind: ProseKind, key: str) -> bytes:
        self._unshown.pop(index, None)
        frames, template = self._page.open_prose(key, kind)
        self.prose[index] = Prose(key, template)
        return frames

    def _finish_prose(self, index: int, kind: ProseKind, text: str, part: Part) -> bytes:
        self._unshown.pop(index, None)
        sent = "".join(self.prose[index].sent) if index in self.prose else ""
        frames = b""
        if text.startswith(sent):
            frames = self.add_prose(index, kind, text[len(sent) :])
        elif text.split() != sent.split():
            # A page cannot replace text, so the rewritten one follows its draft.
            frames = self._close_prose(index, kind, withdrawn=True)
            if text:
                frames += self._open_prose(index, kind, f"{self._key(index)}-rewritten")
                frames += self.add_prose(index, kind, text)
        return frames + self._close_prose(index, kind, withdrawn=part.status == "withdrawn")

    def _close_prose(self, index: int, kind: ProseKind, *, withdrawn: bool) -> bytes:
        if (prose := self.prose.pop(index, None)) is None:
            return b""
        frames = self._page.close_prose(prose.key, kind)
        return frames + self._page.withdraw_prose(prose.key, kind, "".join(prose.sent)) if withdrawn else frames

    def _cite(self, text: Text) -> bytes:
        frames = []
        for citation in text.citations:
            url = web_url(citation.url)
            if (source := url or citation.title) and source not in self._sources:
                key = self._sources[source] = f"{self._number}-source-{len(self._sources)}"
                frames.append(self._page.source(key, url, citation.title))
        return b"".join(frames)

    # Calls

    def _open_call(self, index: int, call: LiveCall) -> bytes:
        self._unshown.pop(index, None)
        shown = ShownCall(self._call_ids.take(call.part.id), call.part.name, call.part.server)
        frames, template = self._page.open_call(self._key(index), shown)
        return frames + call.show(shown, template)

    def _finish_call(self, index: int, part: ToolUse) -> bytes:
        call = self.calls.setdefault(index, LiveCall(part))
        call.part, frames = part, b""
        if call.shown is not None and call.shown.name != part.name:
            # A page cannot rename a call.
            frames = self._page.drop(call.shown, _WITHDRAWN)
            call = self.calls[index] = LiveCall(part)
        if call.shown is None:
            frames += self._show_through(index - 1) + self._open_call(index, call)
        assert call.shown is not None
        if part.server and part.input is not None:
            self._running.append(call.shown)
        return frames + call.catch_up(call.shown)

    def _note_progress(self) -> bytes:
        """The provider has moved on to something other than a call, so it has run the ones before."""
        ran, self._running = self._running, []
        for call in ran:
            call.output = _server_output()
        return b"".join(map(self._page.show_progress, ran))


def _server_output() -> dict[str, bool]:
    """The real output is private: a search result, for one, holds ciphertext."""
    return {"providerExecuted": True}


def _why_not_runnable(call: ToolUse, turn: Turn) -> str:
    if turn.status != "complete":
        return INTERRUPTED
    if call.status == "cut":
        return "The call was cut short."
    return "The call's arguments are not JSON." if call.status == "done" and call.input is None else _WITHDRAWN
