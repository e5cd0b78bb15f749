import turnloom as tl

from ..support.specimens import SPECIMENS, WEB_CITATION, WEB_RESULT
from ..support.synthetic import Anthropic, turn_of

USER = tl.Message.user("Hi")


def sent_back(turn, provider=None):
    results = [tl.ToolResult(call.id, "ok") for call in turn.tool_calls]
    request = tl.render([USER, turn, tl.Message.user(*results or ["Go on."])], "anthropic", provider)
    return request.body["messages"][1]["content"], request


def test_every_block_returns_unmodified_and_in_place():
    turn = turn_of(SPECIMENS["claude-interleaved"][2])
    blocks, request = sent_back(turn)
    assert blocks == [
        {"type": "thinking", "thinking": "Look it up.", "signature": "SECRETone"},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "tides"}},
        WEB_RESULT,
        {"type": "redacted_thinking", "data": "SECRETtwo"},
        {"type": "text", "text": "High tide is at six.", "citations": [WEB_CITATION]},
        {"type": "thinking", "thinking": "", "signature": "SECRETthree"},
        {
            "type": "tool_use",
            "id": "toolu_1",
            "name": "save",
            "input": {"b": 1, "a": "x"},
            "caller": {"type": "direct"},
        },
        {"type": "tool_use", "id": "toolu_2", "name": "ping", "input": {}},
    ]
    assert request.changes == ()
    assert turn.parts[3].text == tl.Redacted()
    assert turn.parts[4].citations == (tl.Citation("https://example.com/", "Tides", "High at six", 0, 20),)
    assert (turn.stop_reason, [call.id for call in turn.tool_calls]) == ("tool_use", ["toolu_1", "toolu_2"])


def test_usage_is_cumulative_and_input_includes_the_cache():
    events = Anthropic.message(Anthropic.text("a"))
    events[0]["message"]["usage"] |= {"cache_read_input_tokens": 100, "cache_creation_input_tokens": 5}
    events[-2]["usage"] |= {"input_tokens": None, "output_tokens_details": {"thinking_tokens": 7}}
    assert turn_of(events).usage == tl.Usage(115, 20, 100, 5, 7)


def test_types_that_nobody_has_invented_yet_are_kept_and_go_back():
    hologram = Anthropic.block(
        {"type": "hologram", "beam": "a", "key": "SECRET"},
        {"type": "beam_delta", "beam": "b"},
        {"type": "beam_delta", "beam": "c"},
    )
    text = Anthropic.block({"type": "text", "text": "Hi", "mood": "calm"}, {"type": "tone_delta", "tone": [1]})
    events = Anthropic.message(hologram, text, stop="sunset")
    turn = turn_of([events[0], {"type": "weather_report", "delta": 5}, *events[1:]])
    assert (turn.status, turn.stop_reason, turn.raw_stop_reason) == ("complete", "other", "sunset")
    assert turn.parts[0].to_public() == tl.Native("hologram")
    assert sent_back(turn)[0] == [
        {"type": "hologram", "beam": "abc", "key": "SECRET"},
        {"type": "text", "text": "Hi", "mood": "calm", "tone": [1]},
    ]


def test_a_fallback_takes_back_thinking_and_calls_but_not_text():
    turn = turn_of(SPECIMENS["claude-fallback"][2])
    assert (turn.model, turn.tool_calls, turn.stop_reason, turn.text) == ("claude-test-2", (), "end", "Second try.")
    assert turn.parts[2].status == "withdrawn"
    blocks, request = sent_back(turn)
    assert [block["type"] for block in blocks] == ["fallback", "text"]
    assert [(change.part_index, change.kind) for change in request.changes] == [(n, "dropped") for n in range(3)]


def test_a_withdrawn_call_is_not_runnable_though_it_parses():
    block = Anthropic.call("toolu_1", "save", "{}")
    block[-1]["incomplete"] = True
    (call,) = turn_of(Anthropic.message(block, stop="max_tokens")).parts
    assert (call.status, call.input) == ("withdrawn", None)


def test_a_token_limit_never_leaves_a_runnable_half_call():
    for block in (Anthropic.call("a", "rm", '{"path": "/'), Anthropic.call("a", "rm"), Anthropic.call("a", "rm")[:-1]):
        turn = turn_of(Anthropic.message(block, stop="max_tokens"))
        assert (turn.status, turn.stop_reason, turn.tool_calls) == ("complete", "length", ())


def test_no_call_runs_after_schema_enforcement_fails():
    assert turn_of(Anthropic.message(Anthropic.call("a", "f", "{}"), stop="schema_enforcement_failed")).tool_calls == ()


def test_a_second_response_spliced_on_replaces_the_first():
    first = Anthropic.message(Anthropic.thinking("a", "sig1"), Anthropic.call("one", "f", "{}"))[:-2]
    turn = turn_of(first + Anthropic.message(Anthropic.thinking("b", "sig2"), Anthropic.call("two", "f"), id="msg_2"))
    assert [block.get("signature") or block["id"] for block in sent_back(turn)[0]] == ["sig2", "two"]
    assert [call.id for call in turn.tool_calls] == ["two"]


def compaction(**fields):
    delta = {"type": "compaction_delta", "content": "Summary.", "encrypted_content": "SECRET"}
    return Anthropic.block({"type": "compaction", "content": None, **fields}, delta)


def test_compaction_goes_back_and_a_signed_one_replaces_what_came_before():
    block = {"type": "compaction", "content": "Summary.", "encrypted_content": "SECRET"}
    assert sent_back(turn_of(Anthropic.message(compaction(), stop="compaction")))[0] == [block]
    signed = turn_of(Anthropic.message(compaction(signature="sig"), stop="compaction"))
    request = tl.render([USER, signed, USER], "anthropic")
    assert request.body["messages"][0] == {"role": "assistant", "content": [block | {"signature": "sig"}]}
    assert [(change.message_index, change.kind) for change in request.changes] == [(0, "dropped")]


def test_the_container_and_the_resumption_token_go_to_the_top_level():
    details = {"resumption": {"type": "available", "token": "SECRET"}}
    turn = turn_of(
        Anthropic.message(Anthropic.text("a"), stop="max_tokens", stop_details=details, container={"id": "c1"})
    )
    body = tl.render([USER, turn], "anthropic").body
    assert (body["container"], body["resumption"]) == ("c1", {"type": "enabled", "token": "SECRET"})
    assert "resumption" not in tl.render([USER, turn, USER], "anthropic").body
    assert tl.render([USER, turn], "anthropic", "vertex").body.keys() == {"messages"}


def test_a_paused_turn_keeps_its_unanswered_server_call_and_joins_its_continuation():
    paused = turn_of(
        Anthropic.message(Anthropic.call("srvtoolu_1", "web_search", type="server_tool_use"), stop="pause_turn")
    )
    rest = turn_of(Anthropic.message(Anthropic.block(WEB_RESULT), Anthropic.text("Done.")))
    request = tl.render([USER, paused, rest, USER], "anthropic", strict=True)
    assert [message["role"] for message in request.body["messages"]] == ["user", "assistant", "assistant", "user"]


def test_unsigned_thinking_goes_back_only_to_a_server_that_signs_nothing():
    events = Anthropic.message(Anthropic.thinking("Hm.", ""), Anthropic.text("Hi"))
    blocks, _ = sent_back(turn_of(events, provider="minimax"), "minimax")
    assert blocks[0] == {"type": "thinking", "thinking": "Hm.", "signature": ""}
    assert sent_back(turn_of(events))[0] == [{"type": "text", "text": "Hi"}]


def test_a_result_repeats_its_calls_toolset():
    _, request = sent_back(turn_of(Anthropic.message(Anthropic.call("a", "click", toolset_name="browser"))))
    assert request.body["messages"][2]["content"][0]["toolset_name"] == "browser"
