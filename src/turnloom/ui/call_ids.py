"""A page needs a different id for every call, but providers repeat theirs. The second `call_0` is `call_0~2`."""

import re

_REPEAT_MARK = re.compile(r"~[0-9]+\Z")


class CallIds:
    def __init__(self) -> None:
        self._uses: dict[str, int] = {}

    def take(self, id: str) -> str:
        shown = id
        while shown in self._uses:
            self._uses[id] += 1
            shown = f"{id}~{self._uses[id]}"
        self._uses[shown] = 1
        return shown


def provider_id(shown: str) -> str:
    return _REPEAT_MARK.sub("", shown)
