"""Reading a 200 KB call's arguments after every 12-byte delta: `partial_input` against reparsing with jiter."""

import json
import random
from functools import partial
from typing import Any

import jiter

import turnloom
from benchmarks.timing import best_cpu_seconds, machine, print_table

SIZE, DELTA = 200_000, 12


def source_file() -> dict[str, Any]:
    rng = random.Random(7)
    lines = (
        f'    total_{rng.randrange(10**4):04} = load("row {rng.randrange(10**5):05}")\n' for _ in range(SIZE // 38)
    )
    return {"path": "totals.py", "content": "".join(lines)}


def unbroken_text() -> dict[str, Any]:
    """jiter's best case: with no escape in the string, reparsing it is little more than a copy."""
    return {"content": "word " * (SIZE // 5)}


def small_objects() -> dict[str, Any]:
    rng = random.Random(7)
    return {"rows": [{"id": 1000 + n, "name": f"row {rng.randrange(100, 999)}", "ok": True} for n in range(SIZE // 39)]}


def chat_chunks(pieces: list[str]) -> list[bytes]:
    def chunk(call: dict[str, Any]) -> bytes:
        choice = {"index": 0, "delta": {"tool_calls": [{"index": 0, **call}]}}
        return b"data: %b\n\n" % json.dumps({"id": "chatcmpl-1", "choices": [choice]}).encode()

    opening = chunk({"id": "call_1", "function": {"name": "save", "arguments": ""}})
    return [opening, *(chunk({"function": {"arguments": piece}}) for piece in pieces)]


def with_turnloom(chunks: list[bytes]) -> Any:
    assembler, value = turnloom.Assembler("openai-chat"), None
    for chunk in chunks:
        for event in assembler.feed(chunk):
            if isinstance(event, turnloom.ToolInputDelta):
                value = assembler.partial_input(event.index)
    return value


def with_jiter(pieces: list[str]) -> Any:
    """As the SDKs do it, but spared the cost of reading the stream."""
    arguments, value = b"", None
    for piece in pieces:
        arguments += piece.encode()
        value = jiter.from_json(arguments, partial_mode="trailing-strings")
    return value


def race(name: str, document: dict[str, Any], rounds: int) -> tuple[str, ...]:
    def check(runner: str, value: Any) -> None:
        assert value == document, runner

    text = json.dumps(document, separators=(",", ":"))
    pieces = [text[at : at + DELTA] for at in range(0, len(text), DELTA)]
    runners = {"turnloom": partial(with_turnloom, chat_chunks(pieces)), "jiter": partial(with_jiter, pieces)}
    best = best_cpu_seconds(runners, rounds, check)
    ratio = f"{best['jiter'] / best['turnloom']:.1f}\N{MULTIPLICATION SIGN}"
    return name, f"{len(text):,}", f"{best['turnloom']:.2f} s", f"{best['jiter']:.2f} s", ratio


def main() -> None:
    rows = [
        race("a source file", source_file(), rounds=5),
        race("an array of small objects", small_objects(), rounds=2),
        race("text with no line break or quote", unbroken_text(), rounds=5),
    ]
    print(machine(), end="\n\n")
    print_table(("arguments", "bytes", "turnloom, assembly included", "jiter", "faster"), rows)


if __name__ == "__main__":
    main()
