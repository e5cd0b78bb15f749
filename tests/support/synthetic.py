"""Small builders of synthetic streams. `Anthropic`, `Responses`, `Chat` and `Gemini` each write one wire's events."""

import json

import turnloom as tl


def frames(events):
    """One SSE frame for each event, named after its `type` if it has one."""
    framed = []
    for event in events:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        data = event if isinstance(event, str) else json.dumps(event, separators=(",", ":"))
        framed.append(f"{name}data: {data}\n\n".encode("utf-8", "replace"))
    return framed


def sse(events):
    return b"".join(frames(events))


def run(body, wire=None, size=None, **options):
    """All the events, and the private turn."""
    assembler = tl.Assembler(wire, **options)
    size = size or len(body) or 1
    events = [event for at in range(0, len(body), size) for event in assembler.feed(body[at : at + size])]
    return events + assembler.close(), assembler.turn


def turn_of(events, wire=None, **options):
    return tl.assemble(sse(events), wire, **options)


class Anthropic:
    @staticmethod
    def block(start, *deltas, **stop):
        return [
            {"type": "content_block_start", "content_block": start},
            *({"type": "content_block_delta", "delta": delta} for delta in deltas),
            {"type": "content_block_stop", **stop},
        ]

    @classmethod
    def text(cls, *pieces):
        return cls.block({"type": "text", "text": ""}, *({"type": "text_delta", "text": p} for p in pieces))

    @classmethod
    def thinking(cls, text, signature):
        deltas = [{"type": "thinking_delta", "thinking": text}, {"type": "signature_delta", "signature": signature}]
        return cls.block({"type": "thinking", "thinking": "", "signature": ""}, *deltas)

    @classmethod
    def call(cls, id, name, *pieces, type="tool_use", **fields):
        start = {"type": type, "id": id, "name": name, "input": {}, **fields}
        return cls.block(start, *({"type": "input_json_delta", "partial_json": p} for p in pieces))

    @staticmethod
    def message(*blocks, stop="end_turn", id="msg_1", model="claude-test-1", **delta):
        message = {"id": id, "type": "message", "role": "assistant", "model": model, "content": []}
        return [
            {"type": "message_start", "message": message | {"usage": {"input_tokens": 10, "output_tokens": 1}}},
            *({"type": e["type"], "index": index} | e for index, block in enumerate(blocks) for e in block),
            {"type": "message_delta", "delta": {"stop_reason": stop, **delta}, "usage": {"output_tokens": 20}},
            {"type": "message_stop"},
        ]


class Responses:
    @staticmethod
    def item(done, *deltas, **added):
        return [
            {"type": "response.output_item.added", "item": done | added},
            *({"item_id": done.get("id"), **delta, "type": f"response.{delta['type']}"} for delta in deltas),
            {"type": "response.output_item.done", "item": done},
        ]

    @classmethod
    def text(cls, id, *pieces, **fields):
        content = [{"type": "output_text", "text": "".join(pieces), "annotations": []}]
        done = {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content, **fields}
        deltas = ({"type": "output_text.delta", "content_index": 0, "delta": piece} for piece in pieces)
        return cls.item(done, *deltas, content=[], status="in_progress")

    @classmethod
    def reasoning(cls, id, encrypted, *summary):
        parts = [{"type": "summary_text", "text": text} for text in summary]
        done = {"type": "reasoning", "id": id, "summary": parts, "encrypted_content": encrypted}
        kind = "reasoning_summary_text.delta"
        deltas = ({"type": kind, "summary_index": at, "delta": text} for at, text in enumerate(summary))
        return cls.item(done, *deltas, summary=[], encrypted_content="provisional")

    @classmethod
    def call(cls, call_id, name, *pieces, **fields):
        done = {"type": "function_call", "id": f"fc_{call_id}", "call_id": call_id, "name": name}
        done |= {"arguments": "".join(pieces), "status": "completed", **fields}
        deltas = ({"type": "function_call_arguments.delta", "delta": piece} for piece in pieces)
        return cls.item(done, *deltas, arguments="", status="in_progress")

    @staticmethod
    def response(*items, status="completed", id="resp_1", model="gpt-test-1", **fields):
        head = {"id": id, "object": "response", "model": model}
        final = {"status": status, "output": [item[-1].get("item") for item in items]}
        final |= {"usage": {"input_tokens": 10, "output_tokens": 20}, **fields}
        events = [
            {"type": "response.created", "response": head | {"status": "in_progress", "output": []}},
            *(event | {"output_index": index} for index, item in enumerate(items) for event in item),
            {"type": f"response.{status}", "response": head | final},
        ]
        return [event | {"sequence_number": number} for number, event in enumerate(events)]


class Chat:
    @staticmethod
    def call(index, id=None, name=None, arguments="", **fields):
        function = {"arguments": arguments} | ({"name": name} if name else {})
        return {"tool_calls": [{"index": index, "function": function, **fields} | ({"id": id} if id else {})]}

    @staticmethod
    def completion(*deltas, finish="stop", id="chatcmpl-1", model="chat-test-1", usage=None):
        head = {"id": id, "object": "chat.completion.chunk", "model": model}
        return [
            *(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]} for delta in deltas),
            head | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
            head | {"choices": [], "usage": usage or {"prompt_tokens": 10, "completion_tokens": 20}},
            "[DONE]",
        ]


class Gemini:
    @staticmethod
    def response(*parts, finish="STOP", id="gem-1", model="gemini-test-1", **last):
        """One chunk a part. The last carries the finish reason."""
        rest = {"usageMetadata": {"promptTokenCount": 10, "candidatesTokenCount": 20}}
        rest |= {"modelVersion": model, "responseId": id}
        chunks = [{"candidates": [{"content": {"role": "model", "parts": [part]}}], **rest} for part in parts]
        chunks[-1]["candidates"][0] |= {"finishReason": finish, **last}
        return chunks
