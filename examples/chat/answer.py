"""The tool loop. The relay runs it, and tells the browser if it is stopped or raises."""

import asyncio
import logging
from collections.abc import AsyncIterator

from turnloom import Message, TurnError, ui

from . import tools
from .model import Model
from .store import Store

MAX_STEPS = 8
logger = logging.getLogger("chat")


async def answer(store: Store, model: Model, chat: str, question: str) -> AsyncIterator[bytes]:
    # Stored here, so that a question which the relay refuses leaves no trace.
    exchange, outcome = store.begin_exchange(chat, question), "failed"
    try:
        encoder = ui.VercelEncoder(message_id=exchange)
        yield encoder.start()
        for _ in range(MAX_STEPS):
            async with model.ask(store.history(chat)) as stream:
                try:
                    async for event in stream:
                        yield encoder.encode(event)
                finally:
                    store.add(exchange, stream.turn)
            if not stream.turn.tool_calls and stream.turn.stop_reason != "pause":
                outcome = "done"
                yield encoder.finish()
                return
            for call in stream.turn.tool_calls:
                result = await tools.run(call)
                store.add(exchange, Message.user(result))
                yield encoder.tool_result(result)
        yield encoder.fail(f"The model was still calling tools after {MAX_STEPS} steps.")
    except TurnError as error:
        logger.warning("%s", error)
        yield encoder.finish()  # An error, since the turn is not complete, without the provider's words.
    except asyncio.CancelledError:
        outcome = "stopped"
        raise
    finally:
        store.end_exchange(exchange, outcome)
