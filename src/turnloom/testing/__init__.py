"""A fake provider for tests: it speaks every wire, signs as the vendor does, and refuses what the vendor would."""

from .fake import FakeProvider, recorded
from .replies import Reply, call, thinking

__all__ = ["FakeProvider", "Reply", "call", "recorded", "thinking"]
