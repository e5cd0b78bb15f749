"""Converse names a medium by a block's kind and a format, where everyone else has a media type."""

_OFFICE = "application/vnd.openxmlformats-officedocument"
_FORMATS = {
    "image": {"image/png": "png", "image/jpeg": "jpeg", "image/gif": "gif", "image/webp": "webp"},
    "document": {
        "application/pdf": "pdf",
        "application/msword": "doc",
        "application/vnd.ms-excel": "xls",
        f"{_OFFICE}.wordprocessingml.document": "docx",
        f"{_OFFICE}.spreadsheetml.sheet": "xlsx",
        "text/csv": "csv",
        "text/html": "html",
        "text/markdown": "md",
        "text/plain": "txt",
    },
    "video": {
        "video/3gpp": "three_gp",
        "video/mp4": "mp4",
        "video/mpeg": "mpeg",
        "video/quicktime": "mov",
        "video/webm": "webm",
        "video/x-flv": "flv",
        "video/x-matroska": "mkv",
        "video/x-ms-wmv": "wmv",
    },
    "audio": {
        **{f"audio/{name}": name for name in ("aac", "flac", "m4a", "mp3", "mp4", "ogg", "opus", "pcm", "wav", "webm")},
        "audio/mpeg": "mp3",
        "audio/x-wav": "wav",
    },
}
# Each media type, with its kind of block and its format.
MEDIA = {media_type: (kind, name) for kind, formats in _FORMATS.items() for media_type, name in formats.items()}
# The media type of each kind and format. Where two have one format, the first is the usual name.
MEDIA_TYPES = {block: media_type for media_type, block in reversed(MEDIA.items())}
