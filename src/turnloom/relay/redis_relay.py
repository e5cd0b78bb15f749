"""The back end for several workers. redis_script.lua describes what Redis holds."""

import asyncio
import secrets
from collections.abc import Callable
from functools import cached_property
from typing import Self, Unpack

from .base import Relay, RelayOptions, check_positive
from .log import Log, Outcome
from .redis_link import Link, connection_options
from .redis_reader import Reader
from .redis_writer import Writer
from .run import Run


class _Worker:
    """This relay as Redis knows it, from its first use until it is closed."""

    def __init__(self, link: Link, stop: Callable[[str], None]) -> None:
        self.id = secrets.token_hex(12)
        self.link = link
        self.writer = Writer(link)
        self.reader = Reader(link, self.id, stop)
        self._tasks = {asyncio.create_task(self.writer.work()), asyncio.create_task(self.reader.work())}

    async def aclose(self) -> None:
        while self._tasks:  # Again if need be, since a cancellation that meets a timeout in redis-py can be lost.
            for task in self._tasks:
                task.cancel()
            _, self._tasks = await asyncio.wait(self._tasks, timeout=self.link.tick)
        await self.reader.aclose()
        await self.link.aclose()


class RedisRelay(Relay):
    """Keeps its streams in Redis, under names that begin with `prefix`. See `Relay` for the other options.

    A worker, or Redis itself, is given up on after `timeout` seconds without a sign of life.
    """

    def __init__(
        self, url: str, *, timeout: float = 10, prefix: str = "turnloom:", **options: Unpack[RelayOptions]
    ) -> None:
        super().__init__(**options)
        check_positive(timeout=timeout)
        self._link_settings = (connection_options(url), prefix, timeout, self._ttl)

    async def __aenter__(self) -> Self:
        await super().__aenter__()
        try:
            await self._worker.link.request("reap")  # A wrong URL should fail now, not at the first message.
        except BaseException:
            await self._release()
            raise
        return self

    @cached_property
    def _worker(self) -> _Worker:
        return _Worker(Link(*self._link_settings), self._stop_own)

    async def _claim(self, run: Run) -> bool:
        worker = self._worker
        if claimed := bool(await worker.link.request("claim", run.key, run.id, worker.id)):
            worker.writer.add(run)
        return claimed

    def _on_append(self, run: Run) -> None:
        self._worker.writer.mark(run)

    async def _finish(self, run: Run, outcome: Outcome) -> None:
        await self._worker.writer.finish(run, outcome)

    async def _find(self, key: str) -> tuple[Log, bool] | None:
        run_id, owner = await self._look_up(key)
        return (await self._worker.reader.copy_of(run_id), bool(owner)) if run_id else None

    async def _request_stop(self, key: str) -> Log | None:
        run_id, owner = await self._look_up(key)
        if not owner:
            return None
        worker = self._worker
        log = await worker.reader.copy_of(run_id)
        await worker.link.request("notify", owner, run_id)
        return log

    async def _forget(self, key: str, run_id: str) -> None:
        await self._worker.link.request("forget", key, run_id)

    async def _release(self) -> None:
        if worker := vars(self).pop("_worker", None):
            await worker.aclose()

    async def _look_up(self, key: str) -> tuple[str, str]:
        """The ids of the key's run and, while that runs, of its worker. What is missing is empty."""
        run_id, owner = await self._worker.link.request("find", key) or (None, None)
        self._check_usable(key)  # The relay may have been closed meanwhile.
        return (run_id or b"").decode(), (owner or b"").decode()

    def _stop_own(self, run_id: str) -> None:
        for run in self._running:
            if run.id == run_id:
                run.request_end("stopped")
