"""examples/tool_loop.py, against a scripted server."""

import json

import httpx
import pytest

from examples.tool_loop import Route, converse

from .support.loopback import Reply, serving
from .support.synthetic import Anthropic, Chat, frames

CALL = frames(
    Anthropic.message(Anthropic.thinking("Hm.", "SECRET"), Anthropic.call("toolu_1", "get_weather", '{"city":"Oslo"}'))
)
BUSY = Reply([b'{"error":{"type":"overloaded_error","message":"Busy."}}'], 529, {"retry-after": "0"})
REFUSED = Reply([b'{"error":{"type":"billing_error","message":"No credit."}}'], 402)


def bodies_sent(*replies):
    with serving(*replies) as server, httpx.Client(trust_env=False) as client:
        routes = [Route("anthropic", "anthropic", server.url, "a"), Route("openai-chat", "openai", server.url, "b")]
        history = converse(client, routes, "Weather?")
    return history, [json.loads(request[3]) for request in server.requests]


def test_a_retry_then_a_fallback_in_mid_conversation(capsys):
    answer = Reply(frames(Chat.completion({"content": "Sleet.\x1b[2J"})))
    history, (first, retry, refused, fallback) = bodies_sent(BUSY, Reply(CALL), REFUSED, answer)
    assert first == retry and "SECRET" in str(refused) and "SECRET" not in str(fallback)
    assert fallback["messages"][-1] == {"role": "tool", "tool_call_id": "toolu_1", "content": "4 °C, sleet"}
    assert history[-1].text.startswith("Sleet.") and "\x1b" not in capsys.readouterr().out


def test_it_stops_when_every_wire_has_failed():
    with pytest.raises(SystemExit, match="Every wire failed"):
        bodies_sent(BUSY, BUSY, BUSY, REFUSED)
