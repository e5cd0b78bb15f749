import random

import httpx
import pytest
from httpx_sse import EventSource

from turnloom.framing.sse import SseFramer


def payloads(chunks):
    framer = SseFramer(2**20)
    found = [payload for chunk in chunks for payload in framer.feed(chunk)] + list(framer.close())
    return [payload for payload in found if payload]


def random_stream(rng):
    lines = []
    for _ in range(rng.randrange(1, 60)):
        lines += rng.choice(
            [[], [], ["event: delta"], ["event: delta"], ["event:other", "id: 7"], [": comment"], ["retry: 5"]]
        )
        texts = ["a", '{"data: ": "event: x"}', " space", "\u2028\x85", "灯 : 🙂"]
        lines += [rng.choice(["data: ", "data: ", "data:"]) + rng.choice(texts)]
        lines += ["data: more"] * (rng.random() < 0.1) + [""] * rng.choice([1, 1, 1, 2])
    end = rng.choice(["\n", "\r\n", "\r"])
    return "".join(line + end for line in lines).encode()


@pytest.mark.parametrize("seed", range(60))
def test_agrees_with_httpx_sse_on_well_formed_streams(seed):
    rng = random.Random(seed)
    body = random_stream(rng)
    response = httpx.Response(200, headers={"content-type": "text/event-stream"}, content=body)
    expected = [event.data.encode() for event in EventSource(response).iter_sse() if event.data]
    cuts = sorted(rng.choices(range(len(body)), k=rng.randrange(40)))
    pieces = [body[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]
    for chunks in ([body], pieces, [bytes([byte]) for byte in body], body.splitlines(keepends=True)):
        assert payloads(chunks) == expected


@pytest.mark.parametrize("end", [b"\n\n", b"\r\n\r\n", b"\r\r", b"\r\n\r"])
def test_an_event_is_delivered_by_its_last_byte(end):
    assert list(SseFramer(100).feed(b"data: {}" + end)) == [b"{}"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"data: {}", [b"{}"]),
        (b'event: error\ndata: {"message":"no"}\n\n', [b'{"error":{"message":"no"}}']),
        (b"event: error\ndata: no\n\n", [b'{"error":"no"}']),
        (b'error: {"code":1}\n\n', [b'{"error":{"code":1}}']),
        (b'{\n "error": {}\n}\n', [b'{\n "error": {}\n}']),
        (b'data: {"a":1}\ndata: {"a":2}\ndata: [DONE]\n', [b'{"a":1}', b'{"a":2}', b"[DONE]"]),
        (b"event: ping\ndata: 2026-01-01\n\n", []),
    ],
)
def test_what_a_strict_parser_would_lose(body, expected):
    assert payloads([body]) == expected
