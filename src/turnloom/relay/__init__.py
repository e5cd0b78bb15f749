"""Streams that outlive their request, so that a reload, a second tab or another worker can follow or stop them."""

from .base import Relay
from .errors import KeyRunningError, RelayError, UnknownKeyError
from .memory import MemoryRelay
from .redis_relay import RedisRelay

__all__ = ["KeyRunningError", "MemoryRelay", "RedisRelay", "Relay", "RelayError", "UnknownKeyError"]
