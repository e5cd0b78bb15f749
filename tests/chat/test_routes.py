"""The example chat's server, over HTTP."""

import subprocess
import sys
from contextlib import closing, contextmanager

import httpx
import pytest

from examples.chat.answer import MAX_STEPS
from examples.chat.store import Store
from tests.support.corpus import ROOT
from tests.support.processes import redis_server
from turnloom import Turn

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
            for method, suffix in [("GET", ""), ("POST", ""), ("GET", "/stream"), ("POST", "/stop")]:
                assert stranger.request(method, path + suffix, json={"text": "Hi"}).status_code == status
            stranger.cookies.clear()
        provider.turns[0].finish()
        assert any('"type":"finish"' in line for line in rest)


def test_each_turn_is_stored_once_with_its_signature_which_no_response_holds(db, chat, provider):
    provider.turns[0].begin("thinking", "Hmm").begin("call", '{"city": "Faro"}').finish()
    provider.turns[1].begin("thinking", "So").begin("text", "Sunny").finish()
    with visitor(chat) as (client, path):
        assert client.get(f"{path}/stream").status_code == 204
        for response in (client.post(path, json={"text": "Hello"}), client.get(path)):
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


def test_several_workers_start_with_one_command(db):
    with (
        redis_server() as redis,
        chat_server(db, "--workers", 2, "--redis", redis.url, "--speed", 50) as chat,
        visitor(chat) as (client, path),
    ):
        assert '"type":"finish"' in client.post(path, json={"text": "Hello"}).text


@pytest.mark.parametrize(("options", "hint"), [("--workers 2", "need --redis"), ("--model m", "add --url")])
def test_options_that_cannot_work_say_why(options, hint):
    command = [sys.executable, "-m", "examples.chat", *options.split()]
    assert hint in subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60).stderr
