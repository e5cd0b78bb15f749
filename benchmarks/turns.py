"""One seeded, synthetic turn, written on every wire with all the fields that real deltas carry."""

import json
import random
import string
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from turnloom.framing.event_stream import event_frame

Json = dict[str, Any]
_WORDS = ("the", "a", "tide", "harbour", "lantern", "naïve", "signal", "—", "of", "and", "灯", '"dawn"', "charts.\n")


@dataclass(frozen=True)
class Content:
    reasoning: list[str]
    text: list[str]
    note: list[str]  # The pieces of the call's one argument.
    signature: str

    @property
    def arguments(self) -> list[str]:
        pieces = [json.dumps(piece, ensure_ascii=False)[1:-1] for piece in self.note]
        return ['{"note":"' + pieces[0], *pieces[1:-1], pieces[-1] + '"}']


def seeded_content(deltas: int = 1000) -> Content:
    """`deltas` each of reasoning, text and arguments."""
    rng = random.Random(7)
    reasoning, text, note = ([f" {word}" for word in rng.choices(_WORDS, k=deltas)] for _ in range(3))
    return Content(reasoning, text, note, "".join(rng.choices(string.ascii_letters + string.digits, k=1200)))


def seeded_chunks(wire: str, deltas: int = 1000) -> list[bytes]:
    """The turn's bytes, one event a chunk."""
    return list(STREAM_BUILDERS[wire](seeded_content(deltas)))


def _json(value: Json) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def _named(name: str, key: str = "type", **fields: Any) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), _json({key: name, **fields}))


def _anthropic(content: Content) -> Iterator[bytes]:
    message = {"id": "msg_bench", "type": "message", "role": "assistant", "model": "claude-bench", "content": []}
    yield _named("message_start", message=message | {"usage": {"input_tokens": 50, "output_tokens": 1}})
    thinking = [{"type": "thinking_delta", "thinking": piece} for piece in content.reasoning]
    blocks: list[tuple[Json, list[Json]]] = [
        (
            {"type": "thinking", "thinking": "", "signature": ""},
            [*thinking, {"type": "signature_delta", "signature": content.signature}],
        ),
        ({"type": "text", "text": ""}, [{"type": "text_delta", "text": piece} for piece in content.text]),
        (
            {"type": "tool_use", "id": "toolu_bench", "name": "save", "input": {}},
            [{"type": "input_json_delta", "partial_json": piece} for piece in content.arguments],
        ),
    ]
    for index, (block, deltas) in enumerate(blocks):
        yield _named("content_block_start", index=index, content_block=block)
        yield from (_named("content_block_delta", index=index, delta=delta) for delta in deltas)
        yield _named("content_block_stop", index=index)
    yield _named("message_delta", delta={"stop_reason": "tool_use"}, usage={"output_tokens": 3000})
    yield _named("message_stop")


def _responses_events(content: Content) -> Iterator[tuple[str, Json]]:
    head = {"id": "resp_bench", "object": "response", "created_at": 1, "model": "gpt-bench", "tools": []}
    head |= {"parallel_tool_calls": True, "tool_choice": "auto"}
    yield "created", {"response": head | {"status": "in_progress", "output": []}}
    summary = {"type": "summary_text", "text": "".join(content.reasoning)}
    text = {"type": "output_text", "text": "".join(content.text), "annotations": [], "logprobs": []}
    arguments = "".join(content.arguments)
    reasoning = {"id": "rs_" + "0a" * 25, "type": "reasoning", "summary": [summary]}
    message = {"id": "msg_" + "0b" * 25, "type": "message", "role": "assistant", "content": [text]}
    call = {"id": "fc_" + "0c" * 25, "type": "function_call", "call_id": "call_bench", "name": "save"}
    items: list[Json] = [
        reasoning | {"encrypted_content": content.signature},
        message | {"status": "completed"},
        call | {"arguments": arguments, "status": "completed"},
    ]
    streams: list[tuple[Json, str | None, Json, str, list[str], Json]] = [
        (
            reasoning | {"summary": []},
            "reasoning_summary_part",
            summary,
            "reasoning_summary_text",
            content.reasoning,
            {"summary_index": 0},
        ),
        (
            message | {"content": []},
            "content_part",
            text,
            "output_text",
            content.text,
            {"content_index": 0, "logprobs": []},
        ),
        (call | {"arguments": ""}, None, {}, "function_call_arguments", content.arguments, {}),
    ]
    for index, (added, holder, part, channel, pieces, position) in enumerate(streams):
        where = {"item_id": added["id"], "output_index": index, **position}
        yield "output_item.added", {"item": added, "output_index": index}
        if holder:
            yield f"{holder}.added", where | {"part": part | {"text": ""}}
        yield from ((f"{channel}.delta", where | {"delta": piece, "obfuscation": "k3PzQ8xWm1"}) for piece in pieces)
        yield f"{channel}.done", where | ({"text": part["text"]} if holder else {"arguments": arguments})
        if holder:
            yield f"{holder}.done", where | {"part": part}
        yield "output_item.done", {"item": items[index], "output_index": index}
    usage: Json = {"input_tokens": 50, "output_tokens": 3000, "total_tokens": 3050}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 1000}}
    yield "completed", {"response": head | {"status": "completed", "output": items, "usage": usage}}


def _responses(content: Content) -> Iterator[bytes]:
    for number, (name, fields) in enumerate(_responses_events(content)):
        yield _named(f"response.{name}", **fields, sequence_number=number)


def _chat(content: Content) -> Iterator[bytes]:
    head = {"id": "chatcmpl-" + "b" * 29, "object": "chat.completion.chunk", "created": 1790000000}
    head |= {"model": "chat-bench", "system_fingerprint": "fp_0123456789"}
    opening = {"index": 0, "id": "call_bench", "type": "function", "function": {"name": "save", "arguments": ""}}
    deltas: list[Json] = [
        {"role": "assistant", "content": ""},
        *({"reasoning_content": piece} for piece in content.reasoning),
        *({"content": piece} for piece in content.text),
        {"tool_calls": [opening]},
        *({"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in content.arguments),
        {},
    ]
    for delta in deltas:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": None if delta else "tool_calls"}
        yield b"data: %b\n\n" % _json(head | {"choices": [choice]})
    usage = {"prompt_tokens": 50, "completion_tokens": 3000, "total_tokens": 3050}
    yield b"data: %b\n\n" % _json(head | {"choices": [], "usage": usage})
    yield b"data: [DONE]\n\n"


def _gemini(content: Content) -> Iterator[bytes]:
    def argument(piece: str) -> Json:
        partial = {"jsonPath": "$.note", "stringValue": piece} | ({"willContinue": True} if piece else {})
        return {"functionCall": {"partialArgs": [partial], "willContinue": True}}

    parts: list[Json] = [
        *({"text": piece, "thought": True} for piece in content.reasoning),
        *({"text": piece} for piece in content.text),
        {"functionCall": {"name": "save", "willContinue": True}, "thoughtSignature": content.signature},
        *map(argument, [*content.note, ""]),
        {"functionCall": {}},
    ]
    for number, part in enumerate(parts, start=1):
        candidate: Json = {"content": {"parts": [part], "role": "model"}, "index": 0}
        candidate |= {"finishReason": "STOP"} if number == len(parts) else {}
        usage = {"promptTokenCount": 50, "candidatesTokenCount": number, "totalTokenCount": 50 + number}
        rest = {"usageMetadata": usage, "modelVersion": "gemini-bench", "responseId": "bench0123456789abcdef"}
        yield b"data: %b\r\n\r\n" % _json({"candidates": [candidate], **rest})


def _interactions(content: Content) -> Iterator[bytes]:
    def event(name: str, **fields: Any) -> bytes:
        return _named(name, "event_type", **fields)

    head = {"id": "v1_bench", "object": "interaction", "model": "gemini-bench"}
    yield event("interaction.created", interaction=head | {"status": "in_progress"})
    thought = [{"type": "thought_summary", "content": {"type": "text", "text": piece}} for piece in content.reasoning]
    steps: list[tuple[Json, list[Json]]] = [
        ({"type": "thought"}, [*thought, {"type": "thought_signature", "signature": content.signature}]),
        ({"type": "model_output"}, [{"type": "text", "text": piece} for piece in content.text]),
        (
            {"type": "function_call", "id": "call_bench", "name": "save", "arguments": {}},
            [{"type": "arguments_delta", "arguments": piece} for piece in content.arguments],
        ),
    ]
    for index, (step, deltas) in enumerate(steps):
        yield event("step.start", index=index, step=step)
        yield from (event("step.delta", index=index, delta=delta) for delta in deltas)
        yield event("step.stop", index=index)
    usage = {"total_input_tokens": 50, "total_output_tokens": 2000, "total_thought_tokens": 1000}
    yield event("interaction.completed", interaction=head | {"status": "requires_action", "usage": usage})
    yield b"event: done\ndata: [DONE]\n\n"


def _frame(name: str, payload: Json) -> bytes:
    return event_frame(name, _json(payload | {"p": "abcdefghijklmnop"}))


def _bedrock(content: Content) -> Iterator[bytes]:
    yield _frame("messageStart", {"role": "assistant"})
    thinking = [*({"text": piece} for piece in content.reasoning), {"signature": content.signature}]
    blocks: list[list[Json]] = [
        [{"reasoningContent": delta} for delta in thinking],
        [{"text": piece} for piece in content.text],
        [{"toolUse": {"input": piece}} for piece in content.arguments],
    ]
    for index, deltas in enumerate(blocks):
        where = {"contentBlockIndex": index}
        if "toolUse" in deltas[0]:
            yield _frame(
                "contentBlockStart", where | {"start": {"toolUse": {"toolUseId": "call_bench", "name": "save"}}}
            )
        yield from (_frame("contentBlockDelta", where | {"delta": delta}) for delta in deltas)
        yield _frame("contentBlockStop", where)
    yield _frame("messageStop", {"stopReason": "tool_use"})
    usage = {"inputTokens": 50, "outputTokens": 3000, "totalTokens": 3050}
    yield _frame("metadata", {"usage": usage, "metrics": {"latencyMs": 1}})


def _cohere(content: Content) -> Iterator[bytes]:
    def event(name: str, index: int, **message: Any) -> bytes:
        return _named(name, index=index, **({"delta": {"message": message}} if message else {}))

    yield _named("message-start", id="bench", delta={"message": {"role": "assistant"}})
    for index, (kind, pieces) in enumerate((("thinking", content.reasoning), ("text", content.text))):
        yield event("content-start", index, content={"type": kind, kind: ""})
        yield from (event("content-delta", index, content={kind: piece}) for piece in pieces)
        yield event("content-end", index)
    call = {"id": "call_bench", "type": "function", "function": {"name": "save", "arguments": ""}}
    yield event("tool-call-start", 0, tool_calls=call)
    yield from (event("tool-call-delta", 0, tool_calls={"function": {"arguments": p}}) for p in content.arguments)
    yield event("tool-call-end", 0)
    usage = {"tokens": {"input_tokens": 50, "output_tokens": 3000}}
    yield _named("message-end", delta={"finish_reason": "TOOL_CALL", "usage": usage})


STREAM_BUILDERS: dict[str, Callable[[Content], Iterator[bytes]]] = {
    "anthropic": _anthropic,
    "openai-responses": _responses,
    "openai-chat": _chat,
    "gemini": _gemini,
    "gemini-interactions": _interactions,
    "bedrock": _bedrock,
    "cohere": _cohere,
}
