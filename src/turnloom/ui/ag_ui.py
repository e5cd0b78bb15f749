"""Spells AG-UI 1.0.

Its only way to close a call, `TOOL_CALL_END`, tells the page to run it, and a run cannot finish while a call is open.
So a call that must not run is abandoned: it gets an error as its result and stays open. If the response has to go on
after that, the run ends in `RUN_ERROR`, which may leave anything open, and starts again.
"""

from collections.abc import Sequence
from typing import Any

from ..model.parts import Media
from .content import media_type_of, media_url, result_piece
from .frames import Fields, delta_template, frame, present
from .page import Page, ProseKind, Ready, ShownCall
from .usage import token_counts

# The client ends the run over a frame that is any larger.
_MAX_FRAME = 10 * 1024 * 1024
_TOO_LARGE = "The result is too large to show."
_ABANDONED = "A tool call was left unfinished.", "tool_call_abandoned"
_CORRECTED = "The provider corrected a tool call.", "tool_call_corrected"
_SCOPES = {"text": ("TEXT_MESSAGE",), "reasoning": ("REASONING", "REASONING_MESSAGE")}
_ENDS = {f"{scope}_START": f"{scope}_END" for scopes in _SCOPES.values() for scope in scopes}


class AgUiPage(Page):
    def __init__(self, thread_id: str = "", run_id: str = "") -> None:
        super().__init__()
        self._thread_id = thread_id
        self._run_id = run_id
        self._step = ""
        # The message that a call may join without leaving its place in the order.
        self._parent: str | None = None
        self._open_call_ids: set[str] = set()

    def start(self) -> bytes:
        return frame("RUN_STARTED", threadId=self._thread_id, runId=self._run_id)

    def open_step(self, number: int) -> bytes:
        self._step, self._parent = f"step-{number}", None
        return self._shed_abandoned() + self._start_step()

    def open_prose(self, key: str, kind: ProseKind) -> tuple[bytes, bytes]:
        id = self._message_id(key)
        self._parent = id if kind == "text" else None
        *spans, message = _SCOPES[kind]
        self._owe(*(frame(f"{scope}_END", messageId=id) for scope in _SCOPES[kind]))
        starts = [frame(f"{span}_START", messageId=id) for span in spans]
        starts.append(frame(f"{message}_START", messageId=id, role="assistant" if kind == "text" else "reasoning"))
        return b"".join(starts), delta_template(f"{message}_CONTENT", "delta", messageId=id)

    def close_prose(self, key: str, kind: ProseKind) -> bytes:
        id = self._message_id(key)
        return self._pay(*(frame(f"{scope}_END", messageId=id) for scope in reversed(_SCOPES[kind])))

    def withdraw_prose(self, key: str, kind: ProseKind, text: str) -> bytes:
        return self._activity(f"{key}-withdrawn", "withdrawn", messageId=self._message_id(key))

    def open_call(self, key: str, call: ShownCall) -> tuple[bytes, bytes]:
        self._streaming[call.id] = call
        self._parent = self._parent or self._message_id(key)
        return self._start_call(call, self._parent), delta_template("TOOL_CALL_ARGS", "delta", toolCallId=call.id)

    def source(self, key: str, url: str | None, title: str | None) -> bytes:
        return self._activity(key, "source", url=url, title=title)

    def file(self, key: str, url: str, media_type: str) -> bytes:
        whole = self._activity(key, "file", url=url, mediaType=media_type)
        return whole if len(whole) <= _MAX_FRAME else self._activity(key, "file", mediaType=media_type)

    def finish(self) -> bytes:
        if self._open_call_ids and not self.turns[-1].tool_calls and self.turns[-1].stop_reason != "end":
            # The abandoned call was all that the turn had to offer.
            return self.stop(*_ABANDONED)
        return self._finish_run(present(type="success", pendingToolCallIds=list(self._unanswered) or None))

    def observe(self, fields: Fields) -> None:
        match fields:
            case {"type": "RUN_STARTED", "threadId": str(thread_id), "runId": str(run_id)}:
                self._thread_id, self._run_id, self.ended = thread_id, run_id, False
                self._unanswered |= self._streaming
                for forgotten in (self._owed, self._streaming, self._open_call_ids):
                    forgotten.clear()
            case {"type": "RUN_FINISHED" | "RUN_ERROR"}:
                self.ended = True
            case {"type": "STEP_STARTED", "stepName": str(name)}:
                self._owe(frame("STEP_FINISHED", stepName=name))
            case {"type": "STEP_FINISHED", "stepName": str(name)}:
                self._pay(frame("STEP_FINISHED", stepName=name))
            case {"type": str(kind), "messageId": str(id)} if kind in _ENDS:
                self._owe(frame(_ENDS[kind], messageId=id))
            case {"type": str(kind), "messageId": str(id)} if kind in _ENDS.values():
                self._pay(frame(kind, messageId=id))
            case {"type": "TOOL_CALL_START", "toolCallId": str(id), "toolCallName": str(name)}:
                self._unanswered.pop(id, None)
                self.open_call("", ShownCall(id, name))
            case {"type": "TOOL_CALL_END", "toolCallId": str(id)}:
                self._open_call_ids.discard(id)
                self._note_ready(id)
            case {"type": "TOOL_CALL_RESULT", "toolCallId": str(id)}:
                self._streaming.pop(id, None)
                self._unanswered.pop(id, None)

    def _announce(self, calls: Sequence[Ready]) -> bytes:
        frames = []
        if any(ready.correction is not None for ready in calls):
            # Arguments can be replaced only by starting the call again, and ending it first would run the wrong ones.
            frames += [self._restart(*_CORRECTED), self._start_step()]
        for call, _, correction in calls:
            if call.id not in self._open_call_ids:
                frames.append(self._start_call(call, None))
            if correction is not None:
                frames.append(frame("TOOL_CALL_ARGS", toolCallId=call.id, delta=correction))
            self._open_call_ids.remove(call.id)
            frames.append(frame("TOOL_CALL_END", toolCallId=call.id))
        return b"".join(frames)

    def _reject(self, call: ShownCall, reason: str) -> bytes:
        return self.result(call, call.output or reason, is_error=call.output is None)

    def _result(self, call: ShownCall, content: object, *, is_error: bool) -> bytes:
        shown = [_content_part(part) for part in content] if isinstance(content, tuple) else _lone_content(content)
        fields = {"messageId": self._message_id(f"result-{call.id}"), "toolCallId": call.id, "role": "tool"}
        metadata = {"isError": True} if is_error else None
        whole = frame("TOOL_CALL_RESULT", **fields, content=shown, metadata=metadata)
        if len(whole) <= _MAX_FRAME:
            return whole
        return frame("TOOL_CALL_RESULT", **fields, content=_TOO_LARGE, metadata=metadata)

    def _abort(self) -> bytes:
        return self._finish_run({"type": "cancelled"})

    def _fail(self, text: str, code: str | None) -> bytes:
        return frame("RUN_ERROR", message=text, code=code, usage=self._usage())

    def _finish_run(self, outcome: Fields) -> bytes:
        last = frame("RUN_FINISHED", threadId=self._thread_id, runId=self._run_id, outcome=outcome, usage=self._usage())
        return self._shed_abandoned() + last

    def _shed_abandoned(self) -> bytes:
        return self._restart(*_ABANDONED) if self._open_call_ids else b""

    def _restart(self, message: str, code: str) -> bytes:
        self._open_call_ids.clear()
        return frame("RUN_ERROR", message=message, code=code) + self.start()

    def _start_step(self) -> bytes:
        self._owe(frame("STEP_FINISHED", stepName=self._step))
        return frame("STEP_STARTED", stepName=self._step)

    def _start_call(self, call: ShownCall, parent: str | None) -> bytes:
        self._open_call_ids.add(call.id)
        return frame("TOOL_CALL_START", toolCallId=call.id, toolCallName=call.name, parentMessageId=parent)

    def _activity(self, key: str, type: str, **content: Any) -> bytes:
        self._parent = None
        id = self._message_id(key)
        return frame("ACTIVITY_SNAPSHOT", messageId=id, activityType=type, content=present(**content))

    def _message_id(self, key: str) -> str:
        # An id that an earlier run of the thread used would append to that run's message.
        return f"{self._run_id}-{key}"

    def _usage(self) -> list[Fields] | None:
        counted = ((turn, token_counts(turn.usage)) for turn in self.turns)
        return [
            present(provider=turn.provider, model=turn.model, **counts) for turn, counts in counted if counts
        ] or None


def _lone_content(content: object) -> str | list[Fields]:
    piece = result_piece(content)
    return piece if isinstance(piece, str) else [_content_part(piece)]


def _content_part(part: object) -> Fields:
    piece = result_piece(part)
    if not isinstance(piece, Media):
        return {"type": "text", "text": piece}
    url, media_type = media_url(piece) or "", media_type_of(piece)
    source = {"type": "url", "value": url} if piece.data is None else {"type": "data", "value": url.partition(",")[2]}
    kind = media_type.partition("/")[0]
    return {
        "type": kind if kind in ("image", "audio", "video") else "document",
        "source": source | {"mimeType": media_type},
    }
