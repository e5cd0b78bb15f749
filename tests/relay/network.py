"""A network between a relay and Redis that a test can break."""

import asyncio
from contextlib import suppress

PASSWORD = "hunter2-secret"


class Endpoint:
    """A loopback proxy that stands in for a DNS name or a load balancer. New connections go to `port`.

    It passes on a command for which `loses_reply` is true, and then hangs up in place of the reply.
    """

    def __init__(self, port):
        self.port = port
        self.loses_reply = lambda command: False
        self._generation = 0
        self._handlers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._handle, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        await asyncio.gather(*self._handlers)

    def silence_open_connections(self):
        """As when a NAT forgets them: nothing more gets through, and neither side is told."""
        self._generation += 1

    async def _handle(self, from_client, to_client):
        self._handlers.append(asyncio.current_task())
        generation, lost = self._generation, False
        from_redis, to_redis = await asyncio.open_connection("127.0.0.1", self.port)

        async def forward_commands():
            nonlocal lost
            with suppress(ConnectionError):
                while data := await from_client.read(65536):
                    if generation == self._generation:
                        lost = self.loses_reply(data)
                        to_redis.write(data)
            to_redis.close()

        forwarding = asyncio.create_task(forward_commands())
        with suppress(ConnectionError):
            while (data := await from_redis.read(65536)) and not lost:
                if generation == self._generation:
                    to_client.write(data)
        to_client.close()
        await forwarding
