"""The command line's options. They reach each worker process through the environment."""

import json
import os
from dataclasses import dataclass
from typing import Self

VARIABLE = "CHAT_SETTINGS"


@dataclass(frozen=True)
class Settings:
    url: str | None = None
    wire: str | None = None
    model: str | None = None
    speed: float = 1.0
    db: str = "chat.sqlite3"
    redis: str | None = None

    @classmethod
    def from_environment(cls) -> Self:
        return cls(**json.loads(os.environ.get(VARIABLE, "{}")))
