"""The example chat's server, over HTTP."""

import json
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import httpx
import pytest

from examples.chat.answer import MAX_STEPS
from examples.chat.store import Store
from tests.support.corpus import ROOT
from tests.support.loopback import Reply, serving
from tests.support.processes import redis_server
from tests.support.synthetic import Anthropic, Chat, Gemini, Responses, frames, turn_of
from turnloom import Message, ToolResult, Turn, dumps

from .browser import chat_server
from .provider import SIGNATURE


@contextmanager
def visitor(chat):
    """A client with its own cookie, and the path of its new conversation."""
    with httpx.Client(base_url=chat.url, timeout=30, trust_env=False) as client:
        client.get("/")
        yield client, f"/api/chats/{client.post('/api/chats').json()['id']}"


@contextmanager
def answering(client, path, mark):
    """Asks, and holds the response open once `mark` has come."""
    with client.stream("POST", path, json={"text": "Hello"}) as response:
        lines = response.iter_lines()
        assert any(mark in line for line in lines)
        yield lines


def stored(db, path):
    with closing(Store(db)) as store:
        return store.history(path.rpartition("/")[2])


def test_only_its_owner_reads_follows_stops_or_adds_to_a_chat(chat, provider):
    provider.turns[0].begin("text", "Private")
    with visitor(chat) as (owner, path), visitor(chat) as (stranger, _), answering(owner, path, "Private") as rest:
        assert stranger.get("/api/chats").json()["chats"] == []
        for status in (404, 401):
            for method, suffix in [
                ("GET", ""),
                ("POST", ""),
                ("GET", "/messages"),
                ("GET", "/stream"),
                ("POST", "/stop"),
            ]:
                assert stranger.request(method, path + suffix, json={"text": "Hi"}).status_code == status
            stranger.cookies.clear()
        provider.turns[0].finish()
        assert any('"type":"finish"' in line for line in rest)


def test_each_turn_is_stored_once_with_its_signature_which_no_response_holds(db, chat, provider):
    provider.turns[0].begin("thinking", "Hmm").begin("call", '{"city": "Faro"}').finish()
    provider.turns[1].begin("thinking", "So").begin("text", "Sunny").finish()
    with visitor(chat) as (client, path):
        assert client.get(f"{path}/stream").status_code == 204
        for response in (client.post(path, json={"text": "Hello"}), client.get(path), client.get(f"{path}/messages")):
            assert "Hmm" in response.text and "Sunny" in response.text and SIGNATURE not in response.text
        assert client.get(f"{path}/stream").status_code == 204
    history = stored(db, path)
    assert [isinstance(entry, Turn) for entry in history] == [False, True, False, True]
    assert history[1].parts[0].signature == history[3].parts[0].signature == SIGNATURE


def test_a_refused_question_leaves_no_trace(db, chat, provider):
    provider.turns[0].begin("text", "Busy")
    with visitor(chat) as (client, path):
        for body in (b"", b"\xff", b"[]", b'{"text": " "}', b'{"text": 1}', b'{"text": "\\ud800"}'):
            assert client.post(path, content=body).status_code == 400
        assert client.post(path, json={"text": "x" * 300_000}).status_code == 413
        with answering(client, path, "Busy"):
            assert client.post(path, json={"text": "Too soon"}).status_code == 409
    assert [entry.parts[0].text for entry in stored(db, path)] == ["Hello"]


def test_a_model_that_only_calls_tools_is_ended(db, chat, provider):
    for turn in provider.turns:
        turn.begin("call", "{}").finish()
    with visitor(chat) as (client, path):
        assert '"type":"error"' in client.post(path, json={"text": "Hello"}).text
    assert len(stored(db, path)) == 1 + 2 * MAX_STEPS


def test_shutting_down_stores_the_partial_turn(db, chat, provider):
    provider.turns[0].begin("text", "So far")
    with visitor(chat) as (client, path), answering(client, path, "So far"):
        chat.process.terminate()
        chat.process.wait(30)
    assert stored(db, path)[-1].text == "So far"


def test_several_workers_share_answers_stops_and_approvals(db, provider):
    provider.turns[0].begin("text", "So far")
    provider.turns[1].begin("call", '{"day": "Sunday"}', name="book_bike").finish()
    provider.turns[2].begin("text", "Booked").finish()
    with redis_server() as redis:
        options = (*provider.options, "--redis", redis.url)
        with (
            chat_server(db, *options, "--workers", 2) as two,
            chat_server(db, *options) as third,
            visitor(two) as (client, path),
        ):
            elsewhere = third.url + path
            with answering(client, path, "So far") as rest, client.stream("GET", f"{elsewhere}/stream") as followed:
                assert client.post(elsewhere, json={"text": "Too soon"}).status_code == 409
                client.post(f"{elsewhere}/stop")
                assert '"type":"abort"' in "".join(rest) and b"So far" in followed.read()
            client.post(path, json={"text": "Book"})
            _, stopped, _, asking = client.get(f"{elsewhere}/messages").json()
            asking["parts"][-1]["approval"]["approved"] = True
            assert "Booked" in client.post(elsewhere, json={"message": asking}).text
            assert client.post(path, json={"message": asking}).status_code == 400, "an approval counts once"
    assert stopped["metadata"]["outcome"] == "stopped"


FARO = '{"city":"Faro"}'
OTHER_WIRES = {
    "openai-chat": (
        Chat.completion(Chat.call(0, "c1", "get_weather", FARO), finish="tool_calls"),
        Chat.completion({"content": "Sunny"}),
        lambda tools: [tool["function"] for tool in tools],
        ("authorization", "Bearer synthetic-key"),
    ),
    "openai-responses": (
        Responses.response(Responses.reasoning("r1", SIGNATURE, "Hm."), Responses.call("c1", "get_weather", FARO)),
        Responses.response(Responses.text("m1", "Sunny")),
        lambda tools: tools,
        ("authorization", "Bearer synthetic-key"),
    ),
    "gemini": (
        Gemini.response(
            {"functionCall": {"name": "get_weather", "args": {"city": "Faro"}}, "thoughtSignature": SIGNATURE}
        ),
        Gemini.response({"text": "Sunny"}),
        lambda tools: tools[0]["functionDeclarations"],
        ("x-goog-api-key", "synthetic-key"),
    ),
}


@pytest.mark.parametrize("wire", OTHER_WIRES)
def test_a_tool_loop_runs_on_each_other_wire(db, monkeypatch, wire):
    calling, answering, functions_in, (header, key) = OTHER_WIRES[wire]
    model = turn_of(calling).model
    monkeypatch.setenv("CHAT_API_KEY", "synthetic-key")
    with (
        serving(Reply(frames(calling)), Reply(frames(answering))) as provider,
        chat_server(db, "--url", provider.url, "--wire", wire, "--model", model) as chat,
        visitor(chat) as (client, path),
    ):
        live, restored = client.post(path, json={"text": "Hello"}).text, client.get(f"{path}/messages")
    reply = restored.json()[1]
    assert (reply["parts"][-1]["text"], reply["metadata"]["outcome"]) == ("Sunny", "done")
    assert "showers" in live and SIGNATURE not in live + restored.text
    _, _, headers, body = provider.requests[1]
    assert headers[header] == key and b"showers" in body and (SIGNATURE.encode() in body) == (wire != "openai-chat")
    declared = [
        (function["name"], function["parameters"]["required"]) for function in functions_in(json.loads(body)["tools"])
    ]
    assert declared == [("get_weather", ["city"]), ("book_bike", ["day"])]


def test_a_chat_in_the_first_tables_opens_whole_and_goes_on(db, chat, provider):
    calling = turn_of(
        Anthropic.message(Anthropic.thinking("Hm.", SIGNATURE), Anthropic.call("c1", "get_weather", FARO))
    )
    first = [
        Message.user("One"),
        calling,
        Message.user(ToolResult("c1", "Dry")),
        turn_of(Anthropic.message(Anthropic.text("So"))),
    ]
    with visitor(chat) as (client, path), closing(sqlite3.connect(db, isolation_level=None)) as tables:
        tables.executescript("CREATE TABLE exchanges (id, chat, outcome); CREATE TABLE entries (exchange, data)")
        for id, outcome, entries in [
            ("e1", "done", first),
            ("e2", "stopped", [Message.user("Two")]),
            ("e3", None, first[:2]),
        ]:
            tables.execute("INSERT INTO exchanges VALUES (?, ?, ?)", (id, path.rpartition("/")[2], outcome))
            tables.executemany("INSERT INTO entries VALUES (?, ?)", [(id, dumps([entry])) for entry in entries])
        provider.turns[0].begin("text", "Still here").finish()
        before = client.get(path).json()
        client.post(path, json={"text": "Four"})
        *after, newest = client.get(path).json()
    assert after == before and newest["parts"] == [{"type": "text", "text": "Still here"}]
    summary = [(each["id"], each["question"], each["outcome"]) for each in before]
    assert summary == [("e1", "One", "done"), ("e2", "Two", "stopped"), ("e3", "One", None)]
    call = {"name": "get_weather", "input": {"city": "Faro"}, "output": "Dry", "failed": False}
    assert before[0]["parts"][1].items() >= call.items() and len(before[0]["parts"]) == 3


@pytest.mark.parametrize(("options", "hint"), [("--workers 2", "need --redis"), ("--model m", "add --url")])
def test_options_that_cannot_work_say_why(options, hint):
    command = [sys.executable, "-m", "examples.chat", *options.split()]
    assert hint in subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60).stderr
