"""Starts the chat. With no options it plays a recording, and needs no key."""

import argparse
import json
import os

import uvicorn

from .model import WIRES
from .settings import VARIABLE, Settings


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m examples.chat", description=__doc__)
    parser.add_argument("--port", type=int, default=8000)
    parser.add_argument("--url", help="a live server's full endpoint; its key, if any, is read from CHAT_API_KEY")
    parser.add_argument("--wire", choices=WIRES, help="the live server's format (default: openai-chat)")
    parser.add_argument("--model", help="the live model's name")
    parser.add_argument("--speed", type=float, default=Settings.speed, help="how fast to play the recording")
    parser.add_argument("--db", default=Settings.db, help="the SQLite file (default: %(default)s)")
    parser.add_argument("--redis", default=os.environ.get("CHAT_REDIS_URL"), help="a Redis URL, or set CHAT_REDIS_URL")
    parser.add_argument("--workers", type=int, default=1)
    options = vars(parser.parse_args())
    port, workers = options.pop("port"), options.pop("workers")
    if workers > 1 and not options["redis"]:
        parser.error("several workers need --redis, to follow and stop each other's answers")
    if not options["url"] and (options["wire"] or options["model"]):
        parser.error("--wire and --model describe a live server: add --url")
    if options["url"] and not options["url"].startswith(("http://", "https://")):
        parser.error("--url must begin with http:// or https://")
    if not options["speed"] > 0:
        parser.error("--speed must be above 0")

    os.environ[VARIABLE] = json.dumps(options)
    uvicorn.run(f"{__package__}.app:create_app", factory=True, port=port, workers=workers, timeout_graceful_shutdown=1)


if __name__ == "__main__":
    main()
