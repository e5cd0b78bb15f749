"""Raw streams on disk, cut into chunks as a server sends them: one event each."""

import re

_SSE_EVENT = re.compile(rb"(?s).+?(?:\n\n|\r\n\r\n|\Z)")


def events_in(body: bytes) -> list[bytes]:
    if not body.startswith(b"\0"):
        return _SSE_EVENT.findall(body)
    frames, at = [], 0
    while at < len(body):
        frames.append(body[at : (at := at + max(int.from_bytes(body[at : at + 4]), 1))])
    return frames
