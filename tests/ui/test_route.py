"""The route of docs/ui.md under a real uvicorn, with the real clients."""

import asyncio
import json
import queue
import socket
import sys
import time
from contextlib import contextmanager
from itertools import count
from urllib.parse import urlsplit

import httpx
import pytest

import turnloom as tl
from tests.support.loopback import HANG, Reply, serving
from tests.support.processes import service
from tests.support.synthetic import Anthropic, frames

from .scenarios import OVERLOADED, SECRET
from .support import PROTOCOLS, read

_chat_ids = count()
HALF = frames(Anthropic.message(Anthropic.text("Half")))[:3]


def saying(text):
    return frames(Anthropic.message(Anthropic.text(text), id=text))


def calling(name, arguments='{"amount":5}'):
    return frames(Anthropic.message(Anthropic.thinking("Hm.", SECRET), Anthropic.call("c1", name, arguments)))


def eventually(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


class Site:
    def __init__(self, protocol, server, provider, turns):
        self.protocol, self.server, self.provider, self._turns = protocol, server, provider, turns

    def expect(self, *turns):
        for turn in turns:
            self._turns.put(turn)

    def get(self, path):
        return httpx.get(path if "//" in path else self.server.url + path, trust_env=False, timeout=30).json()

    def stored(self, url):
        data = self.get("/state")["chats"].get(url.rpartition("/")[2])
        return data and tl.loads(data)

    def new_chat(self):
        return f"{self.server.url}/api/chat/{next(_chat_ids)}"

    def last_request(self):
        return json.loads(self.provider.requests[-1][3])["messages"]

    def question(self):
        said = {"parts": [{"type": "text", "text": "Hi"}]} if self.protocol == "vercel" else {"content": "Hi"}
        return json.dumps({"threadId": "t", "runId": "r", "messages": [{"id": "u", "role": "user", **said}]}).encode()


@contextmanager
def running(protocol):
    turns = queue.Queue()

    class NextTurn:
        def __iter__(self):
            return iter(turns.get(timeout=30))

    with (
        serving(*[Reply(NextTurn())] * 200) as provider,
        service(sys.executable, "-m", "tests.ui.route", protocol, provider.url) as server,
    ):
        yield Site(protocol, server, provider, turns)


@pytest.fixture(scope="module", params=PROTOCOLS)
def site(request):
    with running(request.param) as site:
        yield site


@pytest.fixture
def visit(site, open_page):
    """Opens a page on one new chat, as often as it is called."""
    url = site.new_chat()

    def open():
        return open_page(site.protocol, url=url, messages=site.get(url), automatic=True)

    open.url = url
    return open


@pytest.mark.parametrize("approved", [True, False])
@pytest.mark.parametrize("reloads", [True, False])
def test_an_approval_and_a_denial(site, visit, approved, reloads):
    page, ran_before = visit(), len(site.get("/state")["ran"])
    site.expect(calling("pay"))
    page.say("Pay")
    assert visit().messages == page.messages and len(page.asked()) == 1
    page = visit() if reloads else page
    site.expect(calling("pay", '{"amount":5000}'))
    page.answer(approved)
    assert site.get("/state")["ran"][ran_before:] == ([{"amount": 5}] if approved else [])
    _, turn, result = site.last_request()
    assert turn["content"][0]["signature"] == SECRET and bool(result["content"][0].get("is_error")) is not approved
    assert len(page.asked()) == 1, "the second call has the same id, and needs its own approval"
    assert (page.errors, visit().messages) == ([], page.messages) and SECRET not in json.dumps(page.messages)


def test_a_tool_loop_and_an_edit(site, visit):
    page = visit()
    site.expect(calling("tide"), saying("First"), saying("Second"), saying("Other"))
    page.say("One", "u1")
    page.say("Two", "u2")
    assert page.texts() == ["One", "First", "Two", "Second"] and visit().messages == page.messages
    page = visit()
    page.edit("u1", "Uno")
    assert page.texts() == ["Uno", "Other"] and visit().messages == page.messages
    assert len(site.last_request()) == 1


def test_a_retry(site, visit):
    page = visit()
    site.expect([*HALF, *frames([OVERLOADED])], saying("Whole"))
    page.say("One")
    assert page.errors == ["The model could not respond."] and visit().messages == page.messages
    page.regenerate()
    assert page.texts() == ["One", "Whole"] and visit().messages == page.messages
    assert len(site.last_request()) == 1


@pytest.mark.parametrize(("turn", "mark"), [([*HALF, HANG], "Half"), (calling("hang"), "amount")], ids=["text", "tool"])
def test_a_stop(site, visit, turn, mark):
    page, ran_before = visit(), len(site.get("/state")["ran"])
    site.expect(turn)
    start, stop = (
        ("chat.sendMessage({text: 'One'})", "chat.stop()")
        if page.is_vercel
        else ("agent.runAgent()", "agent.abortRun()")
    )
    page.run(
        f"""if (typeof agent !== "undefined") agent.addMessage({{ id: "u1", role: "user", content: "One" }});
        page.sending = {start};
        await until(() => JSON.stringify(page.messages()).includes("{mark}"));"""
    )
    eventually(lambda: mark == "Half" or len(site.get("/state")["ran"]) > ran_before)
    page.run(f"await {stop}; await page.sending; page.warnings.length = 0")
    stored = eventually(lambda: site.stored(visit.url))
    assert stored[-1].status == ("incomplete" if mark == "Half" else "complete") and page.requests == 1
    reloaded = visit()
    assert reloaded.texts() == page.texts() and "input-available" not in json.dumps(reloaded.messages)
    site.expect(saying("Next"))
    page.say("Two")
    assert page.texts()[-1] == "Next" and len(site.get("/state")["ran"]) - ran_before == (mark != "Half")


def test_a_model_that_only_calls_tools_is_ended(site, visit):
    site.expect(*[calling("tide")] * 8)
    page = visit()
    page.say("One")
    assert (page.errors, page.requests) == (["The model took too many steps."], 1)


def test_a_bad_request_is_refused(site):
    assert httpx.post(site.new_chat(), content=b"{", trust_env=False).status_code == 400


@pytest.mark.parametrize("is_silent", [False, True])
async def test_thirty_browsers_leave_in_mid_answer(site, is_silent):
    closed = []

    def endless():
        try:
            yield from [*HALF, HANG] if is_silent else HALF
            while True:
                time.sleep(0.02)
                yield HALF[-1] * 5
        finally:  # The provider drops its generator once the connection has closed.
            closed.append(1)

    async def browser(url):
        reader, writer = await asyncio.open_connection("127.0.0.1", site.server.port)
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        body = site.question()
        writer.write(
            b"POST %b HTTP/1.1\r\nhost: x\r\ncontent-length: %d\r\n\r\n%b"
            % (urlsplit(url).path.encode(), len(body), body)
        )
        await reader.readuntil(b"Half")
        return writer

    urls = [site.new_chat() for _ in range(30)]
    site.expect(*(endless() for _ in urls))
    for writer in [await asyncio.wait_for(browser(url), 30) for url in urls]:
        writer.transport.abort()
    await asyncio.to_thread(eventually, lambda: len(closed) == 30)
    for url in urls:
        turn = eventually(lambda url=url: site.stored(url))[-1]
        assert turn.status == "incomplete" and turn.text.startswith("Half")


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_shutdown_ends_the_response_in_an_error_and_hangs_up_on_the_provider(protocol):
    with running(protocol) as site:
        site.expect([*HALF, HANG])
        with httpx.stream("POST", site.new_chat(), content=site.question(), trust_env=False, timeout=30) as response:
            body = b""
            for chunk in response.iter_bytes():
                if b"Half" not in body and b"Half" in body + chunk:
                    site.server.process.terminate()
                body += chunk
        assert "The response was interrupted." in read(body)[-1].values()
        assert site.provider.client_left.wait(30)
