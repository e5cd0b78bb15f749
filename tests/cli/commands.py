"""Runs the command line: in this process, as a child, or as a server on a free port."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass

from turnloom.cli import main

PIPE = subprocess.PIPE


@dataclass
class Result:
    status: int
    out: str
    err: str


def run(capsys, *arguments):
    try:
        status = main(list(map(str, arguments)))
    except SystemExit as exit:
        status = exit.code
    return Result(status, *capsys.readouterr())


def assert_one_line(result, cause):
    assert result.status != 0
    assert re.fullmatch(f"turnloom: .*{cause}.*\n", result.err), result.err


@contextmanager
def child(*arguments, env=None, **options):
    options = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, **options}
    command = [sys.executable, "-m", "turnloom", *map(str, arguments)]
    # A shell starts a background job with SIGINT ignored, and a child would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(command, env=os.environ | (env or {}), **options) as process:
        signal.signal(signal.SIGINT, before)
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def listening(*arguments, env=None):
    """The process, with its `url`."""
    with child(*arguments, "--port", 0, env=env) as process:
        process.url = process.stderr.readline().decode().split()[-1]
        assert process.url.startswith("http://127.0.0.1:")
        yield process


def interrupt(process):
    """Presses Ctrl-C, and gives the rest of the standard error."""
    process.send_signal(signal.SIGINT)
    assert process.wait(30) == 130
    return process.stderr.read().decode()


def read_until(pipe, wanted):
    seen = b""
    while wanted not in seen:
        seen += (more := pipe.read1())
        assert more, seen
    return seen
