"""`turnloom render`: a stored history, a stream or a recording, as the body of the next request."""

from argparse import ArgumentParser, Namespace

from ..model.storage import loads
from ..model.turns import Message, Turn
from ..recording.entries import Rerun
from ..replay.render import render
from . import options
from .files import Input, naming, require_complete
from .output import print_json, tell

SUMMARY = "print the next request's body for a stored history, a stream or a recording"


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="what turnloom.dumps stored, a stream or a recording, or -")
    options.add_wire(parser, "--to", "the request's wire", required=True)
    parser.add_argument("--provider", type=options.name, metavar="NAME", help="whom the request is for")
    parser.add_argument("--model", type=options.name, metavar="NAME", help="drop the reasoning of any other model")
    parser.add_argument(
        "--cache",
        type=int,
        action="append",
        default=[],
        metavar="N",
        help="mark message N as a cache point; repeatable",
    )
    parser.add_argument("--stored", action="store_true", help="OpenAI has stored the responses, so ids are enough")
    parser.add_argument("--strict", action="store_true", help="fail rather than change anything")
    options.add_reading(parser, "--from", "--from-provider")


def run(given: Namespace) -> int:
    with naming(given.file):
        settings = {"model": given.model, "cache": given.cache, "stored": given.stored, "strict": given.strict}
        request = render(_history(given), given.to, given.provider, **settings)
    print_json(request.body)
    for change in request.changes:
        tell(str(change), prefix="")
    return 0


def _history(given: Namespace) -> list[Message | Turn]:
    source = Input(given.file)
    if not source.is_recording and source.is_history():
        return loads(source.read())
    header, entries = source.entries(given)
    rerun = Rerun(header)
    for entry in entries:
        rerun.take(entry)
    rerun.close()
    turn = rerun.assembler.turn
    # A cut turn is for `render` to repair, but one with no parts, or from a damaged file, is a mistake to point out.
    if not turn.parts or (turn.error is not None and turn.error.kind in ("unreadable", "limit")):
        require_complete(turn)
    return [turn]
