"""Copies the logs that a worker follows out of Redis, with one blocking read for them all."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast
from weakref import WeakValueDictionary

from .errors import RelayError
from .log import Log, Outcome
from .redis_link import Entries, Link


class _Copy(Log):
    position = b"0-0"


class Reader:
    def __init__(self, link: Link, worker: str, stop: Callable[[str], None]) -> None:
        self._link = link
        self._worker = worker
        self._stop = stop
        self._inbox = f"{link.prefix}inbox:{worker}"
        self._inbox_position = b"0-0"
        self._log_prefix = f"{link.prefix}log:"
        # Weak, so that a run is fetched only while someone here follows it.
        self._copies: WeakValueDictionary[str, _Copy] = WeakValueDictionary()

    async def copy_of(self, run_id: str) -> Log:
        name = self._log_prefix + run_id
        if (copy := self._copies.get(name)) is None:
            copy = self._copies[name] = _Copy()
            await self._link.request("notify", self._worker, "")
        return copy

    async def work(self) -> None:
        clock = asyncio.get_running_loop().time
        next_check = 0.0
        while True:
            names = list(self._copies)
            try:
                if names and clock() >= next_check:
                    next_check = clock() + self._link.tick
                    await self._link.insist("reap", [name.removeprefix(self._log_prefix) for name in names])
                await self._fetch(wait=True)
            except RelayError as error:
                self._end(names, "unavailable", str(error))

    async def aclose(self) -> None:
        """Call it after `work` has ended. A stream that Redis holds whole is still delivered whole."""
        with suppress(RelayError, TimeoutError):
            async with asyncio.timeout(self._link.tick):
                while self._copies and await self._fetch(wait=False):
                    pass
        self._end(list(self._copies), "closed")

    async def _fetch(self, wait: bool) -> bool:
        positions = {name: copy.position for name, copy in self._copies.items()}
        news = await self._link.read({**positions, self._inbox: self._inbox_position}, wait)
        for position, fields in news.pop(self._inbox, ()):
            self._inbox_position = position
            self._stop(fields[b"stop"].decode())
        for name, entries in news.items():
            # During the read, the copy may have been dropped and begun again.
            if (copy := self._copies.get(name)) and copy.position == positions[name]:
                self._extend(name, copy, entries)
        return bool(news)

    def _extend(self, name: str, copy: _Copy, entries: Entries) -> None:
        for position, fields in entries:
            copy.position = position
            if b"data" in fields:
                copy.append(fields[b"data"])
            else:
                self._end([name], cast(Outcome, fields[b"outcome"].decode()))

    def _end(self, names: list[str], outcome: Outcome, error: str | None = None) -> None:
        for name in names:
            if copy := self._copies.pop(name, None):
                copy.end(outcome, error)
