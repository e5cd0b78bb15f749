"""Writes the synthetic recordings in this folder: python -m recordings.synthesize

Their words, signatures and timing are made up, from a fixed seed, so every run writes the same bytes.
"""

import json
import random
import re
from base64 import b64encode
from pathlib import Path

from tests.support.synthetic import Anthropic, Gemini, Responses, frames
from turnloom.recording import jsonl
from turnloom.recording.entries import Header

HERE = Path(__file__).parent
SECONDS = 5.0

# The question was: "I'm in Lisbon this weekend. Which day should I cycle out to Sintra?"
PLAN = (
    "They have two days in Lisbon and want to ride to Sintra, about 30 km each way with a climb at the end. "
    "Rain and wind decide it, so I need a forecast before I pick a day."
)
REPLY = (
    "Sintra makes a lovely ride, as long as the wind is kind. I'll check the forecast for both days before you choose."
)
SECOND_THOUGHT = "The hills are often wetter than the city, so I should ask about Sintra itself, with gusts included."
ARGUMENTS = {"city": "Sintra, Portugal", "days": ["Saturday", "Sunday"], "include": "temperature, rain, wind and gusts"}
# The tool answered: Saturday 16 °C with showers and gusts of 45 km/h; Sunday 21 °C, dry, with a wind of 10 km/h.
VERDICT = (
    "Saturday has showers and 45 km/h gusts, which is no fun on the descent. Sunday is dry and calm: an easy call."
)
ANSWER = (
    "Go on Sunday. It should be dry and 21 °C, with only a light breeze.\n\n"
    "Saturday brings showers and gusts of 45 km/h, so keep that day for the city. "
    "Leave by nine to reach the climb before the tour buses, and pack a layer: "
    "Sintra is usually a few degrees cooler than Lisbon."
)


def words(text, count=1):
    return re.findall(rf"(?:\s*\S+){{1,{count}}}", text)


def fragments(arguments):
    return re.findall(r".{1,5}", json.dumps(arguments))


def signature(rng):
    return b64encode(b"synthetic" + rng.randbytes(135)).decode()


def anthropic_thinking(text, rng):
    deltas = [{"type": "thinking_delta", "thinking": piece} for piece in words(text)]
    deltas.append({"type": "signature_delta", "signature": signature(rng)})
    return Anthropic.block({"type": "thinking", "thinking": "", "signature": ""}, *deltas)


def anthropic_message(id, blocks, stop, input_tokens, output_tokens):
    events = Anthropic.message(*blocks, stop=stop, id=id, model="claude-synthetic", stop_sequence=None)
    events[0]["message"]["usage"]["input_tokens"] = input_tokens
    events[-2]["usage"]["output_tokens"] = output_tokens
    return events


def anthropic(rng):
    blocks = [
        anthropic_thinking(PLAN, rng),
        Anthropic.text(*words(REPLY)),
        anthropic_thinking(SECOND_THOUGHT, rng),
        Anthropic.call("toolu_synthetic_01", "get_weather", *fragments(ARGUMENTS)),
    ]
    return anthropic_message("msg_synthetic_01", blocks, "tool_use", 412, 158)


def anthropic_answer(rng):
    blocks = [anthropic_thinking(VERDICT, rng), Anthropic.text(*words(ANSWER))]
    return anthropic_message("msg_synthetic_02", blocks, "end_turn", 631, 112)


def responses_reasoning(id, text, rng):
    done = {"type": "reasoning", "id": id, "summary": [{"type": "summary_text", "text": text}]}
    steps = [
        {"type": "reasoning_summary_part.added", "part": {"type": "summary_text", "text": ""}},
        *({"type": "reasoning_summary_text.delta", "delta": piece} for piece in words(text)),
        {"type": "reasoning_summary_text.done", "text": text},
        {"type": "reasoning_summary_part.done", "part": done["summary"][0]},
    ]
    steps = [step | {"summary_index": 0} for step in steps]
    return Responses.item(done | {"encrypted_content": signature(rng)}, *steps, summary=[], encrypted_content=None)


def responses_message(id, text):
    part = {"type": "output_text", "text": text, "annotations": []}
    done = {"type": "message", "id": id, "role": "assistant", "status": "completed", "content": [part]}
    steps = [
        {"type": "content_part.added", "part": part | {"text": ""}},
        *({"type": "output_text.delta", "delta": piece, "logprobs": []} for piece in words(text)),
        {"type": "output_text.done", "text": text, "logprobs": []},
        {"type": "content_part.done", "part": part},
    ]
    return Responses.item(done, *(step | {"content_index": 0} for step in steps), content=[], status="in_progress")


def openai_responses(rng):
    usage = {"input_tokens": 388, "output_tokens": 246, "total_tokens": 634}
    usage |= {"input_tokens_details": {"cached_tokens": 0}, "output_tokens_details": {"reasoning_tokens": 192}}
    return Responses.response(
        responses_reasoning("rs_synthetic_01", PLAN, rng),
        responses_message("msg_synthetic_01", REPLY),
        responses_reasoning("rs_synthetic_02", SECOND_THOUGHT, rng),
        Responses.call("call_synthetic_01", "get_weather", *fragments(ARGUMENTS)),
        id="resp_synthetic_01",
        model="gpt-synthetic",
        usage=usage,
    )


def gemini(rng):
    events = Gemini.response(
        *({"text": piece, "thought": True} for piece in words(PLAN, 3)),
        *({"text": piece} for piece in words(REPLY, 3)),
        *({"text": piece, "thought": True} for piece in words(SECOND_THOUGHT, 3)),
        {"functionCall": {"name": "get_weather", "args": ARGUMENTS}, "thoughtSignature": signature(rng)},
        id="synthetic-01",
        model="gemini-synthetic",
    )
    for event in events:
        event["usageMetadata"] = {"promptTokenCount": 371}
    events[-1]["usageMetadata"] |= {"candidatesTokenCount": 58, "thoughtsTokenCount": 131, "totalTokenCount": 560}
    return events


def arrival_times(events, rng):
    """A wait for the first event, uneven gaps between deltas, and a pause before each new block."""
    opens_block = ("content_block_start", "response.output_item.added")
    gaps = [rng.lognormvariate(0, 0.5) * (4 if event.get("type") in opens_block else 1) for event in events]
    gaps[0] = sum(gaps) * 0.07
    return [round(SECONDS * sum(gaps[: at + 1]) / sum(gaps), 6) for at in range(len(gaps))]


def files():
    """Each file's name and bytes."""
    for name, wire, make in (
        ("synthetic-anthropic", "anthropic", anthropic),
        ("synthetic-anthropic-answer", "anthropic", anthropic_answer),
        ("synthetic-openai-responses", "openai-responses", openai_responses),
        ("synthetic-gemini", "gemini", gemini),
    ):
        rng = random.Random(name)
        events = make(rng)
        chunks, times = frames(events), arrival_times(events, rng)
        header = jsonl.header_line(Header(wire=wire, status=200, headers={"content-type": "text/event-stream"}))
        yield f"{name}.jsonl", b"".join([header, *map(jsonl.chunk_line, times, chunks), jsonl.end_line(times[-1])])
        yield f"{name}.sse", b"".join(chunks)


if __name__ == "__main__":
    for name, data in files():
        (HERE / name).write_bytes(data)
