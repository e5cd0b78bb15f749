"""Every stream that we have, whole and cut short, through both real clients."""

import random

import pytest

import turnloom as tl
from tests.support.corpus import QUIRKS, recorded_cases
from tests.support.synthetic import run
from turnloom import ui
from turnloom.wires.table import WIRES

from .support import PROTOCOLS, clients, read, ready_ids, through_clients


def parts_to_show(events, turn):
    """Worked out from the events and the turn alone. A rewritten text follows its draft."""
    streamed, parts = {}, []
    for event in events:
        if isinstance(event, tl.TextDelta | tl.ReasoningDelta):
            streamed[event.index] = streamed.get(event.index, "") + event.text
    for index, part in enumerate(turn.parts):
        if isinstance(part, tl.ToolUse):
            parts.append({"kind": "tool_call", "id": part.id, "name": part.name, "input": part.input})
        elif isinstance(part, tl.Text | tl.Reasoning):
            draft, text = streamed.get(index, ""), part.as_text() if part.kind == "text" else part.display_text()
            versions = [text] if (text or "").startswith(draft) else [draft, text]
            if len(versions) == 2 and draft.split() == (text or "").split():
                versions = [draft]
            parts += [{"kind": part.kind, "text": version} for version in versions if version]
    return parts


def check(name, events, turn, bodies, seen):
    for protocol in PROTOCOLS:
        assert seen[protocol]["ok"], (name, protocol, seen[protocol]["error"])
    # AG-UI cannot replace arguments, so there a corrected call fails and is shown again under a new id.
    results = read(bodies["ag-ui"], "TOOL_CALL_RESULT")
    replaced = {frame["toolCallId"] for frame in results if frame["content"] == "The provider withdrew the call."}
    replaced -= {frame["toolCallId"] for frame in read(bodies["vercel"], "tool-input-error")}
    in_ag_ui = [part for part in seen["ag-ui"]["parts"] if part.get("id") not in replaced]
    in_ag_ui = [part | {"id": part["id"].partition("~")[0]} if replaced and "id" in part else part for part in in_ag_ui]
    assert seen["vercel"]["parts"] == in_ag_ui, name

    expected = parts_to_show(events, turn)
    assert len(seen["vercel"]["parts"]) == len(expected), name
    for part, wanted in zip(seen["vercel"]["parts"], expected, strict=True):
        if wanted["kind"] == "tool_call":
            # A call with no input shows as much of it as arrived.
            shown_input = None if wanted["input"] is None else part["input"]
            part = part | {"id": part["id"].partition("~")[0], "input": shown_input}
        assert part == wanted, name

    complete = turn.status == "complete"
    assert seen["vercel"]["end"] == seen["ag-ui"]["end"] == ("finish" if complete else "error"), name

    ran = {part.id for part in turn.parts if isinstance(part, tl.ToolUse) and part.server}
    for protocol in PROTOCOLS:
        ready = [id.partition("~")[0] for id in ready_ids(protocol, bodies[protocol])]
        assert [id for id in ready if id not in ran] == [call.id for call in turn.tool_calls], (name, protocol)


@pytest.mark.parametrize("wire", ["quirks", *WIRES])
def test_both_clients_build_the_turn_from_every_stream_whole_and_cut(wire):
    clients()
    cases = QUIRKS if wire == "quirks" else recorded_cases(wire)
    assert cases
    turns, bodies = {}, {protocol: {} for protocol in PROTOCOLS}
    for case in cases:
        cut = random.Random(case.name).randrange(len(case.body) // 8, len(case.body))
        for size in (len(case.body), cut):
            name = f"{case.name}[:{size}]"
            events, _ = turns[name] = run(case.body[:size], case.wire, provider=case.provider)
            for protocol in PROTOCOLS:
                body = bodies[protocol][name] = b"".join(ui.encode(events, protocol))
                assert not [value[:12] for value in case.expected["opaque"] if value[:32].encode() in body], name
    seen = through_clients(bodies)
    for name, (events, turn) in turns.items():
        check(name, events, turn, {p: bodies[p][name] for p in PROTOCOLS}, {p: seen[p][name] for p in PROTOCOLS})
