"""The relay's operations on Redis, and the keys that each one touches. redis_script.lua describes the data."""

import hashlib
import math
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any, Literal, NamedTuple

from msgspec import Struct

from .errors import RelayError
from .redis_link import NO_CLUSTER, Link
from .run import Run, logger

_ENTRIES_PER_READ = 200


class RunKeys(NamedTuple):
    """A run's id and its names in Redis, made once since every write declares them."""

    run_id: str
    lease: bytes
    log: bytes
    pointer: bytes


class NewEntry(Struct):
    """A write to a run's log. "renew" adds nothing, but renews the lease and checks that the log is whole."""

    keys: RunKeys
    number: int
    field: Literal[b"data", b"outcome", b"renew"]
    value: bytes


# An entry as Redis sends it: its position, then its one field and that field's value.
StoredEntry = tuple[bytes, tuple[bytes, bytes]]


class Store:
    def __init__(self, link: Link, prefix: str, ttl: float) -> None:
        self._link = link
        self._prefix = prefix.encode()
        self._expiries = (_milliseconds(link.timeout), _milliseconds(ttl))
        self._script = files(__package__).joinpath("redis_script.lua").read_bytes()
        self._script_hash = hashlib.sha1(self._script, usedforsecurity=False).hexdigest()

    async def check_server(self) -> None:
        """Raises `RelayError` unless the server can be reached and can hold the relay's data."""
        from redis import ResponseError

        async def check() -> dict[str, str]:
            info = {}
            try:
                lines = (await self._link.execute("INFO")).decode("utf-8", "replace").splitlines()
                info = dict(line.split(":", 1) for line in lines if ":" in line)
            except ResponseError as error:  # INFO may be forbidden. If anything else is wrong, the script says so.
                if "cluster mode" in str(error):  # The URL names a database, which a cluster does not have.
                    info["cluster_enabled"] = "1"
            if info.get("cluster_enabled") == "1":
                raise RelayError(NO_CLUSTER)
            # Several keys, so that a cluster that hides what it is refuses them now.
            await self._call("find", [self._name(b"key", ""), *self._lease_and_log("")], "")
            return info

        info = await self._link.request(check, fail_fast=True)
        if info.get("maxmemory", "0") != "0" and (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
            logger.warning("Redis may evict running streams: its maxmemory-policy is %s, not noeviction", policy)

    async def claim(self, run: Run, worker_id: str) -> bool:
        """Gives the key to `run`, unless another run holds it."""
        _, claimed = await self._call_with_latest_run("claim", run.key, self._lease_and_log(run.id), run.id, worker_id)
        return bool(claimed)

    async def find(self, key: str) -> tuple[str, str] | None:
        """The id of the key's latest run, and that of its worker, which is empty if the run has ended."""
        run_id, worker_id = await self._call_with_latest_run("find", key, [])
        return None if worker_id == 0 else (run_id, worker_id.decode())

    async def notify(self, worker_id: str, run_to_stop: str = "") -> None:
        """Wakes a worker's reader."""
        await self._link.request(lambda: self._call("notify", [self.inbox_name(worker_id)], run_to_stop))

    async def forget(self, key: str, run_id: str) -> None:
        await self._link.request(
            lambda: self._call("forget", [self._name(b"key", key), *self._lease_and_log(run_id)], run_id)
        )

    async def end_abandoned(self, run_ids: Iterable[str]) -> None:
        """Ends the logs of those runs that have lost their leases."""
        keys = [name for run_id in run_ids for name in self._lease_and_log(run_id)]
        await self._link.call_with_retry(lambda: self._call("end_abandoned", keys))

    async def write(self, entries: Sequence[NewEntry]) -> dict[str, int]:
        """For each run whose entry was not stored, gives the number of entries in its log, or 0 if the run is lost."""
        keys, arguments = list[bytes](), list[bytes]()
        for entry in entries:
            keys += (entry.keys.lease, entry.keys.log)
            if entry.field != b"data":  # The others change how long the pointer is kept.
                keys.append(entry.keys.pointer)
            arguments += (b"%d" % entry.number, entry.field, entry.value)
        rejected = await self._link.call_with_retry(lambda: self._call("write", keys, *arguments))
        return {entries[index].keys.run_id: length for index, length in rejected}

    async def read(self, positions: dict[bytes, bytes], *, block: bool) -> dict[bytes, list[StoredEntry]]:
        """The entries after each stream's position. With `block`, waits up to a tick for some to come."""
        wait = ("BLOCK", _milliseconds(self._link.max_block_seconds)) if block else ()
        command = ("XREAD", "COUNT", _ENTRIES_PER_READ, *wait, "STREAMS", *positions, *positions.values())
        reply = await self._link.call_with_retry(lambda: self._link.execute(*command))
        return dict(reply or ())  # Pairs in RESP2, and a map in RESP3.

    def keys_of(self, run: Run) -> RunKeys:
        return RunKeys(run.id, self._name(b"lease", run.id), self.log_name(run.id), self._name(b"key", run.key))

    def log_name(self, run_id: str) -> bytes:
        return self._name(b"log", run_id)

    def inbox_name(self, worker_id: str) -> bytes:
        return self._name(b"inbox", worker_id)

    def _lease_and_log(self, run_id: str) -> list[bytes]:
        return [self._name(b"lease", run_id), self.log_name(run_id)]

    def _name(self, kind: bytes, id: str) -> bytes:
        return b"%b%b:%b" % (self._prefix, kind, id.encode("utf-8", "surrogatepass"))

    async def _call(self, operation: str, keys: list[bytes], *arguments: object) -> Any:
        from redis.exceptions import NoScriptError

        words = (1 + len(keys), self._prefix + b"probe", *keys, operation, *self._expiries, *arguments)
        try:
            return await self._link.execute("EVALSHA", self._script_hash, *words)
        except NoScriptError:
            return await self._link.execute("EVAL", self._script, *words)

    async def _call_with_latest_run(
        self, operation: str, key: str, more_keys: list[bytes], *arguments: str
    ) -> tuple[str, Any]:
        """See `with_latest_run` in the script. The first guess is that the key has no run."""

        async def call() -> tuple[str, Any]:
            latest_id, result = "", list[Any]()
            while not result:
                keys = [self._name(b"key", key), *self._lease_and_log(latest_id), *more_keys]
                found, *result = await self._call(operation, keys, latest_id, *arguments)
                latest_id = found.decode()
            return latest_id, result[0]

        return await self._link.request(call)


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
