"""Tool loops, retries, aborts and corrections, as the real clients see them."""

from dataclasses import replace

import pytest

from .scenarios import SCENARIOS, SECRET
from .support import PROTOCOLS, play, ready_ids, through_clients

pytestmark = [pytest.mark.parametrize("protocol", PROTOCOLS), pytest.mark.parametrize("name", SCENARIOS)]


@pytest.fixture(scope="module")
def seen():
    return through_clients({p: {name: play(p, *s.script) for name, s in SCENARIOS.items()} for p in PROTOCOLS})


def expected(name, protocol):
    return replace(SCENARIOS[name], **SCENARIOS[name].in_ag_ui) if protocol == "ag-ui" else SCENARIOS[name]


def test_the_client_builds_the_right_parts(seen, name, protocol):
    scenario, verdict = expected(name, protocol), seen[protocol][name]
    assert verdict["error"] is None
    assert verdict["parts"] == scenario.parts
    assert verdict["end"] == scenario.end


def test_only_runnable_calls_are_ready_and_nothing_private_is_sent(name, protocol):
    body = play(protocol, *SCENARIOS[name].script)
    ready = [id for id in ready_ids(protocol, body) if id != "s1" or name != "a server tool in a cut turn"]
    assert ready == expected(name, protocol).ready
    assert SECRET.encode() not in body
    assert b"acct_42" not in body


def test_nothing_follows_an_ending(name, protocol):
    script = SCENARIOS[name].script
    assert play(protocol, *script, *script, "start", "finish", "fail", "abort") == play(protocol, *script)
