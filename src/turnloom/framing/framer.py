"""What every framer offers."""

from collections.abc import Iterable
from typing import Protocol

DONE = b"[DONE]"


class Framer(Protocol):
    def feed(self, chunk: bytes) -> Iterable[bytes]:
        """The payloads that `chunk` completes. `BadInput` is raised only after the payloads before the fault."""

    def close(self) -> Iterable[bytes]:
        """The payloads of an unterminated last event. The caller judges whether their JSON is whole."""

    @property
    def torn(self) -> bool:
        """After `close`: the bytes ended inside an event that yielded no payload."""
