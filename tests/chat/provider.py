"""A synthetic Anthropic server whose turns a test writes a piece at a time."""

import json
import queue
from contextlib import contextmanager

from tests.support.loopback import Reply, serving

SIGNATURE = "c2lnbmF0dXJlLXRoYXQtc3RheXMtcHJpdmF0ZQ"
BLOCKS = {
    "text": ({"type": "text", "text": ""}, "text_delta", "text"),
    "thinking": ({"type": "thinking", "thinking": "", "signature": ""}, "thinking_delta", "thinking"),
    "call": ({"type": "tool_use", "id": "c1", "name": "get_weather", "input": {}}, "input_json_delta", "partial_json"),
}


class ScriptedTurn:
    def __init__(self):
        self.chunks = queue.Queue()
        self._index, self._kind = -1, None
        self._send("message_start", message={"id": "m", "role": "assistant", "model": "synthetic", "content": []})

    def begin(self, kind, text, **fields):
        self._end_block()
        self._index, self._kind = self._index + 1, kind
        self._send("content_block_start", index=self._index, content_block=BLOCKS[kind][0] | fields)
        return self.add(text)

    def add(self, text):
        _, type, field = BLOCKS[self._kind]
        self._send("content_block_delta", index=self._index, delta={"type": type, field: text})
        return self

    def finish(self, reason=None):
        self._end_block()
        self._send(
            "message_delta", delta={"stop_reason": reason or ("tool_use" if self._kind == "call" else "end_turn")}
        )
        self._send("message_stop")
        self.hang_up()

    def fail(self, message):
        self._send("error", error={"type": "overloaded_error", "message": message})
        self.hang_up()

    def hang_up(self):
        self.chunks.put(None)

    def _end_block(self):
        if self._kind == "thinking":
            delta = {"type": "signature_delta", "signature": SIGNATURE}
            self._send("content_block_delta", index=self._index, delta=delta)
        if self._kind:
            self._send("content_block_stop", index=self._index)

    def _send(self, type, **fields):
        self.chunks.put(f"event: {type}\ndata: {json.dumps({'type': type, **fields})}\n\n".encode())


class Provider:
    def __init__(self, server, turns):
        self.turns = turns
        self.options = ("--url", server.url, "--wire", "anthropic")
        self._server = server

    def last_messages(self):
        return json.loads(self._server.requests[-1][3])["messages"]


@contextmanager
def scripted_provider():
    turns = [ScriptedTurn() for _ in range(10)]
    with serving(*(Reply(iter(turn.chunks.get, None)) for turn in turns)) as server:
        try:
            yield Provider(server, turns)
        finally:
            for turn in turns:
                turn.hang_up()
