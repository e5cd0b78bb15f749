"""The provider in `benchmarks.load`: a bare asyncio server on loopback that paces synthetic Anthropic streams.

A request's `model` is its stream's number and fate, as in "17/cut".
"""

import asyncio
import json
import re
import sys
from contextlib import suppress

from benchmarks.turns import STREAM_BUILDERS, Content, seeded_content

DELTAS = 20  # Of each of the three kinds.
FAULT_AT = 35  # The event before which a stream is cut or stalls. It falls inside the text.
_MARK = " stream-NUMBER"
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\nconnection: close\r\n\r\n"


def content_of(number: object) -> Content:
    """Each stream's text and signature are its own, so that one mixed up with another cannot pass."""
    content = seeded_content(DELTAS)
    content.text[0] = _MARK.replace("NUMBER", str(number))
    return Content(content.reasoning, content.text, content.note, f"{number}-{content.signature}")


async def serve(streams: int, interval: float) -> None:
    template = list(STREAM_BUILDERS["anthropic"](content_of("NUMBER")))
    everyone = asyncio.Barrier(streams)

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(ConnectionError):
            length = re.search(rb"(?i)content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            number, fate = json.loads(await reader.readexactly(int(length[1])))["model"].split("/")
            writer.write(_HEAD)
            await everyone.wait()  # All the streams are live at once.
            loop = asyncio.get_running_loop()
            start = loop.time() + interval * int(number) / streams
            for position, event in enumerate(template):
                if position == FAULT_AT and fate in ("cut", "stalled", "cancelled"):
                    if fate != "cut":
                        await reader.read()  # Until the client gives up.
                    break
                await asyncio.sleep(start + position * interval - loop.time())
                chunk = event.replace(b"NUMBER", number.encode())
                writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            else:
                writer.write(b"0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=streams) as server:
        print(server.sockets[0].getsockname()[1], flush=True)
        await asyncio.to_thread(sys.stdin.read)  # It ends with its parent.


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), float(sys.argv[2])))
