"""Races turnloom against the official SDKs, pydantic-ai and a hand-written loop, on the same bytes.

Everyone reads through an in-process transport, one event a chunk. With FILE, the race is on your own stream.
"""

import argparse
import asyncio
import re
import sys
from collections.abc import Callable
from pathlib import Path

if not __package__:  # Run as a file, not with -m.
    sys.path[0] = str(Path(__file__).parents[1])

import httpx
import msgspec

import turnloom
from benchmarks import peers
from benchmarks.by_hand import by_hand
from benchmarks.chart import chart
from benchmarks.files import events_in
from benchmarks.timing import best_cpu_seconds, machine, print_table
from benchmarks.transports import URL, async_client, client
from benchmarks.turns import STREAM_BUILDERS, seeded_chunks, seeded_content

_PEERS = ("official SDK", "SDK events only", "pydantic-ai", "by hand")
_TIMES = "\N{MULTIPLICATION SIGN}"


def result_of(turn: turnloom.Turn) -> peers.Result:
    return peers.Result(turn.text, next((call.input for call in turn.tool_calls), None))


def our_runs(wire: str, chunks: list[bytes], runner: asyncio.Runner) -> dict[str, peers.Run]:
    http, async_http = client(httpx, chunks), async_client(httpx, chunks)

    def run() -> peers.Result:
        with http.stream("POST", URL) as response, turnloom.stream(response, wire) as stream:
            for _ in stream:
                pass
        return result_of(stream.turn)

    async def run_async() -> peers.Result:
        async with async_http.stream("POST", URL) as response, turnloom.astream(response, wire) as stream:
            async for _ in stream:
                pass
        return result_of(stream.turn)

    return {"turnloom": run, "turnloom, async": lambda: runner.run(run_async())}


def is_right(name: str, result: peers.Result, expected: peers.Result) -> bool:
    """Some peers do not assemble a call's input at all. A run of ours must have it."""
    lacks_input = name in _PEERS and result.input is None
    return result.text == expected.text and (lacks_input or result.input == expected.input)


def race(wire: str, chunks: list[bytes], expected: peers.Result, rounds: int, *, lenient: bool) -> dict[str, float]:
    """Microseconds an event for each runner. With `lenient`, a peer that misreads the stream is left out."""

    def check(name: str, result: peers.Result) -> None:
        if not is_right(name, result, expected):
            raise AssertionError(f"{name} gave another result on {wire}")

    with asyncio.Runner() as runner:
        runs = our_runs(wire, chunks, runner) | {"official SDK": peers.OFFICIAL[wire](chunks)}
        runs["by hand"] = by_hand(wire, chunks)
        if wire in peers.OFFICIAL_EVENTS:
            runs["SDK events only"] = peers.OFFICIAL_EVENTS[wire](chunks)
        if wire in peers.PYDANTIC_AI_WIRES:
            runs["pydantic-ai"] = peers.pydantic_ai(wire, chunks, runner)
        for name in [name for name in _PEERS if lenient and name in runs]:
            try:
                check(name, runs[name]())
            except Exception as error:
                print(f"{name} is left out: it cannot read this stream ({type(error).__name__})", file=sys.stderr)
                del runs[name]
        return {name: seconds / len(chunks) * 1e6 for name, seconds in best_cpu_seconds(runs, rounds, check).items()}


def against_bare_decode(wire: str, chunks: list[bytes], expected: peers.Result, rounds: int) -> float:
    """`assemble` on the whole body, over an untyped msgspec decode of payloads that have already been cut out."""
    body, decode = b"".join(chunks), msgspec.json.Decoder().decode
    payloads = [chunk[12 + int.from_bytes(chunk[4:8]) : -4] for chunk in chunks] if wire == "bedrock" else []
    payloads = payloads or re.findall(rb"data: ?(\{[^\r\n]*)", body)

    def bare() -> None:
        for payload in payloads:
            decode(payload)

    def check(name: str, turn: turnloom.Turn | None) -> None:
        assert turn is None or result_of(turn) == expected

    best = best_cpu_seconds({"ours": lambda: turnloom.assemble(body, wire), "bare": bare}, rounds * 3, check)
    return best["ours"] / best["bare"]


def growth(chunks_at: Callable[[int], list[bytes]], wire: str, rounds: int) -> float:
    """How much longer ten times the input takes."""

    def check(name: str, turn: turnloom.Turn) -> None:
        assert turn.status == "complete"

    small, large = chunks_at(1), chunks_at(10)
    runs = {"small": lambda: turnloom.assemble(small, wire), "large": lambda: turnloom.assemble(large, wire)}
    best = best_cpu_seconds(runs, rounds * 2, check)
    return best["large"] / best["small"]


def one_large_event(wire: str, scale: int) -> list[bytes]:
    """A turn with one delta of `scale` times 200 KB, arriving in pieces of 1 KB."""
    content = seeded_content(2)
    content.text[0] = "All work and no play. " * (scale * 200_000 // 22)
    body = b"".join(STREAM_BUILDERS[wire](content))
    return [body[at : at + 1024] for at in range(0, len(body), 1024)]


def print_race(micros: dict[str, dict[str, float]]) -> None:
    def cell(times: dict[str, float], name: str) -> str:
        ratio = f" ({times[name] / times['turnloom']:.1f}{_TIMES})" if name in _PEERS and name in times else ""
        return f"{times[name]:.1f}{ratio}" if name in times else "-"

    names = ("turnloom", "turnloom, async", *_PEERS)
    print("CPU microseconds an event, and in brackets the ratio to turnloom\n")
    print_table(("wire", *names), ((wire, *(cell(times, name) for name in names)) for wire, times in micros.items()))


def race_file(file: Path, rounds: int) -> None:
    try:
        body = file.read_bytes()
        turn = turnloom.assemble(body).raise_for_status()
    except (OSError, turnloom.TurnError) as error:
        sys.exit(f"{file}: {error}")
    print_race({turn.wire: race(turn.wire, events_in(body), result_of(turn), rounds, lenient=True)})


def race_seeded(wires: list[str], rounds: int, chart_file: Path | None) -> None:
    content = seeded_content()
    expected = peers.Result("".join(content.text), {"note": "".join(content.note)})
    micros = {wire: race(wire, seeded_chunks(wire), expected, rounds, lenient=False) for wire in wires}
    print_race(micros)
    if chart_file:
        chart_file.write_text(chart(micros), encoding="utf-8")

    def row(wire: str) -> list[str]:
        ratios = (
            against_bare_decode(wire, seeded_chunks(wire), expected, rounds),
            growth(lambda scale: seeded_chunks(wire, 1000 * scale), wire, rounds),
            growth(lambda scale: one_large_event(wire, scale), wire, rounds),
        )
        return [wire, *(f"{ratio:.1f}{_TIMES}" for ratio in ratios)]

    print_table(("wire", "`assemble` over a bare decode", "ten times the turn", "ten times one event"), map(row, wires))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", metavar="FILE", nargs="?", type=Path, help="a raw stream of your own")
    parser.add_argument("--wires", nargs="+", choices=STREAM_BUILDERS, default=list(STREAM_BUILDERS))
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--chart", type=Path, help="where to write the SVG chart")
    arguments = parser.parse_args()
    print(machine(), end="\n\n")
    if arguments.file:
        race_file(arguments.file, arguments.rounds)
    else:
        race_seeded(arguments.wires, arguments.rounds, arguments.chart)


if __name__ == "__main__":
    main()
