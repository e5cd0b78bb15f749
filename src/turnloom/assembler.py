"""Framing, a wire's reader and the builder, behind `feed`, `push` and `close`. There is no I/O here."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from .assembly.builder import Builder
from .assembly.drafts import CallDraft
from .framing.framer import DONE, Framer
from .framing.objects import payload_of
from .framing.opening import Opening
from .model import jsontext
from .model.errors import BadInput, Failure, MisuseError
from .model.events import Delta, Event, TurnFinished
from .model.limits import MAX_IDLE_EVENTS, Limits, event_too_large
from .model.turns import Turn, Usage
from .wires.failures import bare_message, is_transient, provider_failure, reported_error
from .wires.fields import Json
from .wires.reader import Reader, ReadOptions, ThinkTags
from .wires.table import Wire, likely_wire_of_error, wire_named, wire_of

Bytes = bytes | bytearray | memoryview
# Large input is framed a slice at a time, which stays in the CPU's cache and never copies the whole.
_SLICE = 64 * 1024
_DEFAULT_LIMITS = Limits()


class Assembler:
    """Builds one turn. Whatever a provider sends, no method raises: the turn's status and error say what happened.

    With `wire=None` the wire is told from the first event. `choice` picks one of several choices or candidates.
    On the Chat wire, `think_tags=True` turns a leading `<think>` block into reasoning, and `"open"` does so when
    the chat template has already supplied the opening tag.
    """

    def __init__(
        self,
        wire: str | None = None,
        provider: str | None = None,
        *,
        choice: int = 0,
        think_tags: ThinkTags = False,
        limits: Limits | None = None,
    ) -> None:
        if type(choice) is not int or choice < 0:
            raise MisuseError("choice must be a whole number, from 0")
        self._limits = limits or _DEFAULT_LIMITS
        self._options = ReadOptions(choice, think_tags)
        self._builder = Builder("", provider or "", self._limits.max_parts)
        self._opening = Opening(self._limits.max_event_bytes)
        self._framer: Framer | None = None
        self._reader: Reader | None = None
        self._read_delta: Callable[[bytes], Delta | None] = _no_shortcut
        self._room = self._limits.max_turn_bytes
        self._idle_events = 0
        self._recognised = False  # An event of the wire has come.
        self._unrecognised = False  # An event of no wire has come.
        self._stopped = False  # Further input is ignored.
        self._final: Turn | None = None
        self.failed = False
        """The turn has failed, so there is no point in reading on."""
        if wire is not None:
            self._use(wire_named(wire))

    def feed(self, chunk: Bytes) -> list[Event]:
        """Takes response bytes, split anywhere."""
        framer = self._framer
        if framer is None or type(chunk) is not bytes or not _SLICE >= (size := len(chunk)) <= self._room:
            return self._feed_with_care(chunk)
        self._room -= size
        events: list[Event] = []
        try:
            for payload in framer.feed(chunk):
                if (delta := self._read_delta(payload)) is not None:
                    events.append(delta)
                    continue
                self._read_payload(payload)
                events += self._drain()
                if self._stopped:
                    break
        except BadInput as bad:
            self._refuse(bad)
            events += self._drain()
        return events

    def push(self, event: object) -> list[Event]:
        """Takes one framed event: its JSON as bytes or text, a dict, or an SDK's object."""
        self._require_open()
        if self._stopped:
            return []
        try:
            payload = payload_of(event)
            self._room -= len(payload)
            if len(payload) > self._limits.max_event_bytes:
                raise event_too_large(self._limits.max_event_bytes)
            if self._room < 0:
                raise self._turn_too_large()
            if (delta := self._read_delta(payload)) is not None:
                return [delta]
            self._read_payload(payload)
        except BadInput as bad:
            self._refuse(bad)
        return self._drain()

    def close(self, error: Failure | None = None) -> list[Event]:
        """Says that no more input will come, and with `error`, why not. A second call returns nothing."""
        if self._final is not None:
            return []
        events: list[Event] = []
        try:
            if not self._stopped:
                torn = self._read_tail(events)
                self._conclude(error, torn=torn)
        except BadInput as bad:
            self._refuse(bad)
        self._stop()
        self._final = self.turn
        return [*events, *self._drain(), TurnFinished(self._final.to_public())]

    @property
    def turn(self) -> Turn:
        """The private turn so far. Parts that are still open show as cut."""
        return self._final or self._builder.snapshot(self._reader.usage() if self._reader else Usage())

    def partial_input(self, index: int) -> Any:
        """The arguments of the call at `index` as parsed so far, an open string included. They are for show only.

        Only new bytes are parsed, bad JSON just stops the value growing, and a value once returned never changes.
        """
        drafts = self._builder.drafts
        if not 0 <= index < len(drafts) or not isinstance(call := drafts[index], CallDraft):
            raise MisuseError(f"part {index} is not a tool call")
        return call.partial_input()

    @property
    def ended(self) -> bool:
        """The wire's end marker has come. Gemini has none: its turn ends with its bytes."""
        return self._reader is not None and self._reader.ended

    def resume(self) -> int | None:
        """Prepares for a Responses stream that was cut and is now fetched again, and returns its `starting_after`.

        Half an event is forgotten, and events that come twice are skipped. `None` means that there is nothing to
        resume from: the turn is over, or its events have no sequence numbers.
        """
        self._require_open()
        reader = self._reader
        if reader is None or reader.position is None or reader.ended or self._stopped:
            return None
        reader.resumed = True
        self._opening, self._framer = Opening(self._limits.max_event_bytes), None
        return reader.position

    # From bytes to payloads

    def _feed_with_care(self, chunk: Bytes) -> list[Event]:
        """All that is rare: misuse, the first bytes, large chunks and the size limit."""
        self._require_open()
        if not isinstance(chunk, Bytes):
            raise MisuseError(f"feed takes bytes, not {type(chunk).__name__}: use push for framed events")
        events: list[Event] = []
        for at in range(0, len(chunk), _SLICE):
            if self._stopped:
                break
            piece = bytes(chunk[at : at + _SLICE])
            fits = len(piece) <= self._room
            events += self._feed_piece(piece[: self._room])
            if not fits and not self._stopped:
                self._refuse(self._turn_too_large())
        return events + self._drain()

    def _feed_piece(self, piece: bytes, *, last: bool = False) -> list[Event]:
        if self._framer is not None:
            return self.feed(piece)
        self._room -= len(piece)
        try:
            opened = self._opening.feed(piece, last=last)
        except BadInput as bad:
            self._refuse(bad)
            return []
        if opened is None:
            return []
        self._framer, held = opened
        self._room += len(held)
        return self.feed(held)

    def _read_tail(self, events: list[Event]) -> bool:
        """Reads a last event that lacks its ending, and says whether the bytes stopped inside one."""
        if self._framer is None:
            events += self._feed_piece(b"", last=True)
        if (framer := self._framer) is None:
            return False
        for payload in framer.close():
            try:
                self._read_value(self._parse(payload))
            except jsontext.NotJson:
                return True
        return framer.torn

    # From payloads to the reader

    def _read_payload(self, payload: bytes) -> None:
        try:
            self._read_value(self._parse(payload))
        except jsontext.NotJson:
            raise BadInput("an event is not valid JSON") from None
        if not self._builder.events:
            self._idle_events += 1
            if self._idle_events > MAX_IDLE_EVENTS:
                raise BadInput(f"the stream has more than {MAX_IDLE_EVENTS:,} events with no content", "limit")

    def _parse(self, payload: bytes) -> Any:
        self._builder.mended.clear()
        if payload[:1] != b"{" and payload.strip() in (b"", DONE):
            return DONE if payload.strip() else None
        return jsontext.parse(payload, self._builder.mended)

    def _read_value(self, value: Any) -> None:
        for event in value if type(value) is list else (value,):
            if self._stopped:
                return
            if type(event) is dict:
                self._read_event(event)
            elif event is DONE and self._reader is not None:
                self._reader.read_done()
            if self._builder.status == "failed":
                self._stop()
        if self._reader is not None and self._recognised and not self._stopped:
            # The shortcut cannot join a surrogate pair, so it waits while half of one is held.
            self._read_delta = _no_shortcut if self._builder.halves_held else self._reader.read_delta

    def _read_event(self, event: Json) -> None:
        error = reported_error(event)
        if not self._recognised and not self._recognise(event):
            error = error or bare_message(event)
            if error and self._reader is None:
                self._use(likely_wire_of_error(event))
        reader = self._reader
        if reader is None or (reader.ended and not reader.reads_past_end):
            return
        if self._recognised:
            reader.read(event)
        if error:
            self._fail(provider_failure(error, self._opening.http_status))

    def _recognise(self, event: Json) -> bool:
        if self._reader is None or not self._reader.recognises(event):
            wire = wire_of(event)
            if wire is None:
                self._unrecognised = self._unrecognised or event.get("type") != "ping"
                return False
            if self._reader is not None:
                raise BadInput(f'this stream is of the wire "{wire.name}", not "{self._builder.wire}"')
            self._use(wire)
        self._recognised = True
        return True

    def _use(self, wire: Wire) -> None:
        self._builder.wire = wire.name
        self._builder.provider = self._builder.provider or wire.vendor
        self._reader = wire.reader(self._builder, self._options)

    # Endings

    def _conclude(self, error: Failure | None, *, torn: bool) -> None:
        reader = self._reader
        if self._stopped or self.ended:
            return
        if error is None and not torn and reader is not None:
            reader.read_eof()
        if self._builder.status != "incomplete" and error is None:
            return
        if error is None and (self._opening.http_status or 200) >= 300:
            error = Failure("unreadable", "the response has no error that could be read")
        elif error is None and self._unrecognised and not self._recognised:
            error = Failure("unreadable", f"the body is JSON, but not of {self._builder.wire or 'any known wire'}")
        elif error is None:
            empty = self._room == self._limits.max_turn_bytes
            error = Failure("cut", "the stream is empty" if empty else "the stream ended early", retryable=True)
        self._fail(error)

    def _refuse(self, bad: BadInput) -> None:
        if not self.ended:
            self._fail(bad.failure)
        self._stop()

    def _fail(self, failure: Failure) -> None:
        status = self._opening.http_status or 200
        if status >= 300 and failure.kind == "unreadable":
            message = f"HTTP {status}: {failure.message}"
            failure = replace(failure, message=message, http_status=status, retryable=is_transient(status))
        try:
            if self._reader is not None:
                self._reader.flush()
        except BadInput:
            pass  # Another limit, met while stopping for the first.
        self._builder.fail(failure)

    def _stop(self) -> None:
        self._stopped, self._framer, self._read_delta = True, None, _no_shortcut
        self.failed = self._builder.status == "failed"

    def _drain(self) -> list[Event]:
        events, self._builder.events = self._builder.events, []
        return events

    def _require_open(self) -> None:
        if self._final is not None:
            raise MisuseError("the assembler is closed: each turn needs a new one")

    def _turn_too_large(self) -> BadInput:
        limit = self._limits.max_turn_bytes
        return BadInput(f"the turn is larger than the limit of {limit:,} bytes (Limits.max_turn_bytes)", "limit")


def assemble(
    body: Bytes | Iterable[Bytes],
    wire: str | None = None,
    provider: str | None = None,
    *,
    choice: int = 0,
    think_tags: ThinkTags = False,
    limits: Limits | None = None,
) -> Turn:
    """The turn in a whole response body, streamed or not, or in its chunks. See `Assembler` for the options."""
    assembler = Assembler(wire, provider, choice=choice, think_tags=think_tags, limits=limits)
    for chunk in body if isinstance(body, Iterable) and not isinstance(body, Bytes) else (body,):
        if not isinstance(chunk, Bytes):
            raise MisuseError(f"assemble takes bytes, or an iterable of bytes, not {type(chunk).__name__}")
        for at in range(0, len(chunk), _SLICE):
            assembler.feed(chunk[at : at + _SLICE])
        if assembler.failed:
            break
    assembler.close()
    return assembler.turn


def _no_shortcut(payload: bytes) -> None:
    return None
