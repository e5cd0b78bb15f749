"""`turnloom serve`: a provider that costs nothing, for an application in any language."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from itertools import cycle
from typing import TYPE_CHECKING

from ..recording.playback import Dropped, Recording, load_any, response_headers
from . import options
from .files import naming, reading
from .output import tell

if TYPE_CHECKING:
    from .server import Exchange

SUMMARY = "answer each request with the next file, in a cycle"
_BYTE = options.number(int)


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("files", metavar="FILE", nargs="+", help="a recording or a raw stream")
    options.add_address(parser)
    options.add_speed(parser, "1")
    faults = parser.add_argument_group("faults, injected into every response")
    faults.add_argument(
        "--fail", type=_BYTE, metavar="BYTE", help="send a provider's error in place of this byte's event"
    )
    faults.add_argument("--stall", type=_stall, metavar="BYTE:SECONDS", help="fall silent after this many bytes")
    faults.add_argument("--cut", type=_BYTE, metavar="BYTE", help="drop the connection after this many bytes")
    faults.add_argument("--split", type=options.number(int, 1), metavar="SIZE", help="send chunks of at most this size")


def run(given: Namespace) -> int:
    from . import server  # Here, because it needs an extra.

    answers = cycle([(name, _load(name, given)) for name in given.files])
    speed = 1 if given.speed is None else given.speed

    async def answer(exchange: "Exchange") -> None:
        await exchange.skip_body()
        if exchange.request.method != "POST":
            await exchange.refuse(405, "only POST is answered", allow="POST")
            return
        name, recording = next(answers)
        status = recording.status or 200
        exchange.log(f"{status} {name}")
        await exchange.start(status, [(k.encode(), v.encode()) for k, v in response_headers(recording).items()])
        with suppress(Dropped):
            async for chunk in recording.aplay(speed):
                await exchange.write(chunk)
            await exchange.end()

    listener, url = server.listen(given.host, given.port)
    tell(f"serving on {url}")
    server.run(answer, listener)
    return 0


def _load(name: str, given: Namespace) -> Recording:
    with naming(name), reading():
        recording = load_any(name)
    if given.fail is not None:
        recording = recording.fail(given.fail)
    if given.stall is not None:
        recording = recording.stall(*given.stall)
    if given.cut is not None:
        recording = recording.cut(given.cut)
    return recording if given.split is None else recording.split(given.split)


def _stall(text: str) -> tuple[int, float]:
    at, colon, seconds = text.partition(":")
    if not colon:
        raise ArgumentTypeError(f"{text!r} is not BYTE:SECONDS, such as 500:2.5")
    return _BYTE(at), options.number(float)(seconds)
