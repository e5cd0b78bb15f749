"""Call ids that are valid and unique for a target.

An id depends only on the calls before it, so it stays the same as the history grows.
"""

from base64 import b32encode
from collections import Counter
from hashlib import blake2b

from ..assembly.builder import DERIVED_ID
from ..model.parts import ToolUse
from ..wires.base.writer import IdRule


class CallIds:
    def __init__(self, rule: IdRule) -> None:
        self._rule = rule
        self._used: set[str] = set()
        self._attempts: Counter[str] = Counter()

    def reserve(self, id: str) -> None:
        self._used.add(id)

    def assign(self, call: ToolUse, *, issued: bool) -> str:
        """The id to send. One that the target `issued` goes back unchanged, unless it is a duplicate."""
        id = call.id
        if not (self._rule.valid.fullmatch(id) or (issued and id and not DERIVED_ID.fullmatch(id))):
            id = self._mint(call)
        while id in self._used:
            id = self._mint(call)
        self._used.add(id)
        return id

    def _mint(self, call: ToolUse) -> str:
        self._attempts[call.id] += 1
        attempt = self._attempts[call.id]
        digest = blake2b(f"{attempt}/{call.id}".encode("utf-8", "replace"), digest_size=20).digest()
        number = len(self._used) + attempt - 1
        return self._rule.template.format(digest=b32encode(digest).decode().lower(), name=call.name, number=number)
