"""The other direction. A browser posts its whole view of the conversation, of which only the news can be trusted."""

import json
from collections.abc import Collection
from typing import Any

from msgspec import Struct

from ..model import jsontext
from ..model.errors import BadInput, MisuseError
from ..model.limits import MIB
from ..model.parts import ToolResult, ToolUse
from ..model.turns import History, Message
from .call_ids import provider_id
from .content import input_or_text
from .pending import open_turn, pending_calls
from .posted import PostedCall, RequestError, read_ag_ui, read_content, read_vercel
from .protocols import Protocol, require_protocol


class ChatRequest(Struct, frozen=True, kw_only=True):
    """What is new in a request. The ids are the browser's own claims: authorise `thread_id` before using it."""

    # The user message to append to the history: tool results first, then the user's input. `None` if nothing is new.
    message: Message | None
    thread_id: str | None = None
    run_id: str | None = None
    # The page's id for the user's latest message, by which a repeated or edited one can be told.
    message_id: str | None = None
    # `useChat` asks for another answer to that message, which the server already has.
    regenerate: bool = False


def read_request(
    body: bytes | str | dict[str, Any],
    protocol: Protocol,
    history: History = (),
    *,
    browser_tools: Collection[str] | None = None,
    max_bytes: int = 32 * MIB,
) -> ChatRequest:
    """Takes the user's new input from a request, and the results of calls that are pending in `history`.

    Everything else is ignored. With `browser_tools`, so are results for tools of any other name.
    """
    require_protocol(protocol)
    if isinstance(browser_tools, str):
        raise MisuseError("browser_tools takes a collection of names, not one string")
    value = _parse(body, max_bytes)
    posted = read_vercel(value) if protocol == "vercel" else read_ag_ui(value)
    parts = (*_results(posted.calls, history, browser_tools), *posted.content)
    return ChatRequest(
        message=Message.user(*parts) if parts else None,
        thread_id=posted.thread_id,
        run_id=posted.run_id,
        message_id=posted.message_id,
        regenerate=posted.regenerate,
    )


def _parse(body: object, max_bytes: int) -> Any:
    if isinstance(body, dict | list):
        body = json.dumps(body)
    if isinstance(body, str):
        body = jsontext.mend(body).encode()
    if not isinstance(body, bytes | bytearray):
        raise MisuseError(f"read_request takes the request's body, not {type(body).__name__}")
    if len(body) > max_bytes:
        raise RequestError(f"the request is larger than the limit of {max_bytes:,} bytes (max_bytes)", 413)
    try:
        return jsontext.parse(bytes(body))
    except jsontext.NotJson:
        raise RequestError("the request is not JSON") from None
    except BadInput as bad:
        raise RequestError(f"the request is refused: {bad}") from None


def _results(posted: list[PostedCall], history: History, tools: Collection[str] | None) -> list[ToolResult]:
    turn, answered = open_turn(history)
    if turn is None:
        return []
    # An id may have been used before, so the turn's calls are paired with the page's from the end.
    calls = [part for part in turn.parts if isinstance(part, ToolUse)]
    by_id: dict[str, list[PostedCall]] = {}
    known = {call.id for call in calls}
    for candidate in posted:
        by_id.setdefault(candidate.id if candidate.id in known else provider_id(candidate.id), []).append(candidate)
    strangers = [candidate for shown, group in by_id.items() if shown not in known for candidate in group]
    pairs = {id(call): _take_match(call, by_id.get(call.id), strangers) for call in reversed(calls)}
    results = []
    for call in pending_calls(turn, answered):
        match = pairs[id(call)]
        if match and match.answered and match.name in (None, call.name) and (tools is None or call.name in tools):
            results.append(ToolResult(call.id, read_content(match.answer), match.is_error))
    return results


def _take_match(call: ToolUse, namesakes: list[PostedCall] | None, strangers: list[PostedCall]) -> PostedCall | None:
    if namesakes is not None:
        return namesakes.pop() if namesakes else None
    # The provider changed the id after the page had been given one.
    if strangers and strangers[-1].name == call.name and input_or_text(strangers[-1].arguments or "") == call.input:
        return strangers.pop()
    return None
