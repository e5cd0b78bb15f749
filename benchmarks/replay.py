"""An agent renders its whole history at every step: times that against `json.dumps` of the body, on each wire."""

import json
import random
import re
from functools import partial
from typing import Any

import turnloom
from benchmarks.timing import best_cpu_seconds, machine, print_table
from benchmarks.turns import STREAM_BUILDERS, seeded_chunks

_CODE = ("def ", "return ", "self.", "value", " = ", "(", ")", ":\n", "    ", "import ", '"name"', ", ", "# a note\n")
# The part of each id that is made the step's own.
_ID = re.compile(r"(?<=_)bench|(?<=_)(?:0[abc]){3}|(?<=call_tl)\w{6}")
_STEPS, _DELTAS, _RESULT_WORDS = 200, 60, 400


def history_of(wire: str, steps: int) -> list[turnloom.Message | turnloom.Turn]:
    """Each step is a signed turn of about 350 characters each of reasoning, text and arguments, and a 2 KB result."""
    rng, body = random.Random(7), b"".join(seeded_chunks(wire, _DELTAS))
    stored = turnloom.dumps([turnloom.assemble(body, wire)]).decode()
    history: list[turnloom.Message | turnloom.Turn] = [turnloom.Message.user("Begin.")]
    for step in range(steps):
        (turn,) = turnloom.loads(_ID.sub(f"{step:06}", stored))
        output = "".join(rng.choices(_CODE, k=_RESULT_WORDS)) + "saved"
        history += [turn, turnloom.Message.user(*(turnloom.ToolResult(call.id, output) for call in turn.tool_calls))]
    return history


def check(name: str, result: Any) -> None:
    if name == "check_request":
        assert result == []
    elif name.startswith("render"):
        assert json.dumps(result.body).count("saved") == _STEPS * (5 if name.endswith("5") else 1)
    elif name != "json.dumps":
        assert len(getattr(result, "history", result)) >= 2 * _STEPS


def main() -> None:
    rows = []
    for wire in STREAM_BUILDERS:
        history = history_of(wire, _STEPS)
        body = turnloom.render(history, wire).body
        sent = json.dumps(body).encode()
        runners = {
            "json.dumps": partial(json.dumps, body),
            "render": partial(turnloom.render, history, wire),
            "parse_request": partial(turnloom.parse_request, sent, wire),
            "check_request": partial(turnloom.check_request, sent, wire),
            "loads": partial(turnloom.loads, turnloom.dumps(history)),
            "render 5": partial(turnloom.render, history_of(wire, 5 * _STEPS), wire),
        }
        best = best_cpu_seconds(runners, 15, check)
        ratios = [best[name] / best["json.dumps"] for name in ("render", "parse_request", "check_request", "loads")]
        ratios.append(best["render 5"] / best["render"])
        cells = (f"{ratio:.1f}\N{MULTIPLICATION SIGN}" for ratio in ratios)
        rows.append((wire, f"{len(sent) // 1000} KB", f"{best['render'] * 1e3:.1f} ms", *cells))
    print(machine(), end="\n\n")
    ratios_of = ("render", "parse_request", "check_request", "loads")
    print_table(("wire", "body", "render", *(f"{name} / dumps" for name in ratios_of), "5 times the steps"), rows)


if __name__ == "__main__":
    main()
