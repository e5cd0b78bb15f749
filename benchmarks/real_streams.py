"""Races turnloom on a folder of raw streams. Real ones are mostly short, so a turn's fixed cost decides this race.

Every file under FOLDER that holds a complete streamed turn takes part, unless a peer fails on it or reads another text.
"""

import argparse
import statistics
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import httpx

import turnloom
from benchmarks import peers
from benchmarks.by_hand import by_hand
from benchmarks.files import events_in
from benchmarks.timing import best_cpu_seconds, machine, print_table
from benchmarks.transports import URL, client
from benchmarks.turns import STREAM_BUILDERS

Sample = tuple[list[bytes], str]  # A stream's chunks, and its text.
_PEERS = ("official SDK", "SDK events only", "by hand")


def samples_in(folder: Path) -> dict[str, list[Sample]]:
    found = defaultdict(list)
    for file in sorted(filter(Path.is_file, folder.rglob("*"))):
        body = file.read_bytes()
        turn, chunks = turnloom.assemble(body), events_in(body)
        if turn.status == "complete" and not body.lstrip().startswith((b"{", b"[")):
            found[turn.wire].append((chunks, turn.text))
    return found


def ours(wire: str, chunks: list[bytes]) -> peers.Run:
    http = client(httpx, chunks)

    def run() -> peers.Result:
        with http.stream("POST", URL) as response, turnloom.stream(response, wire) as stream:
            for _ in stream:
                pass
        return peers.Result(stream.turn.text)

    return run


def race(wire: str, samples: list[Sample], rounds: int) -> list[str] | None:
    playing: list[bytes] = []  # Every client answers with whatever this holds.
    runs = {"turnloom": ours(wire, playing), "official SDK": peers.OFFICIAL[wire](playing)}
    runs["by hand"] = by_hand(wire, playing)
    if wire in peers.OFFICIAL_EVENTS:
        runs["SDK events only"] = peers.OFFICIAL_EVENTS[wire](playing)

    def texts(run: peers.Run, samples: list[Sample]) -> Iterator[str]:
        for playing[:], _ in samples:
            yield run().text

    def all_agree(sample: Sample) -> bool:
        try:
            return all(next(texts(run, [sample])) == sample[1] for run in runs.values())
        except Exception:
            return False

    def check(name: str, result: list[str]) -> None:
        assert result == [text for _, text in agreed], f"{name} gave another result on {wire}"

    if not (agreed := list(filter(all_agree, samples))):
        return None
    runners = {name: partial(lambda run: list(texts(run, agreed)), run) for name, run in runs.items()}
    best = best_cpu_seconds(runners, rounds, check)
    return [
        wire,
        f"{len(agreed)} of {len(samples)}",
        f"{statistics.median(len(chunks) for chunks, _ in agreed):.0f}",
        f"{best['turnloom'] / len(agreed) * 1e6:.0f} µs",
        *(f"{best[name] / best['turnloom']:.2f}\N{MULTIPLICATION SIGN}" if name in best else "-" for name in _PEERS),
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", metavar="FOLDER", type=Path)
    parser.add_argument("--wires", nargs="+", choices=STREAM_BUILDERS, default=list(STREAM_BUILDERS))
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")  # The SDKs warn of every value that they do not know.
    samples = samples_in(arguments.folder)
    rows = [row for wire in arguments.wires if (row := race(wire, samples[wire], arguments.rounds))]
    if not rows:
        sys.exit(f"{arguments.folder} holds no complete raw stream that every peer can read")
    print(machine(), "The peers' CPU time, as a multiple of turnloom's", sep="\n\n", end="\n\n")
    print_table(("wire", "streams", "median events", "turnloom, a stream", *_PEERS), rows)


if __name__ == "__main__":
    main()
