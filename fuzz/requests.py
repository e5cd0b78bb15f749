"""Targets for the request parsers and checkers, and for state that a store has damaged."""

import json
import random
from contextlib import suppress

import turnloom as tl
from tests.support.corpus import GOLDEN_FOLDER
from tests.support.requests import REQUESTS, check_any_request, edited

_WIRES = list(REQUESTS)
_GOLDEN = [
    (file.stem, json.loads(line))
    for file in sorted(GOLDEN_FOLDER.glob("notes-v*/*.jsonl"))
    for line in file.read_bytes().splitlines()
]


def request_bytes(data: bytes) -> None:
    """The first byte picks the wire, or leaves it to be told."""
    check_any_request(data[1:], [*_WIRES, None][data[0] % (len(_WIRES) + 1)] if data else None)


def request_seeds() -> list[bytes]:
    return [bytes([at]) + json.dumps(body, separators=(",", ":")).encode() for at, body in enumerate(REQUESTS.values())]


def request_edits(data: bytes) -> None:
    """Whole values are edited, so that nearly every input gets past the JSON parser."""
    body = REQUESTS[wire := _WIRES[data[0] % len(_WIRES)] if data else _WIRES[0]]
    for at in range(1, min(len(data), 13), 2):
        body = edited(body, random.Random(data[at : at + 2])) if body else body
    check_any_request(body, wire)


def damaged_state(data: bytes) -> None:
    """An edited payload is sent as it is or named as damage, and never raises anything else."""
    rng = random.Random(data)
    wire, case = rng.choice(_GOLDEN)
    stored = json.loads(json.dumps(case["stored"]))
    holders = [holder for entry in stored["history"] for holder in (entry, *entry["parts"])]
    states = [holder["state"] for holder in holders if holder.get("state")]
    for _ in range(rng.randrange(1, 4) if states else 0):
        payload = json.loads(rng.choice(states)["payload"])
        payload = edited(payload, rng) if payload and rng.random() < 0.8 else payload
        rng.choice(holders)["state"] = {"provider": case["provider"], "payload": json.dumps(payload)}
    with suppress(tl.RenderError):
        tl.render(tl.loads(json.dumps(stored)), wire, case["provider"], cache=[-1])


def short_seeds() -> list[bytes]:
    return [bytes([at, *range(at, at + 4)]) for at in range(len(_WIRES))]
