"""Hands framed payloads to the right reader, and does what all wires share: detection, errors and endings."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from ..assembly.builder import Builder
from ..framing.framer import DONE
from ..model import jsontext
from ..model.errors import BadInput, Failure
from ..model.events import Delta
from ..model.limits import MAX_IDLE_EVENTS
from .base.failures import bare_message, is_transient, provider_failure, reported_error
from .base.fields import Json
from .base.reader import Reader, ReadOptions
from .base.wire import Wire
from .table import likely_wire_of_error, wire_of


class Dispatcher:
    """Its methods raise `BadInput`, which the caller passes to `reject`."""

    def __init__(self, builder: Builder, wire: Wire | None, options: ReadOptions) -> None:
        self.reader: Reader | None = None
        # The reader's shortcut, whenever it is safe to take. Try it before `read`.
        self.read_delta: Callable[[bytes], Delta | None] = _no_shortcut
        self.stopped = False  # Further input is ignored.
        self.http_status: int | None = None  # From headers that were saved above the body.
        self._builder = builder
        self._options = options
        self._idle_events = 0
        self._recognised = False  # An event of the wire has come.
        self._unrecognised = False  # An event of no wire has come.
        if wire is not None:
            self._use(wire)

    @property
    def ended(self) -> bool:
        return self.reader is not None and self.reader.ended

    def read(self, payload: bytes) -> None:
        if not self.read_if_whole(payload):
            raise BadInput("an event is not valid JSON")
        if not self._builder.events:
            self._idle_events += 1
            if self._idle_events > MAX_IDLE_EVENTS:
                raise BadInput(f"the stream has more than {MAX_IDLE_EVENTS:,} events with no content", "limit")

    def read_if_whole(self, payload: bytes) -> bool:
        """Reads a payload that the end of the bytes may have cut, and says whether it was whole."""
        self._builder.mended.clear()
        value: Any
        if payload[:1] != b"{" and payload.strip() in (b"", DONE):
            value = DONE if payload.strip() else None
        else:
            try:
                value = jsontext.parse(payload, self._builder.mended)
            except jsontext.NotJson:
                return False
        for event in value if type(value) is list else (value,):
            if self.stopped:
                break
            if type(event) is dict:
                self._read_event(event)
            elif event is DONE and self.reader is not None:
                self.reader.read_done()
            if self._builder.status == "failed":
                self.stop()
        if self.reader is not None and self._recognised and not self.stopped:
            # The shortcut cannot join a surrogate pair, so it waits while half of one is held.
            self.read_delta = _no_shortcut if self._builder.halves_held else self.reader.read_delta
        return True

    def conclude(self, error: Failure | None, *, torn: bool, empty: bool) -> None:
        """The input is over: for the reason `error`, or inside an event, or before it began."""
        if self.stopped or self.ended:
            return
        if error is None and not torn and self.reader is not None:
            self.reader.read_eof()
        if error is not None or self._builder.status == "incomplete":
            self._fail(error or self._why_unfinished(empty=empty))

    def reject(self, bad: BadInput) -> None:
        if not self.ended:
            self._fail(bad.failure)
        self.stop()

    def stop(self) -> None:
        self.stopped, self.read_delta = True, _no_shortcut

    def _read_event(self, event: Json) -> None:
        error = reported_error(event)
        if not self._recognised and not self._recognise(event):
            error = error or bare_message(event)
            if error and self.reader is None:
                self._use(likely_wire_of_error(event))
        reader = self.reader
        if reader is None or (reader.ended and not reader.reads_past_end):
            return
        if self._recognised:
            reader.read(event)
        if error:
            self._fail(provider_failure(error, self.http_status))

    def _recognise(self, event: Json) -> bool:
        if self.reader is None or not self.reader.recognises(event):
            wire = wire_of(event)
            if wire is None:
                self._unrecognised = self._unrecognised or event.get("type") != "ping"
                return False
            if self.reader is not None:
                raise BadInput(f'this stream is of the wire "{wire.name}", not "{self._builder.wire}"')
            self._use(wire)
        self._recognised = True
        return True

    def _use(self, wire: Wire) -> None:
        self._builder.wire = wire.name
        self._builder.provider = self._builder.provider or wire.vendor
        self.reader = wire.reader(self._builder, self._options)

    def _why_unfinished(self, *, empty: bool) -> Failure:
        if (self.http_status or 200) >= 300:
            return Failure("unreadable", "the response has no error that could be read")
        if self._unrecognised and not self._recognised:
            return Failure("unreadable", f"the body is JSON, but not of {self._builder.wire or 'any known wire'}")
        return Failure("cut", "the stream is empty" if empty else "the stream ended early", retryable=True)

    def _fail(self, failure: Failure) -> None:
        status = self.http_status or 200
        if status >= 300 and failure.kind == "unreadable":
            message = f"HTTP {status}: {failure.message}"
            failure = replace(failure, message=message, http_status=status, retryable=is_transient(status))
        if self.reader is not None:
            with suppress(BadInput):  # Another limit, met while stopping for the first.
                self.reader.flush()
        self._builder.fail(failure)


def _no_shortcut(payload: bytes) -> None:
    return None
