"""The back end for one process."""

import asyncio
from typing import Unpack

from .base import Relay, RelayOptions
from .log import Log, Outcome
from .run import Run


class MemoryRelay(Relay):
    """Keeps its streams in this process. See `Relay` for the options."""

    def __init__(self, **options: Unpack[RelayOptions]) -> None:
        super().__init__(**options)
        self._logs: dict[str, Log] = {}
        self._expiries: dict[str, asyncio.TimerHandle] = {}

    async def _claim(self, run: Run) -> bool:
        if run.key in self._logs and self._logs[run.key].outcome is None:
            return False
        self._drop(run.key)
        self._logs[run.key] = run.log
        return True

    def _on_append(self, run: Run) -> None:
        """Followers read the producer's own log."""

    async def _finish(self, run: Run, outcome: Outcome) -> None:
        run.log.end(outcome)
        self._expiries[run.key] = asyncio.get_running_loop().call_later(self._ttl, self._drop, run.key)

    async def _find(self, key: str) -> tuple[Log, bool] | None:
        log = self._logs.get(key)
        return None if log is None else (log, log.outcome is None)

    async def _stop_and_wait(self, key: str) -> Log | None:
        if log := self._logs.get(key):
            await log.wait_for_end()
        return log

    async def _forget(self, key: str, run_id: str) -> None:
        self._drop(key)

    async def _release(self) -> None:
        for key in list(self._expiries):
            self._drop(key)

    def _drop(self, key: str) -> None:
        if expiry := self._expiries.pop(key, None):
            expiry.cancel()
            del self._logs[key]
