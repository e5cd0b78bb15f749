"""Ending a response from its bytes alone."""

import pytest

from turnloom.ui.ending import ending

from .scenarios import ASK, ASK_CUT, RESULT, SCENARIOS, SEARCHING
from .support import PROTOCOLS, events_of, play, read, ready_ids, through_clients

SCRIPTS = [
    [ASK_CUT, ASK, RESULT, events_of(SEARCHING), "finish"],
    SCENARIOS["arguments rewritten at the end"].script,
    SCENARIOS["an abort in a call"].script,
]


def prefixes(body):
    """The body up to the end of each of its frames."""
    return [body[: at + 2] for at in range(len(body)) if body.startswith(b"\n\n", at)]


def test_the_clients_accept_an_ending_after_any_frame():
    bodies = {
        protocol: {
            (sent, error): sent + ending(sent, error=error)
            for script in SCRIPTS
            for sent in prefixes(play(protocol, *script))
            for error in (None, "The worker died.")
        }
        for protocol in PROTOCOLS
    }
    for protocol, verdicts in through_clients(bodies).items():
        for (sent, error), verdict in verdicts.items():
            body, last = bodies[protocol][sent, error], read(sent)[-1]["type"]
            assert verdict["error"] is None, body.decode()
            if last in ("finish", "abort", "RUN_FINISHED", "RUN_ERROR"):
                assert body == sent
            else:
                assert verdict["end"] == ("error" if error else "abort"), body.decode()
            assert ready_ids(protocol, body) == ready_ids(protocol, sent)
            assert ending(body, error=error) == b""


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("method", "error"), [("abort", None), ("fail", "It broke.")])
def test_it_says_what_the_encoder_would_have(protocol, method, error):
    for count in range(1, len(ASK)):
        sent = play(protocol, ASK[:count])
        assert sent + ending(sent, error=error) == play(protocol, ASK[:count], method)


def test_half_a_frame_is_never_a_success():
    bodies = {}
    for protocol in PROTOCOLS:
        body = play(protocol, ASK, "finish")
        halves = [body[:at] for at in range(len(prefixes(body)[0]), len(play(protocol, ASK)) + 30, 23)]
        bodies[protocol] = {sent: sent + ending(sent, error="The worker died.") for sent in halves}
    for verdicts in through_clients(bodies).values():
        assert all(verdict["error"] or verdict["end"] == "error" for verdict in verdicts.values())


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("missing", [1, 2])
def test_a_frame_that_lacks_only_its_blank_line_is_whole(protocol, missing):
    sent = play(protocol, ASK[:3])
    assert sent[:-missing] + ending(sent[:-missing], error=None) == sent + ending(sent, error=None)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_applications_own_frames_and_comments_are_passed_over(protocol):
    sent = play(protocol, ASK[:3])
    own = b'data: {"type":"data-weather","data":1}\n\n: ping\n\ndata: {"type":["odd"]}\n\n'
    assert ending(b": hello\n\n" + sent + own, error=None) == ending(sent, error=None)


@pytest.mark.parametrize(
    "sent", [b"", b"\n\n", b"plain text", b"\xff\x00", b"data: 1\n\n", b'data: {"type":"message_start"}\n\n']
)
def test_other_bytes_get_no_ending(sent):
    assert ending(sent, error="The worker died.") == b""
