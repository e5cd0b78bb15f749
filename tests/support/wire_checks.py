"""What every stream must satisfy, and small ways to render and to damage one."""

import random

import turnloom as tl
from turnloom.wires.table import WIRES

from .later_wires import encode
from .mutations import mutated
from .promises import check_events, check_renders, check_turn
from .synthetic import run


def read(events, wire, **options):
    """The turn, once it has been shown to keep the promises about events and storage."""
    live, turn = run(encode(events, wire), wire, **options)
    assert_sound(live, turn)
    return turn


def assert_sound(live, turn):
    check_events(live, turn)
    check_turn(turn)


def assert_shortcut_changes_nothing(bodies, wire, monkeypatch):
    with_shortcut = [run(body, wire) for body in bodies]
    with monkeypatch.context() as patch:
        patch.setattr(WIRES[wire].reader, "read_delta", lambda self, payload: None)
        assert [run(body, wire) for body in bodies] == with_shortcut


def answered(turn):
    results = [tl.ToolResult(call.id, "ok") for call in turn.tool_calls]
    return [tl.Message.user("hi"), turn, tl.Message.user(*results or ["go on"])]


def reasons(request):
    return [change.reason for change in request.changes]


def damaged(events, wire, count):
    rng = random.Random(wire)
    return [mutated(events, wire, rng, graft=True) for _ in range(count)]


def assert_survives_damage(events, wire, monkeypatch, count=400):
    bodies = [encode(variant, wire) for variant in damaged(events, wire, count)]
    for body in bodies:
        live, turn = run(body, wire)
        assert_sound(live, turn)
        check_renders(turn, [wire])
    assert_shortcut_changes_nothing(bodies, wire, monkeypatch)
