import json

import pytest

import turnloom as tl
from tests.support.recorded import BODIES, RECORDINGS, SIGNATURE
from tests.support.synthetic import Responses, turn_of

from . import hostile
from .commands import assert_one_line, run

TURN = tl.assemble(BODIES["anthropic"])
HISTORY = [tl.Message.system("Be brief."), tl.Message.user("Hi"), TURN, tl.Message.user("More")]


@pytest.fixture
def render(tmp_path, capsys):
    def render(data, *options):
        (tmp_path / "input").write_bytes(data if isinstance(data, bytes) else tl.dumps(data))
        return run(capsys, "render", tmp_path / "input", *options)

    return render


def assert_prints(result, request):
    assert (result.status, json.loads(result.out)) == (0, request.body)
    assert result.err.splitlines() == list(map(str, request.changes))


@pytest.mark.parametrize("wire", BODIES)
def test_the_body_goes_to_standard_output_and_the_changes_to_standard_error(render, wire):
    assert_prints(render(HISTORY, "--to", wire), tl.render(HISTORY, wire))


@pytest.mark.parametrize("suffix", ["sse", "jsonl"])
def test_a_stream_or_a_recording_is_a_history_of_one_turn(render, suffix):
    turn = tl.assemble((RECORDINGS / "synthetic-gemini.sse").read_bytes())
    result = render((RECORDINGS / f"synthetic-gemini.{suffix}").read_bytes(), "--to", "gemini")
    assert_prints(result, tl.render([turn], "gemini"))
    assert turn.parts[3].signature in result.out


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--provider deepseek", {"provider": "deepseek"}),
        ("--model claude-other", {"model": "claude-other"}),
        ("--cache 0 --cache -1", {"cache": [0, -1]}),
    ],
)
def test_flags_are_renders_options(render, flags, options):
    expected = tl.render(HISTORY, "anthropic", **options)
    assert expected != tl.render(HISTORY, "anthropic")
    assert_prints(render(HISTORY, "--to", "anthropic", *flags.split()), expected)


def test_stored_keeps_reasoning_that_is_only_an_id(render):
    history = [
        tl.Message.user("Hi"),
        turn_of(Responses.response(Responses.reasoning("rs_1", None), Responses.text("m", "A"))),
    ]
    assert "rs_1" not in render(history, "--to", "openai-responses").out
    assert "rs_1" in render(history, "--to", "openai-responses", "--stored").out


def test_a_streams_provider_decides_where_its_signature_may_go(render):
    flags = "--to", "anthropic", "--from-provider", "deepseek"
    assert_one_line(render(BODIES["anthropic"], *flags), 'came from "deepseek"')
    assert SIGNATURE in render(BODIES["anthropic"], *flags, "--provider", "deepseek").out
    assert SIGNATURE not in render(BODIES["anthropic"], *flags, "--provider", "anthropic").out


def test_strict_prints_no_body(render):
    result = render(HISTORY, "--to", "gemini", "--strict")
    assert_one_line(result, "cannot be sent unchanged")
    assert result.out == ""


def test_a_cut_stream_is_repaired_but_a_damaged_one_is_refused(render):
    cut = BODIES["anthropic"][: BODIES["anthropic"].rindex(b"event: content_block_stop")]
    assert_prints(render(cut, "--to", "anthropic"), tl.render([tl.assemble(cut)], "anthropic"))
    assert_one_line(render(cut + b"data: garbage\n\n", "--to", "anthropic"), "not valid JSON")


def test_a_damaged_history_is_one_line(render):
    assert_one_line(render(tl.dumps(HISTORY)[:-20], "--to", "gemini"), "stored history is not valid JSON")


def test_escape_sequences_are_json_escapes(render):
    result = render(hostile.COMPLETE, "--to", "gemini")
    assert json.loads(result.out) == tl.render([tl.assemble(hostile.COMPLETE)], "gemini").body
    assert not hostile.CONTROLS.search(result.out + result.err)
