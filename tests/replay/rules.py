"""The providers' rules for a request, as test code. It shares nothing with the writers, and imports no turnloom.

Each function asserts its wire's rules on a body, and returns the names of the calls in it, in order.
"""

import json
import re

DUMMY_SIGNATURES = ("skip_thought_signature_validator", "c2tpcF90aG91Z2h0X3NpZ25hdHVyZV92YWxpZGF0b3I=")


def assert_unique(ids):
    assert len(ids) == len(set(ids)), ids


def anthropic(body, provider):
    names, ids, pending = [], [], []
    for message in body["messages"]:
        blocks = message["content"]
        assert blocks
        results = [block for block in blocks if block["type"] == "tool_result"]
        assert blocks[: len(results)] == results, "results come before any text"
        assert sorted(result["tool_use_id"] for result in results) == sorted(pending)
        assert not results or message["role"] == "user"
        pending = [block["id"] for block in blocks if block["type"] == "tool_use"]
        ids += pending
        for block in blocks:
            if block["type"] == "text":
                assert block["text"].strip()
            elif block["type"] == "thinking":
                assert isinstance(block["thinking"], str) and (block["signature"] or provider != "anthropic")
            elif block["type"] == "tool_use":
                assert re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]) and isinstance(block["input"], dict)
                names.append(block["name"])
            elif block["type"] == "tool_result":
                assert block.get("content") or not block.get("is_error")
        served = [block["id"] for block in blocks if block["type"] == "server_tool_use"]
        assert served == [block["tool_use_id"] for block in blocks if block["type"] == "web_search_tool_result"]
        fallbacks = [at for at, block in enumerate(blocks) if block["type"] == "fallback"]
        before = {block["type"] for block in blocks[: max(fallbacks, default=0)]}
        assert not before & {"thinking", "redacted_thinking", "tool_use"}
    assert not pending
    assert_unique(ids)
    roles = [message["role"] for message in body["messages"]]
    assert ("assistant", "assistant") not in zip(roles, roles[1:], strict=False), "two responses would be merged"  # noqa: RUF007
    assert not roles or body["messages"][-1]["content"][-1]["type"] not in ("thinking", "redacted_thinking")
    return names


RESPONSES_CALLS = ("function_call", "custom_tool_call", "shell_call", "apply_patch_call", "mcp_approval_request")


def openai_responses(body, provider):
    names, ids, pending, reasoned = [], [], [], False
    items = body["input"]
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=False):
        kind = item.get("type", "message")
        assert None not in item.values() or kind == "code_interpreter_call"
        if kind == "reasoning":
            assert item["encrypted_content"] and "status" not in item and "content" not in item
            assert following.get("role") in (None, "assistant") and not following["type"].endswith("_output")
            assert following["type"] == "reasoning" or "id" in following, "its follower keeps its id"
            reasoned = True
        elif kind in RESPONSES_CALLS:
            pending.append(item.get("call_id") or item["id"])
            ids.append(pending[-1])
            names.append(item["name"] if kind.endswith(("function_call", "tool_call")) else kind)
            assert 0 < len(pending[-1]) <= 64
            if kind == "function_call":
                assert isinstance(json.loads(item["arguments"]), dict)
                assert reasoned or "id" not in item, "an item's id needs its reasoning"
        elif kind.endswith(("_output", "_response")):
            pending.remove(item.get("call_id") or item["approval_request_id"])
            reasoned = False
        elif item.get("role") in ("user", "system"):
            assert not pending and item["content"]
            reasoned = False
    assert not pending
    assert_unique(ids)
    return names


def openai_chat(body, provider):
    names, ids, pending, previous = [], [], [], None
    for message in body["messages"]:
        role = message["role"]
        if role == "tool":
            pending.remove(message["tool_call_id"])
        else:
            assert not pending, "results come directly after their calls"
            assert message["content"] or message.get("tool_calls") or message.get("refusal")
            assert message.get("tool_calls") != []
        assert provider != "mistral" or (previous, role) != ("tool", "user")
        previous = role
        for at, call in enumerate(message.get("tool_calls", ())):
            assert isinstance(json.loads(call["function"]["arguments"]), dict) and "index" not in call
            assert re.fullmatch("[a-zA-Z0-9]{9}" if provider == "mistral" else ".{1,40}", call["id"])
            assert provider not in ("deepseek", "kimi") or isinstance(message["reasoning_content"], str)
            assert provider != "gemini" or ("extra_content" in call) == (at == 0)
            pending.append(call["id"])
            names.append(call["function"]["name"])
        ids += pending if role == "assistant" else ()
        assert provider not in ("openai", "groq", "mistral") or "reasoning_content" not in message
    assert not pending
    assert_unique(ids)
    return names


def gemini(body, provider):
    names, pending, previous = [], [], None
    for content in body["contents"]:
        parts = content["parts"]
        assert parts and content["role"] in ("user", "model")
        answers = [
            (p["functionResponse"].get("id"), p["functionResponse"]["name"]) for p in parts if "functionResponse" in p
        ]
        assert answers == pending, "all of a step's results, in one turn, in call order"
        calls = [part for part in parts if "functionCall" in part]
        assert not calls or (previous == "user" and calls[0].get("thoughtSignature"))
        assert not any(part.get("thoughtSignature") in DUMMY_SIGNATURES for part in parts if part not in calls[:1])
        assert all(isinstance(call["functionCall"]["args"], dict) for call in calls)
        assert all(part.get("text") != "" or part.get("thoughtSignature") for part in parts)
        pending = [(call["functionCall"].get("id"), call["functionCall"]["name"]) for call in calls]
        names += [name for _, name in pending]
        previous = content["role"]
    assert not pending
    return names


def gemini_interactions(body, provider):
    names, ids, pending, signed = [], [], [], False
    for step in body["input"]:
        if step["type"] == "function_result":
            pending.remove(step["call_id"])
            signed = False
        elif step["type"] == "function_call":
            assert signed or step.get("signature"), "a turn's first call is signed"
            assert isinstance(step["arguments"], dict)
            signed = True
            pending.append(step["id"])
            ids.append(step["id"])
            names.append(step["name"])
        elif step["type"] == "thought":
            signed = signed or bool(step.get("signature"))
        elif step["type"] == "user_input":
            assert not pending
            signed = False
    assert not pending
    assert_unique(ids)
    return names


def bedrock(body, provider):
    names, ids, pending = [], [], []
    for at, message in enumerate(body["messages"]):
        blocks = message["content"]
        assert blocks and message["role"] == ("user", "assistant")[at % 2]
        results = [block["toolResult"] for block in blocks if "toolResult" in block]
        assert sorted(result["toolUseId"] for result in results) == sorted(pending)
        assert all(result["content"] for result in results if result.get("status") == "error")
        assert all(block["text"].strip() for block in blocks if "text" in block)
        calls = [block["toolUse"] for block in blocks if "toolUse" in block]
        pending = [call["toolUseId"] for call in calls]
        assert all(re.fullmatch(r"[a-zA-Z0-9_.:-]{1,64}", id) for id in pending)
        ids += pending
        names += [call["name"] for call in calls]
    assert not pending
    assert_unique(ids)
    return names


def cohere(body, provider):
    names, pending = [], []
    for message in body["messages"]:
        if message["role"] == "tool":
            pending.remove(message["tool_call_id"])
            continue
        assert not pending and (message.get("content") or message.get("tool_calls"))
        for call in message.get("tool_calls", ()):
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            pending.append(call["id"])
            names.append(call["function"]["name"])
    assert not pending
    return names


RULES = {
    "anthropic": anthropic,
    "openai-responses": openai_responses,
    "openai-chat": openai_chat,
    "gemini": gemini,
    "gemini-interactions": gemini_interactions,
    "bedrock": bedrock,
    "cohere": cohere,
}
