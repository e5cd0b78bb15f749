"""Copies the logs that a worker follows out of Redis, with one blocking read for them all."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast
from weakref import WeakValueDictionary

from .errors import RelayError
from .log import Log, Outcome
from .redis_store import Store, StoredEntry

_START = b"0-0"


class _LogCopy(Log):
    def __init__(self, run_id: str) -> None:
        super().__init__()
        self.run_id = run_id
        self.position = _START


class Reader:
    """The same read also watches the worker's inbox, and passes each run named there to `stop_run`."""

    def __init__(self, store: Store, tick: float, worker_id: str, stop_run: Callable[[str], None]) -> None:
        self._store = store
        self._tick = tick
        self._worker_id = worker_id
        self._stop_run = stop_run
        self._inbox = store.inbox_name(worker_id)
        self._inbox_position = _START
        # By name in Redis. Weak, so that a run is fetched only while someone here follows it.
        self._copies: WeakValueDictionary[bytes, _LogCopy] = WeakValueDictionary()

    async def copy_of(self, run_id: str) -> Log:
        name = self._store.log_name(run_id)
        if (copy := self._copies.get(name)) is None:
            copy = self._copies[name] = _LogCopy(run_id)
            await self._store.notify(self._worker_id)  # The read under way does not include the new log.
        return copy

    async def run_forever(self) -> None:
        clock = asyncio.get_running_loop().time
        next_check = 0.0
        while True:
            names = list(self._copies)
            try:
                # Even with nothing to follow: a read alone would not notice that its server has become a replica.
                if clock() >= next_check:
                    next_check = clock() + self._tick
                    await self._store.end_abandoned([copy.run_id for copy in self._copies.values()])
                await self._fetch(block=True)
            except RelayError as error:
                self._end_copies(names, "unavailable", str(error))

    async def aclose(self) -> None:
        """Call it after `run_forever` has ended. It fetches what Redis already holds, and ends the other copies."""
        with suppress(RelayError, TimeoutError):
            async with asyncio.timeout(self._tick):
                while self._copies and await self._fetch(block=False):
                    pass
        self._end_copies(list(self._copies), "closed")

    async def _fetch(self, *, block: bool) -> bool:
        """Whether there was anything new."""
        positions = {name: copy.position for name, copy in self._copies.items()}
        new_entries = await self._store.read({**positions, self._inbox: self._inbox_position}, block=block)
        for position, (_, run_id) in new_entries.pop(self._inbox, ()):
            self._inbox_position = position
            self._stop_run(run_id.decode())
        for name, entries in new_entries.items():
            # During the read, the copy may have been dropped and begun again.
            if (copy := self._copies.get(name)) and copy.position == positions[name]:
                self._extend_copy(name, copy, entries)
        return bool(new_entries)

    def _extend_copy(self, name: bytes, copy: _LogCopy, entries: list[StoredEntry]) -> None:
        for position, (field, value) in entries:
            copy.position = position
            if field == b"data":
                copy.append(value)
            else:
                self._end_copies([name], cast(Outcome, value.decode()))

    def _end_copies(self, names: list[bytes], outcome: Outcome, error: str | None = None) -> None:
        for name in names:
            if copy := self._copies.pop(name, None):
                copy.end(outcome, error)
