"""A TCP relay on loopback that stands for the network between a service and its database."""

import asyncio
from concurrent.futures import Future
from contextlib import closing, suppress
from threading import Thread
from urllib.parse import urlsplit

from tests.backends import with_port


class Relay:
    """For the length of a `with` block, `url` leads to the database, with `delay` seconds added to each round trip.

    `round_trips` has, for each connection, the first bytes of every request that followed an answer.
    """

    def __init__(self, url, delay=0.0):
        self.url = url
        self.round_trips = []
        self._port = urlsplit(url).port
        self.delay = delay

    def __enter__(self):
        self._thread = Thread(target=asyncio.run, args=(self._serve(started := Future()),))
        self._thread.start()
        self.url = with_port(self.url, started.result())
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    async def _serve(self, started):
        self._loop = asyncio.get_running_loop()
        self._stop = asyncio.Event()
        async with await asyncio.start_server(self._relay, "127.0.0.1", 0) as server:
            started.set_result(server.sockets[0].getsockname()[1])
            await self._stop.wait()

    async def _relay(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._port)
        self.round_trips.append(requests := [])
        is_answered = True

        async def forward_requests():
            nonlocal is_answered
            while data := await from_client.read(1 << 20):
                if is_answered:
                    requests.append(data[:200])
                    await asyncio.sleep(self.delay)
                is_answered = False
                to_server.write(data)
            to_server.close()

        async def forward_answers():
            nonlocal is_answered
            while data := await from_server.read(1 << 20):
                is_answered = True
                to_client.write(data)

        with closing(to_client), closing(to_server), suppress(ConnectionError, asyncio.CancelledError):
            await asyncio.gather(forward_requests(), forward_answers())
