"""Renders a history as the next request."""

from collections.abc import Iterable

from ..model.changes import Request, place
from ..model.errors import RenderError
from ..model.turns import Message, Turn
from ..wires.base.wire import Wire
from ..wires.base.writer import Target
from ..wires.table import wire_named
from .checks import checked
from .plan import Plan

_DAMAGE = (LookupError, TypeError, AttributeError)


def render(
    history: Iterable[Message | Turn],
    wire: str,
    provider: str | None = None,
    *,
    model: str | None = None,
    cache: Iterable[int] = (),
    stored: bool = False,
    strict: bool = False,
) -> Request:
    """The history as the body of a request on `wire`, with every change that it took.

    Opaque state goes only to the `provider` that issued it and, if `model` is given, to that model. `cache` lists
    the history positions to mark as prompt-cache points. `stored` says that OpenAI has stored the responses, so
    that a reasoning item's id is enough. With `strict`, any change raises `RenderError`.
    """
    known = wire_named(wire)
    items = checked(history)
    target = Target(known.name, provider or _default_provider(items, known), model, stored)
    positions = [_position(given, len(items)) for given in cache]
    try:
        request = _write(items, known, target, positions)
    except _DAMAGE as error:
        # Writers trust the state that their readers wrote, but a store or an edit may have changed it since.
        index = next((at for at, item in enumerate(items) if _is_damaged(item, known, target)), None)
        where = "the history" if index is None else place(index, None)
        raise RenderError(f"{where}: a part's state is damaged, or belongs to another part") from error
    if strict and (changes := request.changes):
        more = f" (and {len(changes) - 1} more)" if len(changes) > 1 else ""
        raise RenderError(f"the history cannot be sent unchanged: {changes[0]}{more}")
    return request


def _write(history: list[Message | Turn], wire: Wire, target: Target, cache: list[int]) -> Request:
    writer = wire.writer(target)
    plan = Plan(history, writer)
    if cache and writer.max_cache_points:
        plan.mark_cache(cache)
    body = writer.write(plan.system, plan.steps)
    changes = sorted(dict.fromkeys(writer.changes), key=lambda change: (change.message_index, change.part_index or 0))
    return Request(body, tuple(changes))


def _is_damaged(item: Message | Turn, wire: Wire, target: Target) -> bool:
    try:
        _write([item, Message.user("next")], wire, target, [])
    except _DAMAGE:
        return True
    return False


def _default_provider(history: list[Message | Turn], wire: Wire) -> str:
    latest = next((item for item in reversed(history) if isinstance(item, Turn) and item.wire == wire.name), None)
    if latest is not None and latest.provider != wire.vendor:
        raise RenderError(
            f'the latest {wire.name} turn came from "{latest.provider}": '
            f'say whom the request is for, with provider="{latest.provider}" or provider="{wire.vendor}"'
        )
    return wire.vendor


def _position(given: int, length: int) -> int:
    if not isinstance(given, int) or not -length <= given < length:
        raise RenderError(f"cache position {given!r} is not in a history of {length} messages")
    return given % length
