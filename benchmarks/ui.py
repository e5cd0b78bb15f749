"""What encoding for a UI adds to assembling, on each wire. The target is at most twice the cost of assembling."""

from collections.abc import Callable
from functools import partial

import turnloom
from benchmarks.timing import best_cpu_seconds, machine, print_table
from benchmarks.turns import STREAM_BUILDERS, seeded_chunks, seeded_content
from turnloom import ui

ENCODERS: dict[str, Callable[[], ui.Encoder]] = {
    "Vercel": ui.VercelEncoder,
    "AG-UI": partial(ui.AgUiEncoder, "thread", "run"),
}
SUCCESS = {"Vercel": b'"type":"finish"', "AG-UI": b'"type":"RUN_FINISHED"'}
CONTENT = seeded_content()
DELTAS = len(CONTENT.reasoning) + len(CONTENT.text) + len(CONTENT.note)


def assemble(wire: str, chunks: list[bytes]) -> turnloom.Turn:
    assembler = turnloom.Assembler(wire)
    for chunk in chunks:
        assembler.feed(chunk)
    assembler.close()
    return assembler.turn


def assemble_and_encode(wire: str, chunks: list[bytes], protocol: str) -> list[bytes]:
    assembler, encoder, sent = turnloom.Assembler(wire), ENCODERS[protocol](), []
    for chunk in chunks:
        for event in assembler.feed(chunk):
            sent.append(encoder.encode(event))
    return [*sent, *map(encoder.encode, assembler.close()), encoder.finish()]


def check(runner: str, result: turnloom.Turn | list[bytes]) -> None:
    if isinstance(result, turnloom.Turn):
        assert result.tool_calls[0].input == {"note": "".join(CONTENT.note)}
    else:
        assert sum(map(bool, result)) >= DELTAS and SUCCESS[runner] in result[-1]


def main() -> None:
    rows = []
    for wire in STREAM_BUILDERS:
        chunks = seeded_chunks(wire)
        runners = {protocol: partial(assemble_and_encode, wire, chunks, protocol) for protocol in ENCODERS}
        best = best_cpu_seconds({"alone": partial(assemble, wire, chunks), **runners}, 25, check)
        ratios = (f"{best[protocol] / best['alone']:.2f}\N{MULTIPLICATION SIGN}" for protocol in ENCODERS)
        rows.append((wire, f"{best['alone'] / len(chunks) * 1e6:.2f} \N{MICRO SIGN}s", *ratios))
    print(machine(), end="\n\n")
    print_table(("wire", "assembling, an event", *(f"with {protocol} encoding" for protocol in ENCODERS)), rows)


if __name__ == "__main__":
    main()
