"""What every stream must satisfy, and small ways to render and to damage one."""

import copy
import random

import turnloom as tl
from turnloom.wires.table import WIRES

from .later_wires import encode
from .synthetic import run


def read(events, wire, **options):
    """The turn, once it has been shown to keep the promises about events and storage."""
    live, turn = run(encode(events, wire), wire, **options)
    assert_sound(live, turn)
    return turn


def assert_sound(live, turn):
    assert [e.index for e in live if isinstance(e, tl.PartStarted)] == list(range(len(turn.parts)))
    finished = sorted((e for e in live if isinstance(e, tl.PartFinished)), key=lambda event: event.index)
    assert [event.part for event in finished] == list(turn.to_public().parts)
    assert tl.loads(tl.dumps([turn])) == [turn]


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


def damaged(events, count, seed):
    """Seeded variants of a stream, with events dropped, repeated or moved, and values of other shapes swapped in."""
    rng = random.Random(seed)
    events = [event for event in events if isinstance(event, dict)]
    odd = [None, "", "x", "\ud83d", 0, -1, 1.5, True, [], [1], [{}], {}, {"type": []}, {"text": 1}]
    for _ in range(count):
        variant = copy.deepcopy(events)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(variant))
            if rng.random() < 0.4:
                moved = variant.pop(at)
                for _ in range(rng.randrange(3)):
                    variant.insert(rng.randrange(len(variant) + 1), copy.deepcopy(moved))
            else:
                holder, key = rng.choice(list(_slots(variant[at])))
                other, other_key = rng.choice(list(_slots(rng.choice(variant))))
                holder[key] = copy.deepcopy(rng.choice(odd) if rng.random() < 0.6 else other[other_key])
        yield variant


def assert_survives_damage(events, wire, monkeypatch, count=400):
    bodies = [encode(variant, wire) for variant in damaged(events, count, wire)]
    for body in bodies:
        live, turn = run(body, wire)
        assert_sound(live, turn)
        tl.render(answered(turn), wire)
    assert_shortcut_changes_nothing(bodies, wire, monkeypatch)


def _slots(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from _slots(node[key])
