"""A page sees a continued answer go on, as one message."""

import pytest

import turnloom as tl
from tests.support.synthetic import Anthropic, run, sse

from .pages import Server
from .support import PROTOCOLS

pytestmark = pytest.mark.parametrize("protocol", PROTOCOLS)
CUT = Anthropic.message(Anthropic.text("High ", "ti"))[:-3]
LIMITED = Anthropic.message(Anthropic.text("High ", "ti"), stop="max_tokens")
CUT_IN_CALL = Anthropic.message(Anthropic.text("High ti"), Anthropic.call("t1", "tide", '{"po'))[:-3]


def continuing(encoder, history):
    events, history[-1] = run(sse(Anthropic.message(Anthropic.text("de", "."), id="msg_2")), continues=history[-1])
    return b"".join(map(encoder.encode, events))


@pytest.mark.parametrize("first", [CUT, LIMITED, CUT_IN_CALL], ids=["cut", "limited", "cut in a call"])
@pytest.mark.parametrize("in_one_response", [True, False])
def test_the_text_goes_on_and_a_reload_shows_the_same(open_page, protocol, first, in_one_response):
    page, server = open_page(protocol), Server(protocol)
    if in_one_response:
        page.receive(server.respond(page.say("When?"), first, continuing))
        assert page.errors == []
    else:
        page.receive(server.respond(page.say("When?"), first))
        page.receive(server.respond(page.go_on(), continuing))
    assert "".join(page.texts()) == "When?High tide."
    assert [type(entry) for entry in server.history] == [tl.Message, tl.Turn] and page.ran == []
    live, page.messages = page.texts(), server.messages()
    assert "".join(page.texts()) == "".join(live)
