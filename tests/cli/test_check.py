import codecs
import json

import pytest

import turnloom as tl

from ..support.requests import REQUESTS, chat_call, says
from .commands import assert_one_line, run

UNANSWERED = [says("user", "Hi"), {"role": "assistant", "tool_calls": [chat_call("call_1")]}, says("user", "Well?")]


@pytest.fixture
def saved(tmp_path):
    def save(value):
        file = tmp_path / "request.json"
        file.write_bytes(codecs.BOM_UTF8 + json.dumps(value, indent=2).replace("\n", "\r\n").encode())
        return file

    return save


@pytest.mark.parametrize("wire", REQUESTS)
def test_a_sound_request_passes_in_silence_and_renders_to_itself(wire, saved, capsys):
    file = saved(REQUESTS[wire])
    result = run(capsys, "check", file)
    assert (result.status, result.out, result.err) == (0, "", "")
    result = run(capsys, "render", file, "--to", wire)
    assert (result.status, json.loads(result.out), result.err) == (0, REQUESTS[wire], "")


def test_problems_are_printed_with_their_place_and_rule(saved, capsys):
    result = run(capsys, "check", saved(UNANSWERED))
    assert result.status == 1
    assert result.out.startswith("messages[1].tool_calls[0]: Answer") and result.out.endswith("[unanswered-call]\n")


@pytest.mark.parametrize("body", [UNANSWERED, {"model": "gpt-5", "messages": UNANSWERED}])
def test_fix_prints_the_mended_body_in_the_shape_that_it_had(body, saved, capsys):
    result = run(capsys, "check", saved(body), "--fix")
    mended = json.loads(result.out)
    assert (result.status, type(mended), tl.check_request(mended)) == (0, type(body), [])
    assert result.err.startswith("message 1, part 0: added")


def test_a_request_is_rendered_for_another_wire_without_its_parameters(saved, capsys):
    result = run(capsys, "render", saved(REQUESTS["anthropic"]), "--to", "gemini")
    assert json.loads(result.out).keys() == {"systemInstruction", "contents", "tools"}
    assert "left out: model, max_tokens" in result.err


def test_it_asks_for_a_wire_that_it_cannot_tell(saved, capsys):
    file = saved([says("user", "Hi")])
    assert_one_line(run(capsys, "check", file), "does not tell its wire.* with --wire")
    assert_one_line(run(capsys, "render", file, "--to", "gemini"), "does not tell its wire.* with --from")
    assert run(capsys, "check", file, "--wire", "anthropic").status == 0


def test_a_key_in_a_path_cannot_drive_the_terminal(saved, capsys):
    parameters = {"type": "object", "properties": {"\x1b[2J": {"type": "array"}}}
    body = {
        "messages": UNANSWERED[:1],
        "tools": [{"type": "function", "function": {"name": "a", "parameters": parameters}}],
    }
    assert r"properties.\x1b[2J:" in run(capsys, "check", saved(body)).out
