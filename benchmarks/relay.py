"""Latency that the Redis relay adds: 200 streams of 50 events a second, each with two followers.

One process produces, and each stream's two followers are in two other processes, so every byte crosses Redis twice.
Latency runs from the producer's `yield` to the follower's loop, on the system's monotonic clock. The same load through
`MemoryRelay`, in one process, shows how much of that is the event loop's own. It measures wall time in four busy
processes, so run it on an idle machine.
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=200)
    parser.add_argument("--rate", type=int, default=50, help="events a second in each stream")
    parser.add_argument("--seconds", type=int, default=10)
    load = parser.parse_args()
    print(f"{load.streams} streams, {load.rate} events a second, {FOLLOWERS} followers each, {load.seconds} s")
    print(f"{'relay':8}{'delivered':>12}{'sent/s':>12}{'p50 ms':>10}{'p99 ms':>10}{'max ms':>10}")
    with redis_server() as redis:
        report("Redis", asyncio.run(through_redis(redis.url, load)), load)
    report("memory", asyncio.run(through_memory(load)), load)
    print("Every byte was delivered once and in order.")


if __name__ == "__main__":
    main()
