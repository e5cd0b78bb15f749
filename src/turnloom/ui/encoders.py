"""The encoders. Each spans one response to a browser, however many turns and tool results that takes."""

from collections.abc import Callable

from ..model.errors import Failure, MisuseError
from ..model.events import (
    Event,
    PartFinished,
    PartStarted,
    ReasoningDelta,
    TextDelta,
    ToolInputDelta,
    TurnFinished,
    TurnStarted,
)
from ..model.parts import ToolResult, ToolUse
from ..model.turns import History, Turn
from .ag_ui import AgUiPage
from .call_ids import CallIds
from .frames import delta
from .page import Page, ShownCall
from .pending import open_turn
from .step import Prose, Step
from .vercel import VercelPage

ErrorText = Callable[[Failure], str]
_UNFINISHED = Failure("cut", "the turn had not finished", retryable=True)


def _generic_error_text(failure: Failure) -> str:
    return "The response was cut short." if failure.kind in ("cut", "transport") else "The model could not respond."


class Encoder:
    """Every method returns whole frames, or `b""` if there is nothing to send, as there never is after an ending."""

    def __init__(self, page: Page, history: History, error_text: ErrorText | None) -> None:
        self.headers = dict(page.headers)
        """The headers of the HTTP response."""
        self._page = page
        self._error_text = error_text or _generic_error_text
        self._started = False
        self._failure: Failure | None = None  # Why the latest step is not complete.
        self._steps = 0
        self._step: Step | None = None
        self._prose: dict[int, Prose] = {}
        self._call_ids = CallIds()
        self._sources: dict[str, str] = {}
        self._awaiting: dict[str, list[ShownCall]] = {}
        self._recall(history)

    def start(self) -> bytes:
        """Opens the response. Any other method does so too: call this one to answer before the provider has."""
        if self._started:
            return b""
        self._started = True
        return self._page.start()

    def encode(self, event: Event) -> bytes:
        """`TurnFinished` ends a step, not the response. Only then, and if the turn is complete, are calls ready."""
        if (type(event) is TextDelta or type(event) is ReasoningDelta) and (prose := self._prose.get(event.index)):
            prose.sent.append(event.text)
            return delta(prose.template, event.text)
        if type(event) is ToolInputDelta and self._step is not None:
            return self._step.add_arguments(event.index, event.text)
        return self._encode_with_care(event)

    def tool_result(self, result: ToolResult) -> bytes:
        """Answers the latest call of that id which awaits a result. If the page has none, nothing is sent."""
        if self._page.ended or not (calls := self._awaiting.get(result.tool_use_id)):
            return b""
        return self.start() + self._page.result(calls.pop(0), result.content, is_error=result.is_error)

    def finish(self) -> bytes:
        """Ends the response: as a success if its last turn is complete, and otherwise as an error."""
        if (failure := self._failure) is not None:
            return self._end(lambda: self._page.stop(self._error_text(failure), failure.kind))
        return self._end(self._page.finish)

    def fail(self, text: str) -> bytes:
        """Ends the response as an error. The browser gets `text` as it is."""
        return self._end(lambda: self._page.stop(str(text)))

    def abort(self) -> bytes:
        """Ends the response because the user stopped it."""
        return self._end(lambda: self._page.stop(None))

    def _encode_with_care(self, event: Event) -> bytes:
        if not isinstance(event, Event):
            raise MisuseError(f"encode takes a stream's events, not {type(event).__name__}")
        if self._page.ended:
            return b""
        frames, step = self.start(), self._step
        if step is None or isinstance(event, TurnStarted):
            self._steps += 1
            frames += self._page.close_step() + self._page.open_step(self._steps)
            wire = event.wire if isinstance(event, TurnStarted) else ""
            step = self._step = Step(self._page, self._steps, wire, self._call_ids, self._sources)
            self._prose, self._failure = step.prose, _UNFINISHED
        match event:
            case PartStarted(index, part):
                frames += step.start_part(index, part)
            case TextDelta(index, text):
                frames += step.add_prose(index, "text", text)
            case ReasoningDelta(index, text):
                frames += step.add_prose(index, "reasoning", text)
            case PartFinished(index, part):
                frames += step.finish_part(index, part)
            case TurnFinished(turn):
                frames += self._finish_step(step, turn)
        return frames

    def _finish_step(self, step: Step, turn: Turn) -> bytes:
        frames, awaiting = step.finish(turn)
        self._awaiting |= awaiting
        self._page.turns.append(turn)
        self._step, self._prose = None, {}
        self._failure = None if turn.status == "complete" else turn.error or _UNFINISHED
        return frames + self._page.close_step()

    def _end(self, ending: Callable[[], bytes]) -> bytes:
        if self._page.ended:
            return b""
        frames = ending()
        self._page.ended, self._step, self._prose = True, None, {}
        return self.start() + frames

    def _recall(self, history: History) -> None:
        """Learns which call ids the page already has, and which of its calls may still get a result."""
        turns = [entry for entry in history if isinstance(entry, Turn)]
        calls = (part for turn in turns for part in turn.parts if isinstance(part, ToolUse))
        shown = {id(call): ShownCall(self._call_ids.take(call.id), call.name) for call in calls}
        self._steps = len(turns)
        last, _ = open_turn(history)
        for call in last.tool_calls if last else ():
            self._awaiting.setdefault(call.id, []).append(shown[id(call)])


class VercelEncoder(Encoder):
    """Encodes for the Vercel AI SDK's `useChat`. With no `message_id`, the client picks one or continues its last.

    `history` is the conversation before this response. With it, call ids stay unique on the page even if the provider
    repeats them. `error_text` words a failed turn for the browser, which by default learns nothing of the provider's.
    """

    def __init__(
        self, message_id: str | None = None, *, history: History = (), error_text: ErrorText | None = None
    ) -> None:
        super().__init__(VercelPage(message_id), history, error_text)


class AgUiEncoder(Encoder):
    """Encodes for AG-UI. `run_id` must be new to the thread. See `VercelEncoder` for the options."""

    def __init__(
        self, thread_id: str, run_id: str, *, history: History = (), error_text: ErrorText | None = None
    ) -> None:
        if not isinstance(thread_id, str) or not isinstance(run_id, str):
            raise MisuseError("thread_id and run_id must be strings")
        super().__init__(AgUiPage(thread_id, run_id), history, error_text)
