"""Fuzzes each target with atheris for some minutes. An input that breaks one is saved, and the exit status is 1."""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from .targets import TARGETS

_WORKER = """
import contextlib, importlib, pkgutil, sys, atheris
with atheris.instrument_imports(include=["turnloom"]):
    import turnloom
    # Most modules are otherwise imported on first use, too late for their coverage to guide the fuzzer.
    for module in pkgutil.walk_packages(turnloom.__path__, "turnloom."):
        if not module.name.endswith(".__main__"):
            with contextlib.suppress(ImportError):  # It needs an extra that is not installed.
                importlib.import_module(module.name)
from fuzz.targets import TARGETS
atheris.Setup(sys.argv[1:], TARGETS[sys.argv[1]].run)
atheris.Fuzz()
"""


def fuzz(name: str, seeds: list[bytes], seconds: int, findings: Path) -> bool:
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            Path(corpus, str(number)).write_bytes(seed)
        flags = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-max_len=8192"]
        command = [sys.executable, "-c", _WORKER, name, corpus, *flags, f"-artifact_prefix={findings / name}-"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    summary = re.search(r"Done (\d+) runs in (\d+)", done.stderr)
    if done.returncode or summary is None:
        print(f"{name}: FAILED\n{done.stdout[-4000:]}{done.stderr[-600:]}", flush=True)
        return False
    print(f"{name}: {int(summary[1]):,} inputs in {summary[2]} s, nothing found", flush=True)
    return True


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    parser.add_argument("--seconds", type=int, default=300, help="for each target")
    parser.add_argument("--findings", type=Path, default=Path(tempfile.gettempdir()), help="where to save inputs")
    arguments = parser.parse_args()
    passed = [
        fuzz(name, list(TARGETS[name].seeds()), arguments.seconds, arguments.findings) for name in arguments.targets
    ]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
