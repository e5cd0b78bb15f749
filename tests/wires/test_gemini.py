import pytest

import turnloom as tl

from ..support.specimens import SPECIMENS, partial
from ..support.synthetic import Gemini, sse, turn_of

USER = tl.Message.user("Hi")
PLACEHOLDER = "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I="


def contents_for(turn, **options):
    results = [tl.ToolResult(call.id, "ok") for call in turn.tool_calls]
    return tl.render([USER, turn, tl.Message.user(*results or ["Go on."])], "gemini", turn.provider, **options).body[
        "contents"
    ]


def parts_in(events):
    return [event["candidates"][0]["content"]["parts"][0] for event in events]


def test_each_signature_returns_on_the_part_that_brought_it():
    events = SPECIMENS["gemini-interleaved"][2]
    turn, parts = turn_of(events), parts_in(events)
    _, model, results = contents_for(turn, strict=True)
    assert model["parts"] == [{"text": "Plan it.", "thought": True}, *parts[2:4], {"text": "Saving now."}, *parts[6:]]
    assert results["parts"] == [
        {"functionResponse": {"name": "save", "response": {"output": "ok"}}},
        {"functionResponse": {"id": "fc-2", "name": "ping", "response": {"output": "ok"}}},
    ]
    assert turn.parts[-3] == tl.Reasoning("gemini", signature="SECRETthree3", bound_tool_call_id=turn.parts[-2].id)


@pytest.mark.parametrize(
    "parts",
    [
        [{"text": "a"}, {"text": "", "thoughtSignature": "s"}],
        [{"text": "a"}, {"text": "b", "thoughtSignature": "s"}, {"text": "c"}],
        [{"text": "a", "thought": True}, {"text": "b", "thought": True, "thoughtSignature": "s"}, {"text": "c"}],
        [{"text": "", "thoughtSignature": "s"}, {"text": "a"}],
        [{"thoughtSignature": "s"}, {"text": "a"}],
        [
            {"toolCall": {"id": "t", "toolType": "URL_CONTEXT", "args": {"a": 1}}, "thoughtSignature": "s"},
            {"toolResponse": {"id": "t"}},
        ],
        [{"hologram": {"beam": 1}, "thoughtSignature": "s"}, {"text": "a", "mood": "calm"}],
        [{"fileData": {"mimeType": "video/mp4", "fileUri": "gs://a/b"}, "thought": True}],
    ],
)
def test_a_signed_or_unknown_part_is_never_merged_or_lost(parts):
    assert contents_for(turn_of(Gemini.response(*parts)), strict=True)[1]["parts"] == parts


def test_vertex_does_not_get_back_a_part_that_is_only_a_signature():
    turn = turn_of(Gemini.response({"thoughtSignature": "s"}, {"text": "a"}), provider="vertex")
    assert contents_for(turn)[1]["parts"] == [{"text": "a"}]


def test_partial_arguments_grow_as_json_and_return_as_one_call():
    events = SPECIMENS["vertex-partial"][2]
    assembler = tl.Assembler("gemini")
    assembler.feed(sse(events[:3]))
    assert assembler.partial_input(1) == {"a": [{"b": "xy"}]}
    call = {"name": "save", "args": {"a": [{"b": "xy"}, 2], "c": True}}
    assert contents_for(turn_of(events, provider="vertex"))[1]["parts"] == [
        {"functionCall": call, "thoughtSignature": "SECRETone111"}
    ]


OPEN_CALL = {"functionCall": {"name": "f", "willContinue": True}}


def test_partial_arguments_out_of_order_or_with_quoted_paths():
    arguments = [
        partial("$['a.b'].x", numberValue=1.5),
        partial("$.c", nullValue=None),
        partial('$["a.b"].y', stringValue='"'),
    ]
    (call,) = turn_of(Gemini.response(OPEN_CALL, *arguments, {"functionCall": {}})).tool_calls
    assert call.input == {"a.b": {"x": 1.5, "y": '"'}, "c": None}


@pytest.mark.parametrize("path", ["a", "$", "$[0]", "$.a[999999999]", "$.a[*]", "$" + ".a" * 300])
def test_a_path_that_cannot_be_followed_fails_the_turn(path):
    assert turn_of(Gemini.response(OPEN_CALL, partial(path, boolValue=True))).status == "failed"


@pytest.mark.parametrize("after", [{"text": ""}, {"functionCall": {"name": "g"}}])
def test_a_streamed_call_that_stops_in_mid_string_is_cut(after):
    turn = turn_of(Gemini.response(OPEN_CALL, partial("$.a", stringValue="x", willContinue=True), after))
    assert (turn.parts[0].status, turn.parts[0].input) == ("cut", None)


def test_derived_ids_differ_by_response_and_position():
    call = {"functionCall": {"name": "f"}}
    assert len({c.id for id in "ab" for c in turn_of(Gemini.response(call, call, id=id)).tool_calls}) == 4


def test_usage_counts_thoughts_as_output_and_tool_prompts_as_input():
    (event,) = Gemini.response({"text": "a"})
    event["usageMetadata"] |= {"thoughtsTokenCount": 5, "toolUsePromptTokenCount": 3, "cachedContentTokenCount": 2}
    assert turn_of([event, {"usageMetadata": {"trafficType": "ON_DEMAND"}}]).usage == tl.Usage(13, 25, 2, None, 5)


@pytest.mark.parametrize(
    ("finish", "reason"),
    [
        ("STOP", "end"),
        (1, "end"),
        ("MAX_TOKENS", "length"),
        ("SAFETY", "refusal"),
        ("OTHER", "other"),
        *((finish, "refusal") for finish in ("ESCALATION", "PUP_LIMITED_DISABLED", "LANGUAGE")),
    ],
)
def test_finish_reasons(finish, reason):
    assert turn_of(Gemini.response({"text": "a"}, finish=finish)).stop_reason == reason


def test_a_blocked_prompt_is_a_refusal():
    turn = turn_of([{"promptFeedback": {"blockReason": "SAFETY"}}])
    assert (turn.status, turn.stop_reason, turn.parts) == ("complete", "refusal", ())


def test_grounding_becomes_citations_and_does_not_go_back():
    support = {"segment": {"text": "a"}, "groundingChunkIndices": [0]}
    grounding = {
        "groundingChunks": [{"web": {"uri": "https://example.com/", "title": "T"}}],
        "groundingSupports": [support],
    }
    turn = turn_of(Gemini.response({"text": "a"}, {"text": "", "thoughtSignature": "s"}, groundingMetadata=grounding))
    assert turn.parts[0].citations == (tl.Citation("https://example.com/", "T", "a", 0, 1),)
    assert "example.com" not in str(contents_for(turn))


def test_a_continuation_is_asked_for_by_its_token_or_read_as_one_turn():
    first = Gemini.response({"text": "a"}, finish="CONTINUATION", continuationToken="SECRET")
    paused = turn_of(first)
    assert paused.stop_reason == "pause"
    assert tl.render([USER, paused], "gemini").body == tl.render([USER], "gemini").body | {
        "continuationToken": "SECRET"
    }
    second = Gemini.response({"text": "b"}, {"text": "c"})
    assert turn_of(first + second[:1]).status == "incomplete"
    whole = turn_of(first + second)
    assert (whole.text, whole.stop_reason, whole.usage.output_tokens) == ("abc", "end", 40)


def test_the_placeholder_stands_only_where_a_signature_was_lost():
    signed = turn_of(
        Gemini.response({"functionCall": {"name": "f"}, "thoughtSignature": "s"}, {"functionCall": {"name": "g"}})
    )
    unsigned = turn_of(Gemini.response({"functionCall": {"name": "f"}}))

    def signatures(turn, **options):
        return [part.get("thoughtSignature") for part in contents_for(turn, **options)[1]["parts"]]

    assert (signatures(signed), signatures(unsigned)) == (["s", None], [None])
    assert signatures(signed.without_reasoning()) == signatures(signed, model="gemini-other") == [PLACEHOLDER, None]
