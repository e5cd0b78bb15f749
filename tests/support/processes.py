"""Servers in processes of their own, each on a free loopback port."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from .corpus import ROOT, require


@dataclass
class Service:
    port: int
    process: subprocess.Popen
    url: str

    def kill(self):
        self.process.kill()
        self.process.wait()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def service(*command, scheme="http", port=None, cwd=ROOT, env=None):
    """Runs `command --port PORT` with `env` added to the environment, and waits until it listens."""
    port = port or free_port()
    arguments = [*map(str, command), "--port", str(port)]
    process = subprocess.Popen(arguments, cwd=cwd, env=os.environ | (env or {}), stdout=subprocess.DEVNULL)
    running = Service(port, process, f"{scheme}://127.0.0.1:{port}")
    try:
        deadline = time.monotonic() + 60
        while not is_listening(port):
            assert process.poll() is None and time.monotonic() < deadline, f"{command} did not start"
            time.sleep(0.02)
        yield running
    finally:
        process.terminate()
        try:
            process.wait(15)
        finally:
            running.kill()


@contextmanager
def redis_server(*options, port=None, config=""):
    """`config` is the text of a configuration file, for what has no option."""
    program = shutil.which("redis-server")
    require(program, "needs redis-server on PATH")
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "redis.conf")).write_text(f'bind 127.0.0.1\nsave ""\n{config}\n', "utf-8")
        with service(program, file, *options, scheme="redis", port=port, cwd=folder) as redis:
            yield redis
