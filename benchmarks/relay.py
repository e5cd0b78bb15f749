"""Latency that the Redis relay adds: 200 streams of 50 events a second, each with two followers.

One process produces, and each stream's two followers are in two other processes, so every byte crosses Redis twice.
Latency runs from the producer's `yield` to the follower's loop, on the system's monotonic clock. The same load through
`MemoryRelay`, in one process, shows how much of that is the event loop's own. It measures wall time in four busy
processes, so run it on an idle machine.

With `--close` it measures a shutdown instead: 700 running streams of 8,000 deltas, each with a follower on the same
relay and a 50 ms write to store its turn.
"""

import argparse
import asyncio
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from tests.support.processes import redis_server
from turnloom.relay import MemoryRelay, RedisRelay

FOLLOWERS = 2
FRAME = b'data: {"type":"text-delta","id":"%05d","delta":"word %07d sent at %019d"}\n\n'
FRAME_BYTES = len(FRAME % (0, 0, 0))
CLOCK_FIELD = slice(-23, -4)
OPENING = b'data: {"type":"start"}\n\ndata: {"type":"start-step"}\n\ndata: {"type":"text-start","id":"1-0"}\n\n'
DELTA = b'data: {"type":"text-delta","id":"1-0","delta":"word "}\n\n'
CLOSE_DELTAS = 8000


async def events(stream, load, begin):
    """The streams are spread evenly over one interval, and wait for `begin` to give the time."""
    first_due = await begin + stream / load.streams / load.rate
    for number in range(load.rate * load.seconds):
        await asyncio.sleep(first_due + number / load.rate - time.monotonic())
        yield FRAME % (stream, number, time.monotonic_ns())


async def start_all(relay, load):
    begin = asyncio.Future()
    for stream in range(load.streams):
        await relay.start(str(stream), events(stream, load, begin))
    return lambda: begin.set_result(time.monotonic() + 0.1)


async def join_all(relay, load):
    return [await relay.follow(str(stream)) for stream in range(load.streams)]


async def read_all(followers):
    async def read(follower):
        return [(time.monotonic_ns(), chunk) async for chunk in follower]

    return await asyncio.gather(*map(read, followers))


def latencies(received, load):
    """Every event's latency in ms. Fails unless each stream's bytes came exactly once and in order."""
    result = []
    for stream, arrivals in enumerate(received):
        frames = [
            (arrived, chunk[start : start + FRAME_BYTES])
            for arrived, chunk in arrivals
            for start in range(0, len(chunk), FRAME_BYTES)
        ]
        assert len(frames) == load.rate * load.seconds, f"stream {stream} has {len(frames)} events"
        for number, (arrived, frame) in enumerate(frames):
            sent = int(frame[CLOCK_FIELD])
            assert frame == FRAME % (stream, number, sent), f"stream {stream} differs at event {number}"
            result.append((arrived - sent) / 1e6)
    return result


def follower_process(url, load, joined):
    async def follow():
        async with RedisRelay(url) as relay:
            followers = await join_all(relay, load)
            await asyncio.to_thread(joined.wait)
            return await read_all(followers)

    return asyncio.run(follow())


async def through_redis(url, load):
    loop, spawn = asyncio.get_running_loop(), multiprocessing.get_context("spawn")
    with spawn.Manager() as manager, ProcessPoolExecutor(FOLLOWERS, spawn) as pool:
        joined = manager.Barrier(FOLLOWERS + 1, timeout=60)
        async with RedisRelay(url, max_keys=load.streams) as relay:
            begin = await start_all(relay, load)
            followers = [loop.run_in_executor(pool, follower_process, url, load, joined) for _ in range(FOLLOWERS)]
            await asyncio.to_thread(joined.wait)
            begin()
            return await asyncio.gather(*followers)


async def through_memory(load):
    async with MemoryRelay(max_keys=load.streams) as relay:
        begin = await start_all(relay, load)
        followers = [await join_all(relay, load) for _ in range(FOLLOWERS)]
        begin()
        return await asyncio.gather(*map(read_all, followers))


def report(name, followers, load):
    values = [value for received in followers for value in latencies(received, load)]
    first_sent = min(int(arrivals[0][1][:FRAME_BYTES][CLOCK_FIELD]) for arrivals in followers[0])
    last_sent = max(int(arrivals[-1][1][CLOCK_FIELD]) for arrivals in followers[0])
    rate = len(values) / FOLLOWERS / ((last_sent - first_sent) / 1e9)
    cuts = statistics.quantiles(values, n=100)
    print(f"{name:8}{len(values):>12,}{rate:>12,.0f}{cuts[49]:>10.2f}{cuts[98]:>10.2f}{max(values):>10.2f}")


async def close_busy(name, relay, streams):
    stored, longest_stall = 0, 0.0

    async def answer():
        nonlocal stored
        try:
            yield OPENING
            yield DELTA * CLOSE_DELTAS
            await asyncio.Future()
        finally:
            await asyncio.sleep(0.05)
            stored += 1

    async def watch_loop():
        nonlocal longest_stall
        while True:
            before = time.monotonic()
            await asyncio.sleep(0.001)
            longest_stall = max(longest_stall, time.monotonic() - before)

    async with relay:
        followers = []
        for stream in range(streams):
            await relay.start(str(stream), answer())
            followers.append(follower := relay.follow(str(stream)))
            received = 0
            while received < len(OPENING) + len(DELTA) * CLOSE_DELTAS:
                received += len(await anext(follower))
        watching = asyncio.create_task(watch_loop())
        await asyncio.sleep(0)
        began = time.monotonic()
    took = time.monotonic() - began
    await asyncio.sleep(0.01)
    watching.cancel()
    told = sum([b'"type":"error"' in await anext(follower) for follower in followers])
    print(f"{name:8}{took:>10.2f}{longest_stall:>10.2f}{stored:>10}{told:>10}")


def measure_close(streams):
    print(f"Closing {streams} streams of {CLOSE_DELTAS:,} deltas")
    print(f"{'relay':8}{'close s':>10}{'stall s':>10}{'stored':>10}{'told':>10}")
    with redis_server() as redis:
        asyncio.run(close_busy("Redis", RedisRelay(redis.url, max_keys=streams), streams))
    asyncio.run(close_busy("memory", MemoryRelay(max_keys=streams), streams))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--close", action="store_true", help="measure a shutdown")
    parser.add_argument("--streams", type=int, help="200 by default, or 700 with --close")
    parser.add_argument("--rate", type=int, default=50, help="events a second in each stream")
    parser.add_argument("--seconds", type=int, default=10)
    load = parser.parse_args()
    if load.close:
        measure_close(load.streams or 700)
        return
    load.streams = load.streams or 200
    print(f"{load.streams} streams, {load.rate} events a second, {FOLLOWERS} followers each, {load.seconds} s")
    print(f"{'relay':8}{'delivered':>12}{'sent/s':>12}{'p50 ms':>10}{'p99 ms':>10}{'max ms':>10}")
    with redis_server() as redis:
        report("Redis", asyncio.run(through_redis(redis.url, load)), load)
    report("memory", asyncio.run(through_memory(load)), load)
    print("Every byte was delivered once and in order.")


if __name__ == "__main__":
    main()
