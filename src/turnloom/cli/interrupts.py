"""Keeps Ctrl-C from striking in the middle of a step, after which the turn could not be closed and shown."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import current_thread, main_thread


class Uninterrupted:
    """A block that holds one Ctrl-C back until it ends. A second is raised at once, in case the block is stuck."""

    def __init__(self) -> None:
        self._inside = False
        self._held = False

    def __enter__(self) -> None:
        self._inside = True

    def __exit__(self, *exception: object) -> None:
        self._inside = False
        if self._held:
            raise KeyboardInterrupt

    def hear(self, *_: object) -> None:
        if self._held or not self._inside:
            raise KeyboardInterrupt
        self._held = True


@contextmanager
def holding_ctrl_c() -> Iterator[Uninterrupted]:
    """The handler is set once, because setting it costs more than a step."""
    block = Uninterrupted()
    is_ours = current_thread() is main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if is_ours:
        signal.signal(signal.SIGINT, block.hear)
    try:
        yield block
    finally:
        if is_ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
