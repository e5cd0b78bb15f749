"""Rendering is linear: times a history of 1,000 turns against one of 100, on each wire."""

from functools import partial
from typing import Any

import turnloom
from benchmarks.timing import best_cpu_seconds, machine, print_table
from benchmarks.turns import SPELLINGS, seeded_chunks


def history_of(turns: int) -> list[turnloom.Message | turnloom.Turn]:
    """Turns from every wire in rotation. Their call ids repeat, which is the worst case for renaming."""
    samples = [turnloom.assemble(seeded_chunks(wire, 20), wire) for wire in SPELLINGS]
    history: list[turnloom.Message | turnloom.Turn] = [turnloom.Message.user("Begin.")]
    for number in range(turns):
        turn = samples[number % len(samples)]
        history += [turn, turnloom.Message.user(*(turnloom.ToolResult(call.id, "saved") for call in turn.tool_calls))]
    return history


def check(turns: str, request: Any) -> None:
    assert repr(request.body).count("'saved'") == int(turns)


def main() -> None:
    histories = {str(turns): history_of(turns) for turns in (100, 1000)}
    rows = []
    for wire in SPELLINGS:
        best = best_cpu_seconds({n: partial(turnloom.render, h, wire) for n, h in histories.items()}, 9, check)
        ratio = f"{best['1000'] / best['100']:.1f}\N{MULTIPLICATION SIGN}"
        rows.append((wire, f"{best['100'] * 1e3:.1f} ms", f"{best['1000'] * 1e3:.1f} ms", ratio))
    print(machine(), end="\n\n")
    print_table(("wire", "100 turns", "1,000 turns", "ratio"), rows)


if __name__ == "__main__":
    main()
