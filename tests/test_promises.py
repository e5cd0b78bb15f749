"""The design's promises, on whole, cut and damaged streams of every wire."""

import random

import pytest

import turnloom as tl
from turnloom.wires.table import WIRES

from .support.corpus import QUIRKS, recorded_cases
from .support.later_wires import encode
from .support.mutations import mutated
from .support.promises import check_body, check_events, check_turn, public_text
from .support.specimens import SECRET, SPECIMENS
from .support.synthetic import run

each_specimen = pytest.mark.parametrize(("wire", "provider", "events"), SPECIMENS.values(), ids=SPECIMENS)


@each_specimen
def test_a_whole_stream_is_complete_and_keeps_its_secrets(wire, provider, events):
    body = encode(events, wire)
    live, turn = check_body(body, wire, 1, provider=provider)
    assert turn.status == "complete"
    assert tl.assemble(body, provider=provider) == turn
    assert SECRET not in public_text(live, turn)
    assert tl.dumps([turn]).count(SECRET.encode()) == len({part[:3] for part in body.split(SECRET.encode())[1:]})


@each_specimen
def test_deltas_add_up_to_their_part(wire, provider, events):
    live, turn = run(encode(events, wire), wire)
    for index, part in enumerate(turn.parts):
        said = "".join(event.text for event in live if hasattr(event, "text") and event.index == index)
        whole = part.display_text() if isinstance(part, tl.Reasoning) else getattr(part, "arguments", part.as_text())
        assert said == (whole or "")


@each_specimen
def test_a_cut_at_any_byte_is_never_a_different_success(wire, provider, events):
    body = encode(events, wire)
    whole = tl.assemble(body, wire)
    for end in range(0, len(body), 3):
        live, turn = run(body[:end], wire)
        check_events(live, turn)
        assert turn.status != "failed"
        if turn.status == "complete":
            assert turn.parts == whole.parts
        else:
            assert (turn.tool_calls, turn.error.kind, turn.error.retryable) == ((), "cut", True)


@each_specimen
def test_dropped_repeated_reordered_and_retyped_events(wire, provider, events):
    for seed in range(120):
        rng = random.Random(seed)
        body = encode(mutated(events, wire, rng), wire)
        live, turn = check_body(body, wire, rng.randrange(1, 200), provider=provider)
        assert SECRET not in public_text(live, turn), seed


@each_specimen
def test_fields_in_places_where_they_do_not_belong(wire, provider, events):
    for seed in range(120):
        rng = random.Random(seed)
        body = encode(mutated(events, wire, rng, graft=True), wire)
        check_body(body, wire, rng.randrange(1, 200), provider=provider, think_tags=seed % 3 == 0)


def assert_shortcut_changes_nothing(bodies, monkeypatch):
    with_shortcut = [run(body, wire) for wire, body in bodies]
    for wire in WIRES.values():
        monkeypatch.setattr(wire.reader, "read_delta", lambda self, payload: None)
    for (wire, body), expected in zip(bodies, with_shortcut, strict=True):
        assert run(body, wire) == expected


def test_the_hot_path_is_only_a_shortcut(monkeypatch):
    bodies = [(wire, encode(events, wire)) for wire, _, events in SPECIMENS.values()]
    assert_shortcut_changes_nothing(bodies + [(case.wire, case.body) for case in QUIRKS], monkeypatch)


def test_the_hot_path_is_only_a_shortcut_on_recorded_streams(monkeypatch):
    assert_shortcut_changes_nothing([(case.wire, case.body) for case in recorded_cases()], monkeypatch)


def test_every_recorded_stream_is_told_from_its_first_event():
    for case in recorded_cases():
        turn = tl.assemble(case.body, provider=case.provider)
        assert turn == tl.assemble(case.body, case.wire, case.provider), case.name


@pytest.mark.parametrize("case", QUIRKS, ids=lambda case: case.name)
def test_quirk(case):
    live, turn = check_body(case.body, case.wire, 1)
    check_turn(turn)
    assert turn.status == case.expected["status"]
    expected = case.expected["parts"]
    assert turn.text == "".join(part["text"] for part in expected if part["kind"] == "text")
    thoughts = [part.display_text() for part in turn.parts if isinstance(part, tl.Reasoning) and part.display_text()]
    assert "".join(thoughts) == "".join(part["text"] for part in expected if part["kind"] == "reasoning")
    calls = [(part.name, part.input) for part in turn.parts if isinstance(part, tl.ToolUse) and not part.server]
    assert calls == [(part["name"], part["input"]) for part in expected if part["kind"] == "tool_call"]
    for secret in case.expected["opaque"]:
        assert secret in tl.dumps([turn]).decode() and secret not in public_text(live, turn)
