"""Runs UI bytes through the real JavaScript clients, and reads them without."""

import json
import os
import shutil
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import turnloom as tl
from tests.support.corpus import require
from tests.support.synthetic import run, sse
from turnloom import ui

PROTOCOLS = ("vercel", "ag-ui")


def encoder_for(protocol, **options):
    return ui.VercelEncoder(**options) if protocol == "vercel" else ui.AgUiEncoder("thread", "run", **options)


def events_of(wire_events):
    return run(sse(wire_events))[0]


def play(protocol, *script, **options):
    """The bytes for a script of event lists, tool results, and names of the encoder's endings."""
    encoder, chunks = encoder_for(protocol, **options), []
    for step in script:
        if isinstance(step, tl.ToolResult):
            chunks.append(encoder.tool_result(step))
        elif isinstance(step, str):
            chunks.append(encoder.fail("It broke.") if step == "fail" else getattr(encoder, step)())
        else:
            chunks += map(encoder.encode, step)
    return b"".join(chunks)


def read(body, *types):
    """The frames, or only those of the given types."""
    *blocks, rest = body.split(b"\n\n")
    assert rest == b""
    frames = [json.loads(block.removeprefix(b"data: ")) for block in blocks if block != b"data: [DONE]"]
    return [frame for frame in frames if not types or frame["type"] in types]


def ready_ids(protocol, body):
    """The calls that were declared ready. In AG-UI those are the ones that end without a result at once."""
    if protocol == "vercel":
        return [frame["toolCallId"] for frame in read(body, "tool-input-available")]
    return [
        frame["toolCallId"]
        for frame, following in pairwise([*read(body), {}])
        if frame["type"] == "TOOL_CALL_END" and not following.get("metadata", {}).get("isError")
    ]


def clients():
    folder = Path(os.environ.get("TURNLOOM_UI_CLIENTS", "missing"))
    found = shutil.which("node") and (folder / "client.mjs").is_file() and (folder / "node_modules").is_dir()
    require(found, "needs node, and TURNLOOM_UI_CLIENTS set to a folder with client.mjs and node_modules")
    return folder


def through_clients(bodies):
    """Given `{protocol: {name: bytes}}`, what each client built of each, in the same shape. One node run a protocol."""
    script = clients() / "client.mjs"

    def verdicts(protocol):
        with tempfile.TemporaryDirectory() as folder:
            files = [str(number) for number in range(len(bodies[protocol]))]
            for file, body in zip(files, bodies[protocol].values(), strict=True):
                Path(folder, file).write_bytes(body)
            done = subprocess.run(["node", script.resolve(), protocol, *files], cwd=folder, capture_output=True)
        lines = done.stdout.splitlines()
        assert len(lines) == len(files), done.stderr.decode()
        return dict(zip(bodies[protocol], map(json.loads, lines), strict=True))

    with ThreadPoolExecutor() as pool:
        return dict(zip(bodies, pool.map(verdicts, bodies), strict=True))
