"""The tool loop. The relay runs it apart from any request, and cancels it for a stop or a shutdown."""

import asyncio
import logging
from collections.abc import AsyncIterator

from turnloom import History, Message, ToolResult, Turn, TurnError, ui
from turnloom.relay import cancel_reason

from . import tools
from .model import Model
from .store import Store

MAX_STEPS = 8
logger = logging.getLogger("chat")


async def answer(
    store: Store, model: Model, chat: str, stored: History, posted: ui.ChatRequest
) -> AsyncIterator[bytes]:
    """Saves only in here, so that a request which the relay refuses leaves no trace."""
    history, approvals, encoder = posted.history, posted.approvals, posted.encoder(client_version="7")
    if store.history(chat) != stored:  # Another worker's answer ended after this request was read.
        yield encoder.fail("This chat has changed.")
        return

    def save() -> None:
        store.save(chat, encoder.annotate(history))

    def mark(outcome: str) -> bytes:
        return encoder.metadata({"outcome": outcome})

    try:
        opening = encoder.replay() + mark("running")
        save()
        yield opening
        for step in range(MAX_STEPS + 1):
            for call in ui.pending_calls(history):
                approved = approvals.get(call.id) if call.name in tools.NEEDS_APPROVAL else True
                if approved is None:
                    yield encoder.request_approval(call)
                    continue
                result = await tools.run(call) if approved else ToolResult.error(call.id, "The user said no.")
                history.append(Message.user(result))
                yield encoder.tool_result(result) if approved else encoder.deny(call)
                save()
            if step == MAX_STEPS or not ui.needs_turn(history):
                break
            approvals = {}  # They were for the last turn, and the next may reuse its ids.
            async with model.ask(history) as stream:
                try:
                    async for event in stream:
                        yield encoder.encode(event)
                finally:
                    history.append(stream.turn)
            save()
        if ui.needs_turn(history):
            yield mark("failed") + encoder.fail(f"The model was still calling tools after {MAX_STEPS} steps.")
        else:
            yield mark(outcome_of(history)) + encoder.finish()
    except TurnError as error:
        logger.warning("%s", error)
        yield (
            mark("failed") + encoder.finish()
        )  # An error, since the turn is not complete, without the provider's words.
    except asyncio.CancelledError:
        if cancel_reason() == "stopped":
            yield mark("stopped") + encoder.abort()
        raise
    except Exception:
        yield mark("failed")
        raise
    finally:
        save()


def outcome_of(history: History) -> str:
    turn = next(entry for entry in reversed(history) if isinstance(entry, Turn))
    if turn.stop_reason in ("length", "refusal"):
        return turn.stop_reason
    if turn.stop_reason == "tool_use" and not turn.tool_calls:
        return "failed"
    return "done" if turn.text.strip() or turn.tool_calls else "empty"
