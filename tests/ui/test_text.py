"""Redacting streamed text, and placing citations in it."""

import json
import random
import re

import pytest

import turnloom as tl
from tests.support.synthetic import Anthropic, Responses
from turnloom import ui

from .pages import NEWEST, Server
from .scenarios import revised
from .support import PROTOCOLS, encoder_for, play, read, through_clients
from .test_encoders import whole

both = pytest.mark.parametrize("protocol", PROTOCOLS)
TEXT = "Use card 4111 1111 1111 1111. Or mail ann.lee@example.com!\n好。Last 4111 1111 1111 1111"
REDACTED = "Use card [hidden]. Or mail [hidden]!\n好。Last [hidden]"


def redact(text):
    return re.sub(r"(\d{4} ?){3}\d{4}|[\w.]+@[\w.]*\w", "[hidden]", text)


@both
@pytest.mark.parametrize("seed", range(10))
def test_a_secret_is_in_no_byte_however_it_was_split(open_page, protocol, seed):
    cuts = sorted(random.Random(seed).sample(range(1, len(TEXT)), seed * 8))
    pieces = [TEXT[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    page, server = open_page(protocol), Server(protocol, redact=redact)
    body = server.respond(page.say("Go"), Anthropic.message(Anthropic.thinking(TEXT, "s"), Anthropic.text(*pieces)))
    page.receive(body)
    assert page.texts() == ["Go", REDACTED] and not re.search(rb"4111|ann\.|withdrawn", body)
    assert server.messages() == page.messages and server.history[1].text == TEXT


@both
def test_each_sentence_is_sent_as_soon_as_it_ends(protocol):
    encoder = encoder_for(protocol, redact=str.upper)
    sent = [encoder.encode(tl.TextDelta(0, piece)) for piece in ("One", ".", " Two 3.", "5\nThree")]
    deltas = [[frame["delta"] for frame in read(chunk) if "delta" in frame] for chunk in sent]
    assert deltas == [[], [], ["ONE. "], ["TWO 3.5\n"]]


@both
@pytest.mark.parametrize("version", [None, NEWEST])
def test_neither_a_cut_nor_a_rewrite_nor_a_citation_lets_a_secret_out(open_page, protocol, version):
    cut = Anthropic.message(Anthropic.text("Fine. Card 4111 1111"))[:3]
    content = [{"type": "output_text", "text": TEXT, "annotations": []}]
    rewritten = Responses.response(revised(Responses.text("m1", "Draft. "), content=content))
    body = Server(protocol, redact=redact, client_version=version).respond(
        open_page(protocol).say("Go"), cut, rewritten
    )
    cited = tl.Text(TEXT, [tl.Citation("https://example.com/ann.lee@example.com", TEXT, TEXT, 0, 5)])
    body += play(protocol, whole(cited), redact=redact, client_version=version)
    assert b"Fine. " in body and b"Last [hidden]" in body and not re.search(rb"4111|ann\.|startIndex", body)


SPANS = tl.Text(
    "\N{WATER WAVE} High at 6. Low at noon.",
    [
        tl.Citation("https://example.com/a", "A", "quoted", 2, 12),
        tl.Citation(title="notes.txt", start=13, end=25),
        tl.Citation("https://example.com/a", start=20, end=99),
        tl.Citation("https://example.com/b"),
    ],
)


@both
def test_a_citations_span_indexes_the_text_as_javascript_does(open_page, protocol):
    page = open_page(protocol)
    posted = ui.read_request(page.say("Go"), protocol)
    page.receive(b"".join(ui.encode(whole(SPANS), posted.encoder(client_version=NEWEST))))
    part = (
        "chat.messages[1].parts[1]"
        if protocol == "vercel"
        else "{text: agent.messages[1].content, ...agent.messages[1].metadata}"
    )
    page.run(
        f"""const {{ text, citations }} = {part};
        return citations.map((each) => ("startIndex" in each ? text.slice(each.startIndex, each.endIndex) : null));"""
    )
    assert page.value == ["High at 6.", "Low at noon.", None, None] and "quoted" in json.dumps(page.messages)
    assert ui.to_messages([*posted.history, whole(SPANS)[-1].turn], protocol, client_version=NEWEST) == page.messages


def test_newer_chunks_are_sent_only_to_a_client_that_knows_them():
    script = [[tl.TextDelta(0, "Draft")], whole(SPANS), "finish"]
    found = {}
    for version in (None, "6.0.347", "7", "7.0.31", "7.0.91", "^7.1.5"):
        body = play("vercel", *script, client_version=version)
        found[version] = [word for word in ("reset-step", "citations") if word.encode() in body]
    assert list(found.values()) == [[], [], [], [], ["reset-step"], ["reset-step", "citations"]]
    assert through_clients({"vercel": {"old": play("vercel", *script, client_version="7.0.31")}})["vercel"]["old"]["ok"]
