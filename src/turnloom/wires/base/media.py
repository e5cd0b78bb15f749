"""Media as OpenAI-style wires spell it: in `data:` URLs, and as named files."""

import re

from ...model.parts import Media
from .fields import blob

_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+);base64,")


def inline_media(url: str) -> Media | None:
    """What a base64 data URL holds, or `None` for any other URL."""
    head = _DATA_URL.match(url)
    data = blob(url[head.end() :]) if head else None
    return Media(head[1], data) if head and data else None


def file_name(media: Media) -> str:
    """OpenAI wants a name with each file, and reads the type from it."""
    from mimetypes import guess_extension  # Slow to import, and rarely needed.

    return f"file{guess_extension(media.media_type) or ''}"
