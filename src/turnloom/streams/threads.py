"""How a synchronous read, which blocks its thread, is given a deadline."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import copy_context
from queue import SimpleQueue
from threading import RLock, Thread
from time import monotonic, sleep
from typing import Any

_TICK_SECONDS = 0.05
_QUIET_TICKS = 20
_CLOSE_SECONDS = 0.1


class _Watchdog:
    """One thread for all streams, since starting one costs as much as a short turn. It exits when it has no work."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._lock = RLock()  # The garbage collector may close a stream in a thread that holds it.
        self._deadlines: dict[ThreadAlarm, float] = {}
        self._is_running = False

    def add(self, alarm: "ThreadAlarm", seconds: float) -> None:
        with self._lock:
            self._deadlines[alarm] = monotonic() + seconds
            if not self._is_running:
                Thread(target=self._run, name="turnloom-watchdog", daemon=True).start()
                self._is_running = True

    def remove(self, alarm: "ThreadAlarm") -> None:
        with self._lock:
            self._deadlines.pop(alarm, None)

    def _run(self) -> None:
        quiet_ticks = 0
        while True:
            sleep(_TICK_SECONDS)
            # Alarms ring under the lock, so that none rings after it was cleared.
            with self._lock:
                quiet_ticks = 0 if self._deadlines else quiet_ticks + 1
                if quiet_ticks > _QUIET_TICKS:
                    self._is_running = False
                    return
                self._ring_due()

    def _ring_due(self) -> None:
        now = monotonic()
        for alarm in [alarm for alarm, deadline in self._deadlines.copy().items() if deadline <= now]:
            self._deadlines.pop(alarm, None)
            with suppress(Exception):  # One broken source must not leave the others unwatched.
                alarm.ring()


_watchdog = _Watchdog()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_watchdog.reset)


class ThreadAlarm:
    """`ring` is called in the watchdog's thread, and must not block."""

    __slots__ = ("ring",)

    def __init__(self, ring: Callable[[], None]) -> None:
        self.ring = ring

    def set(self, seconds: float) -> None:
        _watchdog.add(self, seconds)

    def clear(self) -> None:
        _watchdog.remove(self)


class ThreadedReads(Iterator[Any]):
    """Reads a source that cannot be interrupted in a thread of its own, one item for each that is asked for."""

    def __init__(self, items: Iterable[Any], close: Callable[[], None]) -> None:
        self.is_blocked = False  # The thread is in a read that nobody waits for any more.
        self._requests: SimpleQueue[bool] = SimpleQueue()
        self._replies: SimpleQueue[tuple[Any, BaseException | None] | None] = SimpleQueue()
        Thread(
            target=copy_context().run, args=(self._work, iter(items), close), name="turnloom-read", daemon=True
        ).start()

    def __next__(self) -> Any:
        self.is_blocked = True
        self._requests.put(True)
        if (reply := self._replies.get()) is None:
            raise StopIteration
        self.is_blocked = False
        item, error = reply
        if error is not None:
            raise error
        return item

    def interrupt(self) -> None:
        self._replies.put(None)

    def stop(self) -> None:
        """Ends the thread. If it is blocked, it closes the source when its read returns."""
        self._requests.put(False)

    def _work(self, items: Iterator[Any], close: Callable[[], None]) -> None:
        while self._requests.get():
            try:
                self._replies.put((next(items), None))
            except BaseException as error:
                self._replies.put((None, error))
        if self.is_blocked:
            close()


def close_without_blocking(close: Callable[[], None]) -> None:
    """Closes a source that another thread is reading. That may wake the reader, or wait for it as a file does."""
    closer = Thread(target=close, name="turnloom-close", daemon=True)
    closer.start()
    closer.join(_CLOSE_SECONDS)
