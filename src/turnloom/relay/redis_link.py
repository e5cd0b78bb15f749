"""The connection to Redis: deadlines, retries, and errors that name the server but never its password."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from importlib.resources import files
from typing import Any

from ..model.errors import MisuseError
from .errors import RelayError

_REQUEST_CONNECTIONS = 8
_ENTRIES_PER_READ = 200

Entries = list[tuple[bytes, dict[bytes, bytes]]]


def connection_options(url: str) -> dict[str, Any]:
    try:
        from redis.asyncio.connection import parse_url
    except ImportError:
        raise MisuseError("RedisRelay needs redis-py: pip install 'redis[hiredis]'") from None
    try:
        given = parse_url(url)
    except (ValueError, AttributeError):  # Its text may quote the password.
        raise MisuseError("the Redis URL is not like redis://user:password@host:6379/0 (or rediss, unix)") from None
    # The link keeps its own deadlines and its own count of connections, and reads replies as RESP2 bytes.
    fixed = {"socket_timeout": None, "max_connections": None, "protocol": 2, "decode_responses": False}
    return {**given, **fixed}


class Link:
    def __init__(self, options: dict[str, Any], prefix: str, timeout: float, ttl: float) -> None:
        from redis.asyncio import ConnectionPool, Redis

        self.prefix = prefix
        self.tick = timeout / 10  # How often leases are renewed and checked.
        self._timeout = timeout
        self._settings = (prefix, _milliseconds(timeout), _milliseconds(ttl))
        self._address = options.get("path") or f"{options.get('host', 'localhost')}:{options.get('port', 6379)}"
        self._client: Any = Redis.from_pool(ConnectionPool(**options))
        self._script = self._client.register_script(files(__package__).joinpath("redis_script.lua").read_text("utf-8"))
        self._slots = asyncio.Semaphore(_REQUEST_CONNECTIONS)
        self._closed = False

    async def request(self, operation: str, *arguments: str) -> Any:
        """One try, for a caller who is waiting. A crowd of these shares a few connections."""

        async def queued() -> Any:
            async with self._slots:
                if self._closed:  # redis-py would open a connection that nobody closes.
                    raise RelayError("the relay is closed")
                return await self._run(operation, [text.encode("utf-8", "surrogatepass") for text in arguments])

        return await self._attempt(queued, self._timeout)

    async def insist(self, operation: str, arguments: list[Any]) -> Any:
        """As many tries as fit in the timeout, for the reader and the writer."""
        return await self._retry(lambda: self._run(operation, arguments))

    async def read(self, positions: dict[str, bytes], wait: bool) -> dict[str, Entries]:
        """The entries after each stream's position. With `wait`, gives them a tick to come."""
        block = _milliseconds(self.tick) if wait else None
        reply = await self._retry(lambda: self._client.xread(positions, _ENTRIES_PER_READ, block))
        return {name.decode(): entries for name, entries in reply or ()}

    async def aclose(self) -> None:
        self._closed = True
        async with AsyncExitStack() as slots:  # Waits out the requests under way, which may still be connecting.
            for _ in range(_REQUEST_CONNECTIONS):
                await slots.enter_async_context(self._slots)
            await self._client.aclose()

    async def _run(self, operation: str, arguments: list[Any]) -> Any:
        return await self._script(args=[operation, *self._settings, *arguments])

    async def _retry(self, action: Callable[[], Awaitable[Any]]) -> Any:
        clock = asyncio.get_running_loop().time
        deadline, is_first = clock() + self._timeout, True
        while True:
            try:
                # Half, so that one silent connection leaves time to try another.
                return await self._attempt(
                    action, max(self._timeout / 2 if is_first else deadline - clock(), self.tick)
                )
            except RelayError:
                # The first failure may only mean that this process was paused.
                if not is_first and clock() >= deadline:
                    raise
            is_first = False
            await asyncio.sleep(self.tick / 10)

    async def _attempt(self, action: Callable[[], Awaitable[Any]], seconds: float) -> Any:
        from redis import RedisError

        try:
            async with asyncio.timeout(seconds):
                return await action()
        except (RedisError, OSError) as error:
            raise RelayError(f"Redis at {self._address} is unavailable: {str(error) or 'no answer in time'}") from error


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
