"""A real HTTP server on loopback, whose every response is a script."""

import select
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat

DROP = object()  # Closes the socket in mid-body.
HANG = object()  # Sends nothing more until the client goes away.


def paced(chunks, seconds):
    for chunk in chunks:
        time.sleep(seconds)
        yield chunk


def then_pings(*chunks, ping=b": ping\n\n"):
    """The chunks, and then a keep-alive every 20 ms until the client goes away."""
    return chain(chunks, paced(repeat(ping, 1000), 0.02))


@dataclass
class Reply:
    chunks: object  # An iterable of bytes, DROP and HANG.
    status: int = 200
    headers: dict = field(default_factory=lambda: {"content-type": "text/event-stream"})


@dataclass
class Server:
    url: str = ""
    requests: list = field(default_factory=list)  # (method, path, headers, body)
    bytes_sent: int = 0
    connections: int = 0
    client_left: threading.Event = field(default_factory=threading.Event)


@contextmanager
def serving(*replies):
    """Answers each request with the next reply."""
    server, pending = Server(), iter(replies)

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            server.requests.append((self.command, self.path, self.headers, body))
            reply = next(pending)
            self.send_response(reply.status)
            for name, value in {**reply.headers, "transfer-encoding": "chunked"}.items():
                self.send_header(name, value)
            self.end_headers()
            try:
                self.play(reply.chunks)
            except OSError:
                self.close_connection = True
                server.client_left.set()

        def play(self, chunks):
            for chunk in chunks:
                if chunk is HANG and select.select([self.connection], [], [], 20)[0]:
                    raise ConnectionResetError
                if chunk is DROP or chunk is HANG:
                    self.close_connection = True
                    return
                if chunk:
                    self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
                    server.bytes_sent += len(chunk)
            self.wfile.write(b"0\r\n\r\n")

        def handle(self):
            server.connections += 1
            with suppress(ConnectionError):
                super().handle()

        do_GET = do_POST = answer

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as httpd:
        server.url = f"http://127.0.0.1:{httpd.server_port}"
        threading.Thread(target=httpd.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        try:
            yield server
        finally:
            httpd.shutdown()
