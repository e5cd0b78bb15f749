"""examples/tool_loop.py, against the fake provider."""

import httpx
import pytest

import turnloom as tl
from examples import tool_loop
from examples.tool_loop import Route, converse
from turnloom.testing import FakeProvider, call, recorded, thinking

CLAUDE = Route("anthropic", "anthropic", {"model": "claude-sonnet-4-5"})
CALL = [thinking("Hm."), call("get_weather", city="Oslo")]
BUSY = tl.Failure("provider", "Busy.", http_status=529, retryable=True)
NO_CREDIT = tl.Failure("provider", "No credit.", http_status=402)


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(tool_loop, "MAX_WAIT_SECONDS", 0)


def run(replies, fallback="openai", question="Weather?"):
    """The history, and the requests that Claude and then the fallback got."""
    pending = iter(replies)
    claude, chat = FakeProvider(pending, bind_prefix=True), FakeProvider(pending, provider=fallback)
    mounts = {"all://": httpx.MockTransport(lambda r: (chat if "chat" in r.url.path else claude).handle_request(r))}
    with httpx.Client(base_url="http://provider.test", mounts=mounts) as client:
        history = converse(client, [CLAUDE, Route("openai-chat", fallback, {"model": "m"})], question)
    assert claude.problems == chat.problems == []
    return history, claude.requests, chat.requests


def up_to(text, word):
    """A reply, and the byte at which a word of it comes."""
    reply = recorded(text, "anthropic")
    return reply, reply.body.index(word.encode())


def test_it_survives_a_stall_a_cut_and_a_failover_and_pays_for_no_word_twice(monkeypatch, capsys):
    monkeypatch.setattr(tool_loop, "IDLE_SECONDS", 0.5)
    (first, stall_at), (second, cut_at) = up_to("Oslo has sleet", " sleet"), up_to(" sleet at four", " four")
    replies = [CALL, first.stall(stall_at, 3600), second.cut(cut_at), NO_CREDIT, " four degrees."]
    history, to_claude, (to_fallback,) = run(replies, fallback="deepseek")

    prefills = [request.history[-1].text for request in (*to_claude[2:], to_fallback)]
    assert prefills == ["Oslo has", "Oslo has sleet at", "Oslo has sleet at"]
    *_, question, calling, results, answer = history
    assert (question.parts[0].text, results.parts[0].content) == ("Weather?", "4 °C, sleet")
    assert calling.parts[0].signature and to_claude[1].history[-2].parts[0].signature == calling.parts[0].signature
    assert (answer.status, answer.text) == ("complete", "Oslo has sleet at four degrees.")
    shown = capsys.readouterr().out
    assert "idle_timeout" in shown and shown.count("Oslo has") == 1


def test_a_fallback_that_cannot_go_on_starts_the_answer_again():
    reply, at = up_to("Oslo has sleet", " sleet")
    history, _, (to_fallback,) = run([CALL, reply.cut(at), NO_CREDIT, "Sleet."])
    assert to_fallback.history[-1].parts[0].content == "4 °C, sleet"
    assert [item.text for item in history[-3::2]] == ["", "Sleet."]


def test_a_busy_provider_is_asked_again_and_model_text_cannot_reach_the_terminal(capsys):
    history, (first, retry, _), _ = run([BUSY, CALL, "Sleet.\x1b[2J"])
    assert first == retry and first.tools[0].name == "get_weather" and first.base["tool_choice"] == {"type": "any"}
    assert history[-1].text.startswith("Sleet.") and "\x1b" not in capsys.readouterr().out


def test_a_long_history_is_trimmed():
    question = "Weather? " * 640  # It fits with the example, and then the call and its result do not.
    history, (first, second), _ = run([[thinking("Hm. " * 50), CALL[1]], "Sleet."], question=question)
    assert (len(first.history), len(second.history), history[0].parts[0].text) == (5, 3, question)


def test_it_stops_when_every_wire_has_failed():
    with pytest.raises(SystemExit, match="Every wire failed"):
        run([BUSY, BUSY, BUSY, NO_CREDIT])
