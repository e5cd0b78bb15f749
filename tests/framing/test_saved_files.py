"""Bodies as people save them give the clean body's turn, or a message that names the cause."""

import codecs
import gzip
import json

import pytest

import turnloom as tl

from ..support.specimens import SPECIMENS
from ..support.synthetic import run, sse

HEAD = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/2 200 \r\ncontent-type: text/event-stream\r\n\r\n"
SAVED = {
    "bom": lambda events: codecs.BOM_UTF8 + sse(events),
    "crlf": lambda events: sse(events).replace(b"\n", b"\r\n"),
    "leading-blank-lines": lambda events: b"\n\r\n \n" + sse(events),
    "unknown-first-field": lambda events: b"x-trace: 1\n\n" + sse(events),
    "curl-i": lambda events: codecs.BOM_UTF8 + HEAD + sse(events),
    "no-final-newline": lambda events: sse(events).rstrip(),
    "no-blank-lines": lambda events: sse(events).replace(b"\n\n", b"\n"),
    "json-lines": lambda events: "\r\n".join(e if e == "[DONE]" else json.dumps(e) for e in events).encode(),
    "json-array": lambda events: json.dumps([e for e in events if e != "[DONE]"], indent=2).encode(),
}
BODY = sse(SPECIMENS["claude-plain"][2])


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("name", [name for name in SPECIMENS if name != "bedrock"])
def test_gives_the_clean_turn(name, save):
    events = SPECIMENS[name][2]
    for size in (None, 7):
        assert run(save(events), size=size)[1] == tl.assemble(sse(events))


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (BODY.decode().encode("utf-16"), "UTF-16"),
        (BODY.decode().encode("utf-16-le"), "UTF-16"),
        ('{"type": "message"}'.encode("utf-16-le"), "UTF-16"),
        (gzip.compress(BODY), "gzip"),
        (b"<!DOCTYPE html><title>502</title>", "HTML"),
        (b"\x89PNG\r\n\x1a\n" + bytes(range(256)), "binary"),
        (bytes(4096), "binary"),
        (b"Bad Gateway", "plain text"),
        (b"upstream: connection refused\n", "plain text"),
        (b'{"hello": "world"}', "JSON, but not of anthropic"),
        (sse(SPECIMENS["gemini-plain"][2]), 'wire "gemini", not "anthropic"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_names_what_cannot_be_read(body, cause):
    _, turn = run(body, "anthropic", size=1)
    assert (turn.status, turn.error.kind) == ("failed", "unreadable") and cause in turn.error.message
    assert tl.assemble(body, "anthropic") == turn


def test_an_empty_body_is_incomplete():
    turn = tl.assemble(b"")
    assert (turn.status, turn.error.message) == ("incomplete", "the stream is empty")


def test_a_saved_error_response_keeps_its_status():
    page = tl.assemble(b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>").error
    assert (page.http_status, page.retryable) == (502, True)
    error = tl.assemble(b'HTTP/2 401\r\n\r\n{"error":{"type":"authentication_error","message":"No."}}').error
    assert error == tl.Failure("provider", "No.", "authentication_error", 401)


def test_an_array_that_never_closes_is_cut():
    assert tl.assemble(json.dumps(SPECIMENS["gemini-plain"][2]).encode()[:-1]).status == "incomplete"
