"""What turnloom weighs: an open assembler, its import, and the peak memory on input past each default limit."""

import resource
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from itertools import chain, repeat

import turnloom
from benchmarks.timing import machine, print_table
from benchmarks.turns import STREAM_BUILDERS, seeded_chunks

_OPENING = b"".join(seeded_chunks("anthropic", 2)[:3])
_DELTA = b'data: {"type":"content_block_delta","index":0,"delta":{"type":"thinking_delta","thinking":"%b"}}\n\n'
_START = b'data: {"type":"content_block_start","index":%d,"content_block":{"type":"text","text":"a"}}\n\n'
# Each is endless, or past a limit, and follows the opening of an ordinary turn.
BAD_INPUTS: dict[str, Callable[[], Iterator[bytes]]] = {
    "an event that never ends": lambda: chain([b'data: {"a":"'], repeat(b"x" * 65536)),
    "endless large deltas": lambda: repeat(_DELTA % (b"x" * 2**20)),
    "endless small deltas": lambda: repeat(_DELTA % b"word" * 500),
    "endless parts": lambda: (_START % number for number in range(1, 10**9)),
    "endless keep-alives": lambda: repeat(b": ping\n\n" * 8000),
    "endless empty events": lambda: repeat(b"data: {}\n\n" * 6000),
    "endless blank lines": lambda: repeat(b"\n" * 65536),
    "a million nested arrays": lambda: iter([b"data: " + b"[" * 10**6 + b"\n\n"]),
    "30 MB of empty objects": lambda: iter([b"data: [" + b"{}," * 10**7 + b"0]\n\n"]),
}


def open_assembler_bytes(wire: str) -> float:
    """An assembler in mid-call, after reasoning and text. Its content, the signature aside, is a few words."""
    chunks = seeded_chunks(wire, 2)
    turnloom.assemble(chunks, wire)
    tracemalloc.start()
    assemblers = [turnloom.Assembler(wire) for _ in range(200)]
    for assembler in assemblers:
        for chunk in chunks:
            if any(isinstance(event, turnloom.ToolInputDelta) for event in assembler.feed(chunk)):
                break
    used, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    signatures = (
        part.signature or part.encrypted or "" for part in assemblers[0].turn.parts if part.kind == "reasoning"
    )
    return used / len(assemblers) - sum(map(len, signatures))


def import_seconds(module: str) -> float:
    code = f"import time; start = time.process_time(); import {module}; print(time.process_time() - start)"
    return float(subprocess.check_output([sys.executable, "-c", code]))


def refuse(name: str) -> None:
    start = time.process_time()
    turn = turnloom.assemble(chain([_OPENING], BAD_INPUTS[name]()), "anthropic")
    seconds = time.process_time() - start
    assert turn.status == "failed" and turn.error.kind == "limit" and turn.parts[0].display_text()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    print(f"{seconds:.1f} s|{peak:.0f} MB", end="")


def main() -> None:
    print(machine(), end="\n\n")
    rows = ((wire, f"{open_assembler_bytes(wire) / 1024:.1f} KB") for wire in STREAM_BUILDERS)
    print_table(("wire", "an open assembler, beyond its content"), rows)
    runs = [(import_seconds("turnloom"), import_seconds("anthropic")) for _ in range(7)]
    ours, theirs = map(min, zip(*runs, strict=True))
    print(f"import turnloom: {ours * 1e3:.0f} ms; import anthropic: {theirs * 1e3:.0f} ms; {ours / theirs:.3f} of it\n")
    command = [sys.executable, "-m", "benchmarks.footprint"]
    refusals = ((name, *subprocess.check_output([*command, name], text=True).split("|")) for name in BAD_INPUTS)
    print_table(("bad input", "CPU time to refuse it", "peak memory"), refusals)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        refuse(sys.argv[1])
    else:
        main()
