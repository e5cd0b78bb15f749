"""Sends all of a worker's runs to Redis, one batch at a time, and renews their leases."""

import asyncio
from collections.abc import Iterable
from contextlib import suppress

from .errors import RelayError
from .log import Outcome
from .redis_store import NewEntry, RunKeys, Store
from .run import Run, logger

# Renewals go between batches, so a backlog must not go out as one.
_MAX_BATCH_BYTES = 1024 * 1024


class _Upload:
    """How much of one run Redis has."""

    def __init__(self, run: Run, keys: RunKeys) -> None:
        self.run = run
        self.keys = keys
        self.outcome: Outcome | None = None
        self.finished = asyncio.Event()
        self.entries_sent = 1  # The claim wrote the first, which is empty.
        # Where each entry ends in the log. Followers count entries, so one that is sent again must be the same.
        self._entry_ends = [0]

    def has_unsent_bytes(self) -> bool:
        return self._entry_ends[self.entries_sent - 1] < len(self.run.log.data)

    def take_entries(self) -> list[NewEntry]:
        """The next piece of the log, and the outcome if nothing else is left."""
        entries = []
        if self.has_unsent_bytes():
            start = self._entry_ends[self.entries_sent - 1]
            if self.entries_sent < len(self._entry_ends):
                piece = bytes(self.run.log.data[start : self._entry_ends[self.entries_sent]])
            else:
                piece = self.run.log.read_piece(start)
                self._entry_ends.append(start + len(piece))
            self.entries_sent += 1
            entries.append(NewEntry(self.keys, self.entries_sent, b"data", piece))
        if self.outcome and not self.has_unsent_bytes():
            entries.append(NewEntry(self.keys, self.entries_sent + 1, b"outcome", self.outcome.encode()))
        return entries


class Writer:
    """No producer waits for it: whatever piles up during one round trip goes out in the next."""

    def __init__(self, store: Store, tick: float) -> None:
        self._store = store
        self._tick = tick
        self._uploads: dict[str, _Upload] = {}
        self._scheduled: dict[str, None] = {}  # Ids of the runs with something to send, longest waiting first.
        self._has_work = asyncio.Event()

    def add(self, run: Run) -> None:
        self._uploads[run.id] = _Upload(run, self._store.keys_of(run))

    def schedule(self, run: Run) -> None:
        self._scheduled[run.id] = None
        self._has_work.set()

    async def finish(self, run: Run, outcome: Outcome) -> None:
        """Returns once Redis has the whole log and its outcome, or the run has been given up on."""
        if upload := self._uploads.get(run.id):
            upload.outcome = outcome
            self.schedule(run)
            await upload.finished.wait()

    async def run_forever(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            next_renewal = clock() + self._tick
            while clock() < next_renewal:
                with suppress(TimeoutError):
                    async with asyncio.timeout_at(next_renewal):
                        await self._has_work.wait()
                await self._send(self._take_batch())
            await self._send([NewEntry(up.keys, up.entries_sent + 1, b"renew", b"") for up in self._uploads.values()])

    def _take_batch(self) -> list[NewEntry]:
        batch, size = list[NewEntry](), 0
        for run_id in list(self._scheduled):
            if size >= _MAX_BATCH_BYTES:
                break
            del self._scheduled[run_id]
            if upload := self._uploads.get(run_id):
                for entry in upload.take_entries():
                    batch.append(entry)
                    size += len(entry.value)
                if upload.has_unsent_bytes():
                    self.schedule(upload.run)
        if not self._scheduled:
            self._has_work.clear()
        return batch

    async def _send(self, entries: list[NewEntry]) -> None:
        if not entries:
            return
        run_ids = list(self._uploads)
        try:
            rejected = await self._store.write(entries)
        except RelayError as error:
            self._give_up(run_ids, str(error))  # Their leases have not been renewed for the whole timeout.
            return
        for entry in entries:
            # An outcome ends the lease, so one that is repeated after a lost reply finds none. That is no loss.
            if entry.field == b"outcome" and not rejected.get(entry.keys.run_id):
                self._uploads.pop(entry.keys.run_id).finished.set()
        for run_id, entries_stored in rejected.items():
            if entries_stored:  # A replica was promoted before it had the latest entries.
                self._uploads[run_id].entries_sent = entries_stored
                self.schedule(self._uploads[run_id].run)
            else:
                self._give_up([run_id], "Redis no longer holds its lease")

    def _give_up(self, run_ids: Iterable[str], reason: str) -> None:
        """Nobody could follow or stop these runs any more, and another worker may take their keys."""
        for run_id in run_ids:
            if upload := self._uploads.pop(run_id, None):
                logger.error("the stream %r is ended: %s", upload.run.key, reason)
                upload.run.request_end("lost")
                upload.finished.set()
