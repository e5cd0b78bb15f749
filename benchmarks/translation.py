"""Translates a live stream from one wire to another, bytes to bytes, against llm-rosetta.

llm-rosetta converts events as dictionaries. It gets the least that a caller could put around that: one split and
`json.loads` for each chunk, which is one whole event, and its own gateway's SSE formatter. turnloom does its own
framing, assembles the whole turn, and seals the envelope.
"""

import json
import math
from collections.abc import Callable
from functools import partial
from importlib.metadata import version

from llm_rosetta import ConversionPipeline
from llm_rosetta.gateway.transport.sse_format import SSE_FORMATTERS

import turnloom
from benchmarks.timing import best_cpu_seconds, machine, print_table
from benchmarks.turns import seeded_chunks, seeded_content

KEY = b"a key for this benchmark only..."
HI = [{"role": "user", "content": "Hi"}]
# For each wire: llm-rosetta's name for it, and a request, which it must see before a response.
ROSETTA = {
    "anthropic": ("anthropic", {"model": "m", "max_tokens": 9, "messages": HI, "stream": True}),
    "openai-responses": ("openai_responses", {"model": "m", "input": HI, "stream": True}),
    "openai-chat": ("openai_chat", {"model": "m", "messages": HI, "stream": True}),
    "gemini": ("google", {"model": "m", "contents": [{"role": "user", "parts": [{"text": "Hi"}]}]}),
}


def with_turnloom(chunks: list[bytes], source: str, target: str) -> list[bytes]:
    return list(turnloom.emit(turnloom.stream(chunks, source), target, key=KEY))


def with_rosetta(chunks: list[bytes], source: str, target: str) -> list[bytes]:
    client, request = ROSETTA[target]
    pipeline = ConversionPipeline(client, ROSETTA[source][0])
    pipeline.convert_request(request)
    process, format_event = pipeline.create_stream_processor().process_chunk, SSE_FORMATTERS[client]
    payloads = (chunk.partition(b"data: ")[2] for chunk in chunks)
    return [
        format_event(event).encode() for data in payloads if data[:1] == b"{" for event in process(json.loads(data))
    ]


def check(target: str, name: str, sent: list[bytes]) -> None:
    """Only turnloom is held to the call: llm-rosetta does not read the pieces in which Gemini streams arguments."""
    turn, content = turnloom.assemble(sent, target), seeded_content()
    assert turn.text == "".join(content.text), name
    assert name != "turnloom" or [call.input for call in turn.tool_calls] == [{"note": "".join(content.note)}]


def main() -> None:
    rows, ratios = [], []
    for source in ROSETTA:
        chunks = seeded_chunks(source)
        for target in (wire for wire in ROSETTA if wire != source):
            runners: dict[str, Callable[[], list[bytes]]] = {
                "turnloom": partial(with_turnloom, chunks, source, target),
                "llm-rosetta": partial(with_rosetta, chunks, source, target),
            }
            best = best_cpu_seconds(runners, 15, partial(check, target))
            ratios.append(best["llm-rosetta"] / best["turnloom"])
            each = (f"{seconds / len(chunks) * 1e6:.1f} \N{MICRO SIGN}s" for seconds in best.values())
            rows.append((source, target, *each, f"{ratios[-1]:.1f}\N{MULTIPLICATION SIGN}"))
    print(f"{machine()}, llm-rosetta {version('llm-rosetta')}", end="\n\n")
    print_table(("from", "to", "turnloom, an event", "llm-rosetta, an event", "faster by"), rows)
    mean = math.prod(ratios) ** (1 / len(ratios))
    print(f"Geometric mean: {mean:.1f}\N{MULTIPLICATION SIGN}. Least: {min(ratios):.1f}\N{MULTIPLICATION SIGN}.")


if __name__ == "__main__":
    main()
