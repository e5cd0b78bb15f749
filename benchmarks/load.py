"""Holds 1,000 concurrent live streams from a second process, and checks every turn. It needs Linux, for /proc.

A tenth of the streams are cut, stalled or cancelled. turnloom and the anthropic SDK each take the same load for
several rounds, in a process of their own, on aiohttp and on httpx2.

The streams that one core can hold follow from the CPU time of an event once all are open. A reader that falls behind
gets several events in one read, which flatters it: keep the load under one core, as the "core in use" row shows.
"""

import argparse
import asyncio
import gc
import json
import os
import resource
import ssl
import statistics
import subprocess
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

if not __package__:  # Run as a file, not with -m.
    sys.path[0] = str(Path(__file__).parents[1])

import aiohttp
import httpx2

import turnloom
from benchmarks.load_server import DELTAS, FAULT_AT, content_of
from benchmarks.timing import machine, print_table
from benchmarks.turns import seeded_chunks

ROOT = Path(__file__).parents[1]
EVENTS = len(seeded_chunks("anthropic", DELTAS))
TEXTS_BEFORE_FAULT = FAULT_AT - (DELTAS + 5)
STALL_TIMEOUT = 1.0
TIMEOUT = 600
KEY = "not-a-real-key"
# A fast model's pace, for which the number of streams that one core can hold is worked out.
MODEL_RATE = 50


@dataclass
class Watch:
    """What a reader reports of one stream."""

    on_open: Callable[[], None]
    on_text: Callable[[], None]
    result: list[Any] = field(default_factory=list)  # [complete, text, signature, input]


Read = Callable[[Any, str, str, Watch], Awaitable[None]]
# Gives the client for one stream.
Lend = Callable[[], AbstractAsyncContextManager[Any]]


async def read_with_turnloom(http: Any, url: str, model: str, watch: Watch) -> None:
    request = {"json": {"model": model}, "headers": {"x-api-key": KEY}, "idle_timeout": TIMEOUT}
    async with turnloom.aconnect(http, "anthropic", f"{url}/v1/messages", provider="load", **request) as stream:
        watch.on_open()
        try:
            async for event in stream:
                if isinstance(event, turnloom.TextDelta):
                    watch.on_text()
        finally:
            turn = stream.turn
            value = next((call.input for call in turn.tool_calls), None)
            watch.result += turn.status == "complete", turn.text, turn.parts[0].signature, value


async def read_with_sdk(http: Any, url: str, model: str, watch: Watch) -> None:
    import anthropic

    sdk = anthropic.AsyncAnthropic(api_key=KEY, base_url=url, http_client=http, max_retries=0, timeout=TIMEOUT)
    async with sdk.messages.stream(model=model, max_tokens=1, messages=[]) as stream:
        watch.on_open()
        try:
            async for event in stream:
                if event.type == "text":
                    watch.on_text()
        finally:
            message = stream.current_message_snapshot
            thinking, text, *calls = message.content
            value = calls[0].input if calls else None
            watch.result += message.stop_reason is not None, text.text, thinking.signature, value


@asynccontextmanager
async def httpx2_clients() -> AsyncIterator[Lend]:
    """A client for each stream, because the cost of httpcore's shared pool grows with the square of its connections."""
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    yield lambda: httpx2.AsyncClient(verify=tls, trust_env=False, timeout=TIMEOUT)


@asynccontextmanager
async def aiohttp_session() -> AsyncIterator[Lend]:
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout(TIMEOUT)
    async with aiohttp.ClientSession(connector=connector, timeout=timeout) as session:
        yield lambda: nullcontext(session)


@asynccontextmanager
async def sdk_aiohttp_client() -> AsyncIterator[Lend]:
    import anthropic

    async with anthropic.DefaultAioHttpClient(limits=httpx2.Limits(max_connections=10**6), trust_env=False) as client:
        yield lambda: nullcontext(client)


READERS: dict[str, tuple[Read, Callable[[], AbstractAsyncContextManager[Lend]]]] = {
    "turnloom, aiohttp": (read_with_turnloom, aiohttp_session),
    "anthropic SDK, aiohttp": (read_with_sdk, sdk_aiohttp_client),
    "turnloom, httpx2": (read_with_turnloom, httpx2_clients),
    "anthropic SDK, httpx2": (read_with_sdk, httpx2_clients),
}


def fate_of(number: int) -> str:
    return "whole" if number % 10 else ("cut", "stalled", "cancelled")[number // 10 % 3]


def expected_of(number: int) -> list[Any]:
    content = content_of(number)
    if fate_of(number) == "whole":
        return [True, "".join(content.text), content.signature, {"note": "".join(content.note)}]
    return [False, "".join(content.text[:TEXTS_BEFORE_FAULT]), content.signature, None]


async def one_stream(read: Read, lend: Lend, url: str, number: int, on_open: Callable[[], None]) -> list[Any]:
    fate, texts = fate_of(number), iter(range(1, DELTAS + 1))

    def on_text() -> None:
        if next(texts) == TEXTS_BEFORE_FAULT:
            if fate == "stalled":
                deadline.reschedule(asyncio.get_running_loop().time() + STALL_TIMEOUT)
            elif fate == "cancelled":
                asyncio.current_task().cancel()

    watch = Watch(on_open, on_text)
    async with lend() as http:
        # Each reader raises its own exceptions. One that was not due shows as a wrong turn.
        with suppress(Exception, asyncio.CancelledError):
            async with asyncio.timeout(None) as deadline:
                await read(http, url, f"{number}/{fate}", watch)
    return watch.result


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def open_files() -> int:
    return len(os.listdir("/proc/self/fd"))


async def one_round(read: Read, lend: Lend, url: str, streams: int) -> dict[str, float]:
    lags, peak, last_opened = list[float](), 0, (0.0, 0.0)

    def on_open() -> None:
        nonlocal last_opened
        last_opened = time.perf_counter(), time.process_time()  # The server sends no event until all are open.

    async def watch() -> None:
        nonlocal peak
        while True:
            before = time.perf_counter()
            await asyncio.sleep(0.01)
            lags.append(time.perf_counter() - before - 0.01)
            peak = max(peak, resident_bytes())

    gc.collect()
    resident, files, tasks = resident_bytes(), open_files(), len(asyncio.all_tasks())
    watcher, start, cpu = asyncio.create_task(watch()), time.perf_counter(), time.process_time()
    results = await asyncio.gather(*(one_stream(read, lend, url, number, on_open) for number in range(streams)))
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    open_seconds, open_cpu = time.perf_counter() - last_opened[0], time.process_time() - last_opened[1]
    watcher.cancel()
    await asyncio.sleep(0.1)
    # Counted before a collection, so that a socket which only the collector would close counts as leaked.
    leaks = {"sockets": open_files() - files, "tasks": len(asyncio.all_tasks()) - tasks}
    wrong = sum(result != expected_of(number) for number, result in enumerate(results))
    events = sum(EVENTS if fate_of(number) == "whole" else FAULT_AT for number in range(streams))
    del results
    gc.collect()
    return leaks | {
        "wrong": wrong,
        "rate": events / seconds,
        "cpu": cpu / events,
        "open_cpu": open_cpu / events,
        "busy": open_cpu / open_seconds,
        "lag": statistics.quantiles(lags, n=100, method="inclusive")[98],
        "growth": (peak - resident) / streams,
        "resident": resident_bytes(),
    }


async def rounds_of(name: str, arguments: argparse.Namespace) -> list[dict[str, float]]:
    read, clients = READERS[name]
    if read is read_with_sdk:
        import anthropic  # noqa: F401  Loaded before any measuring starts.
    command = [sys.executable, "-m", "benchmarks.load_server", str(arguments.streams), str(1 / arguments.rate)]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        url = f"http://127.0.0.1:{int(server.stdout.readline())}"
        async with clients() as lend:
            return [await one_round(read, lend, url, arguments.streams) for _ in range(arguments.rounds)]


def column(rounds: list[dict[str, float]]) -> dict[str, str]:
    def median(key: str) -> float:
        return statistics.median(each[key] for each in rounds)

    def total(key: str) -> str:
        return str(sum(each[key] for each in rounds))

    return {
        "events a second": f"{median('rate'):,.0f}",
        "CPU an event, with HTTP and connecting": f"{median('cpu') * 1e6:.0f} µs",
        "CPU an event, once all are open": f"{median('open_cpu') * 1e6:.0f} µs",
        "core in use meanwhile": f"{median('busy'):.0%}",
        f"streams one core can hold, at {MODEL_RATE} events a second": f"{1 / (median('open_cpu') * MODEL_RATE):,.0f}",
        "event-loop lag at p99": f"{median('lag') * 1e3:,.0f} ms",
        "memory a stream, with its connection": f"{rounds[0]['growth'] / 1024:.0f} KB",
        "resident MB after each round": ", ".join(f"{each['resident'] / 2**20:.0f}" for each in rounds),
        "wrong turns": total("wrong"),
        "leaked sockets": total("sockets"),
        "leaked tasks": total("tasks"),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=1000)
    parser.add_argument("--rate", type=float, default=5, help="events a second on each stream")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", choices=READERS, help="run one reader, and print its rounds as JSON")
    arguments = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, arguments.streams + 1024), most_files))
    if arguments.only:
        print(json.dumps(asyncio.run(rounds_of(arguments.only, arguments))))
        return 0
    command = [sys.executable, "-m", "benchmarks.load", *sys.argv[1:], "--only"]
    measured = {name: json.loads(subprocess.check_output([*command, name], cwd=ROOT)) for name in READERS}
    columns = [column(rounds) for rounds in measured.values()]
    print(f"{machine()}; {arguments.streams:,} streams at {arguments.rate:g} events a second\n")
    print_table(("", *READERS), ([row, *(each[row] for each in columns)] for row in columns[0]))
    ours = [each for name, rounds in measured.items() if name.startswith("turnloom") for each in rounds]
    return int(any(each[key] for each in ours for key in ("wrong", "sockets", "tasks")))


if __name__ == "__main__":
    sys.exit(main())
