"""The back end for several workers. redis_script.lua describes what Redis holds."""

import asyncio
import secrets
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Self, Unpack

from .base import Relay, RelayOptions, check_positive
from .log import Log, Outcome
from .redis_link import Link, pool_for
from .redis_reader import Reader
from .redis_store import Store
from .redis_writer import Writer
from .run import Run

if TYPE_CHECKING:
    from redis.asyncio import Redis


class _Worker:
    """This relay as Redis knows it, from its first use until it is closed."""

    def __init__(self, link: Link, prefix: str, ttl: float, stop_run: Callable[[str], None]) -> None:
        self.id = secrets.token_hex(12)
        self.link = link
        self.store = Store(link, prefix, ttl)
        self.writer = Writer(self.store, link.tick)
        self.reader = Reader(self.store, link.tick, self.id, stop_run)
        self._tasks = {asyncio.create_task(self.writer.run_forever()), asyncio.create_task(self.reader.run_forever())}

    async def aclose(self) -> None:
        while self._tasks:  # Again if need be, since redis-py can lose a cancellation that coincides with a timeout.
            for task in self._tasks:
                task.cancel()
            _, self._tasks = await asyncio.wait(self._tasks, timeout=self.link.tick)
        await self.reader.aclose()
        await self.link.aclose()


class RedisRelay(Relay):
    """Keeps its streams in Redis, under names that begin with `prefix`. See `Relay` for the other options.

    `url` is a Redis URL, or a `redis.asyncio.Redis` whose connection pool the relay shares and leaves open.
    A worker, or Redis itself, is given up on after `timeout` seconds without a sign of life.
    """

    def __init__(
        self, url: "str | Redis", *, timeout: float = 10, prefix: str = "turnloom:", **options: Unpack[RelayOptions]
    ) -> None:
        super().__init__(**options)
        check_positive(timeout=timeout)
        pool_for(url)  # Refuses a bad argument now. It opens no connection.
        self._server = url
        self._timeout = timeout
        self._prefix = prefix

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        try:
            await self._worker.store.check_server()  # A wrong server should fail now, not at the first message.
        except BaseException:
            await self._release()
            raise
        return self

    @cached_property
    def _worker(self) -> _Worker:
        return _Worker(Link(self._server, self._timeout), self._prefix, self._ttl, self._stop_own_run)

    async def _claim(self, run: Run) -> bool:
        worker = self._worker
        if claimed := await worker.store.claim(run, worker.id):
            worker.writer.add(run)
        return claimed

    def _on_append(self, run: Run) -> None:
        self._worker.writer.schedule(run)

    async def _finish(self, run: Run, outcome: Outcome) -> None:
        await self._worker.writer.finish(run, outcome)

    async def _find(self, key: str) -> tuple[Log, bool] | None:
        run_id, owner_id = await self._look_up(key)
        return (await self._worker.reader.copy_of(run_id), bool(owner_id)) if run_id else None

    async def _stop_and_wait(self, key: str) -> Log | None:
        run_id, owner_id = await self._look_up(key)
        if not owner_id:
            return None
        worker = self._worker
        log = await worker.reader.copy_of(run_id)
        while log.outcome is None:  # Repeated, since a failover can lose the message.
            await worker.store.notify(owner_id, run_id)
            with suppress(TimeoutError):
                async with asyncio.timeout(worker.link.tick):
                    await log.wait_for_end()
        return log

    async def _forget(self, key: str, run_id: str) -> None:
        await self._worker.store.forget(key, run_id)

    async def _release(self) -> None:
        if worker := vars(self).pop("_worker", None):
            await worker.aclose()

    async def _look_up(self, key: str) -> tuple[str, str]:
        """The ids of the key's run and, while that runs, of its worker. What is missing is empty."""
        found = await self._worker.store.find(key)
        self._check_usable(key)  # The relay may have been closed meanwhile.
        return found or ("", "")

    def _stop_own_run(self, run_id: str) -> None:
        for run in self._running:
            if run.id == run_id:
                run.request_end("stopped")
