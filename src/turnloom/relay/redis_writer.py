"""Sends all of a worker's runs to Redis, one batch at a time, and renews their leases."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from .errors import RelayError
from .log import Outcome
from .redis_link import Link
from .run import Run, logger


@dataclass
class _Progress:
    run: Run
    bytes_sent: int = 0
    entries: int = 1
    outcome: Outcome | None = None
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Writer:
    """No producer waits for it: whatever piles up during one round trip goes out in the next."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._runs: dict[str, _Progress] = {}
        self._due: set[str] = set()
        self._work = asyncio.Event()

    def add(self, run: Run) -> None:
        self._runs[run.id] = _Progress(run)

    def mark(self, run: Run) -> None:
        self._due.add(run.id)
        self._work.set()

    async def finish(self, run: Run, outcome: Outcome) -> None:
        if progress := self._runs.get(run.id):
            progress.outcome = outcome
            self.mark(run)
            await progress.over.wait()

    async def work(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            renewal = clock() + self._link.tick
            while clock() < renewal:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(renewal):
                        await self._work.wait()
                self._work.clear()
                due, self._due = self._due & self._runs.keys(), set()
                await self._send([entry for id in due for entry in self._next_entries(self._runs[id])])
            await self._send([(id, progress.entries + 1, "renew", "") for id, progress in self._runs.items()])

    def _next_entries(self, progress: _Progress) -> list[tuple[Any, ...]]:
        run, entries = progress.run, list[tuple[Any, ...]]()
        if piece := run.log.read_piece(progress.bytes_sent):
            progress.bytes_sent += len(piece)
            progress.entries += 1
            entries.append((run.id, progress.entries, "data", piece))
        if progress.bytes_sent < len(run.log.data):
            self.mark(run)
        elif progress.outcome:
            entries.append((run.id, progress.entries + 1, "outcome", progress.outcome))
        return entries

    async def _send(self, entries: list[tuple[Any, ...]]) -> None:
        if not entries:
            return
        held = list(self._runs)
        try:
            refused = await self._link.insist("write", [value for entry in entries for value in entry])
        except RelayError as error:
            self._give_up(held, str(error))  # By now their leases have run out.
            return
        for id, _, kind, _ in entries:
            if kind == "outcome":
                self._runs.pop(id).over.set()
        self._give_up([id.decode() for id in refused], "Redis no longer holds its lease")

    def _give_up(self, ids: list[str], reason: str) -> None:
        """Nobody could follow or stop these runs any more, and another worker may take their keys."""
        for id in ids:
            if progress := self._runs.pop(id, None):
                logger.error("the stream %r is ended: %s", progress.run.key, reason)
                progress.run.request_end("lost")
                progress.over.set()
