"""Edits, retries, stops and resumes, on the real clients."""

import json

import pytest

import turnloom as tl
from tests.support.synthetic import Anthropic, Responses
from turnloom import ui

from .pages import NEWEST, Server, abort, ask_approval
from .scenarios import ASK, ASK_CUT, ASKING, OVERLOADED, RESULT, SEARCHING, STREAMED_CALL, before, revised, turn
from .support import PROTOCOLS, play, read

both = pytest.mark.parametrize("protocol", PROTOCOLS)
use_chats = pytest.mark.parametrize("client", ["ai", "ai-strict"])
FAILING = [*ASKING[:7], OVERLOADED]
CORRECTED = Responses.response(revised(STREAMED_CALL, arguments='{"port":"Brest"}'))


def saying(text):
    return Anthropic.message(Anthropic.text(text), id=text)


@pytest.fixture
def talked(open_page, protocol):
    page, server = open_page(protocol), Server(protocol)
    for id, question, answer in [("u1", "One", "First"), ("u2", "Two", "Second")]:
        page.receive(server.respond(page.say(question, id), saying(answer)))
    return page, server


@both
def test_an_edit_replaces_the_message_and_all_that_followed(talked):
    page, server = talked
    page.receive(server.respond(page.edit("u1", "Uno"), saying("Primero")))
    assert (server.posted.keep, server.posted.message) == (0, tl.Message.user("Uno", id="u1"))
    assert page.texts() == ["Uno", "Primero"] and server.messages() == page.messages


@both
def test_a_regenerate_replaces_only_the_answer(talked):
    page, server = talked
    page.receive(server.respond(page.regenerate(), saying("Better")))
    assert page.texts() == ["One", "First", "Two", "Better"] and server.messages() == page.messages


@pytest.mark.parametrize("protocol", ["vercel"])
def test_a_message_that_was_changed_before_a_regenerate_is_an_edit(talked):
    page, server = talked
    page.run("chat.messages[2].parts[0].text = 'Dos'")
    page.receive(server.respond(page.regenerate(), saying("Segundo")))
    assert page.texts() == ["One", "First", "Dos", "Segundo"] and server.messages() == page.messages


@both
def test_the_retry_button_brings_a_message_that_was_never_stored(talked):
    page, server = talked
    page.say("Three")
    page.receive(b"")
    page.receive(server.respond(page.regenerate(), saying("Third")))
    assert server.posted.keep == 4 and page.texts()[-2:] == ["Three", "Third"] and server.messages() == page.messages


@both
def test_a_stale_tab_adds_to_the_history_and_cuts_nothing(talked, open_page, protocol):
    _, server = talked
    server.respond(open_page(protocol).say("From elsewhere"), saying("Third"))
    assert (server.posted.keep, len(server.history)) == (4, 6)


@both
@pytest.mark.parametrize("same_response", [True, False])
def test_a_retry_deletes_the_failed_draft_but_not_the_applications_data(open_page, protocol, same_response):
    page, server = open_page(protocol), Server(protocol, client_version=NEWEST)
    failure = [SEARCHING[:-1], lambda encoder, _: encoder.data("status", "Retrying"), FAILING]
    if same_response:
        page.receive(server.respond(page.say("Tide?"), *failure, saying("High")))
    else:
        page.receive(server.respond(page.say("Tide?"), *failure))
        page.receive(server.respond(page.go_on(), saying("High")))
    shown = json.dumps(page.messages)
    assert page.texts() == ["Tide?", "High"] and "Retrying" in shown
    assert [word for word in ("Look it up", "example.com", "web_search", "withdrawn") if word in shown] == []


@both
def test_a_draft_that_cannot_be_deleted_is_marked(open_page, protocol):
    page = open_page(protocol)
    page.say("Tide?")
    page.receive(play(protocol, ASK_CUT, ASK, "finish"))
    assert json.dumps(page.messages).count('withdrawn"') == (2 if protocol == "vercel" else 4)


def test_an_ag_ui_snapshot_keeps_the_pages_own_messages(open_page):
    own = [
        {"id": "s", "role": "system", "content": "Mine"},
        {"id": "a", "role": "activity", "activityType": "x", "content": {}},
    ]
    page = open_page("ag-ui", messages=own)
    page.receive(Server("ag-ui").respond(page.say("Tide?"), FAILING, saying("High")))
    assert page.messages[:2] == own and len(page.messages) == 4


@use_chats
@pytest.mark.parametrize(
    "script",
    [
        [ASK, "abort"],
        [ASK, RESULT, "abort"],
        [before(ASK_CUT, tl.PartFinished, 2), "abort"],
        *([turn(Anthropic.call("c1", "f", '{"a":'), stop=stop), "finish"] for stop in ("max_tokens", "tool_use")),
    ],
    ids=["stop in a tool", "stop after a tool", "stop in a call", "token limit", "bad call"],
)
def test_use_chat_does_not_send_by_itself_when_it_has_nothing_to_send(open_page, client, script):
    page = open_page("vercel", client=client, automatic=True)
    page.say("Tide?")
    assert page.receive(play("vercel", *script)) is None
    assert (page.requests, page.errors, page.parts()[-1]) == (1, [], {"type": "step-start"})


@use_chats
def test_a_continuation_adds_to_the_usage(open_page, client):
    page, server = open_page("vercel", client=client), Server("vercel")
    page.receive(server.respond(page.say("Tide?"), ASKING))
    page.add_result("c1", "06:00")
    page.receive(server.respond(page.go_on(), saying("High")))
    assert [message.get("metadata", {}).get("usage", {}).get("inputTokens") for message in page.messages] == [None, 20]


@pytest.mark.parametrize("replays", [True, False])
def test_a_page_that_reloads_can_resume_a_continuation(open_page, replays):
    page, server = open_page("vercel"), Server("vercel", client_version=NEWEST)
    page.receive(server.respond(page.say("Tide?"), SEARCHING, ASKING, RESULT, ASKING, ask_approval))
    reloaded, replay = open_page("vercel", messages=server.messages()), []
    body = server.respond(page.answer(True), lambda e, _: replays and replay.append(e.replay()), RESULT, saying("High"))
    page.receive(body)
    reloaded.run("await chat.resumeStream()")
    reloaded.receive(b"".join(replay) + body)
    assert (reloaded.errors, reloaded.ran, reloaded.texts()[-1]) == ([], [], "High")
    assert page.messages == server.messages()
    assert reloaded.messages == page.messages or not replays


def test_a_replay_must_come_first_and_is_empty_for_a_new_message():
    encoder = ui.VercelEncoder(history=[tl.Message.user("Tide?")])
    assert encoder.replay() == b"" and encoder.start()
    with pytest.raises(tl.MisuseError, match="before the response has started"):
        encoder.replay()


@pytest.mark.parametrize("client", ["@ag-ui/client", "ag-ui-older"])
@pytest.mark.parametrize("knows_page", [True, False])
@pytest.mark.parametrize(
    ("script", "ran"), [([CORRECTED], [{"port": "Brest"}]), ([ASKING[:-4], abort], []), ([ASKING, abort], [])]
)
def test_copilotkit_runs_the_right_calls_and_shows_no_error(open_page, client, knows_page, script, ran):
    page, server = open_page("ag-ui", client=client), Server("ag-ui")
    request = page.run(
        """const { CopilotKitCore } = await load("@copilotkit/core");
        console.warn = () => {}; // It remarks on development mode, and on a tool with no schema.
        page.warnings.length = 0;
        const seen = { ran: [], errors: [] };
        const tools = [{ name: "tide", followUp: false, handler: async (input) => String(seen.ran.push(input)) }];
        const core = new CopilotKitCore({ agents__unsafe_dev_only: { default: agent }, tools });
        core.subscribe({ onError: ({ code }) => seen.errors.push(code) });
        agent.addMessage({ id: "u1", role: "user", content: "Tide?" });
        await core.runAgent({ agent });
        return seen;"""
    )
    body = server.respond(request, *script, encoder=None if knows_page else ui.AgUiEncoder("t", "r"))
    page.receive(body)
    assert page.value == {"ran": ran, "errors": []} and not read(body, "RUN_ERROR")


@both
def test_data_is_replaced_by_id_and_transient_data_is_not_kept(open_page, protocol):
    def send(encoder, history):
        frames = [encoder.data("plan", {"step": n}, id="p") for n in (1, 2)]
        frames += [encoder.data("toast", "Gone soon", transient=True), encoder.data("odd", {"__proto__": {"a": 1}})]
        frames += [encoder.metadata({"a": {"b": 1}, "__proto__": 1}), encoder.metadata({"a": {"c": 2}})]
        return b"".join(frames)

    page, server = open_page(protocol), Server(protocol)
    page.receive(server.respond(page.say("Go"), send, saying("Done")))
    shown = json.dumps(page.messages)
    assert ["toast", "Gone soon"] in page.data and "Gone soon" not in shown and page.errors == []
    assert '{"step": 2}' in shown and '{"step": 1}' not in shown and '{"b": 1, "c": 2}' in shown
    assert server.messages() == page.messages
