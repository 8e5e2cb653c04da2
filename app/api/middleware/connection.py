"""A subclass of uvicorn's HTTP protocol that closes the connections of callers who stall.

uvicorn waits for ever for a request that has begun, and for a caller to read its answer. Meanwhile that caller holds
a file descriptor, and maybe a slot. One slow timer for each connection finds them, so a request pays for none.
"""

import asyncio
import resource
from operator import attrgetter
from time import monotonic
from typing import Any, cast

from starlette.exceptions import HTTPException
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from app.api.errors import error_response
from app.logs import log

MIN_PROGRESS_BYTES = 16 << 10  # a request that trickles in more slowly than this for each time-out has stalled
CHECKS_PER_TIMEOUT = 10
CONNECTION_SHARE = 0.75  # of the limit on open files. The rest is for the database, models and uploads
SHED_SHARE = 0.1  # of the connections. Closing many at once makes the search for them rare


class Connection(HttpToolsProtocol):
    def __init__(self, *, max_stall_seconds: float, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._max_stall_seconds = max_stall_seconds
        self._progress_at = monotonic()
        self._received = 0  # bytes since then
        self._unsent = 0  # bytes at the last check

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _BufferedTransport(transport)))
        # Until its first byte, a connection is as idle as between two requests.
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)
        self._schedule_check()
        if len(self.connections) > CONNECTION_SHARE * resource.getrlimit(resource.RLIMIT_NOFILE)[0]:
            self._make_room()

    def connection_lost(self, exc: Exception | None) -> None:
        self._next_check.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        if self.timeout_keep_alive_task or self._received >= MIN_PROGRESS_BYTES:  # the first: a request begins
            self._progress_at = monotonic()
            self._received = 0
        super().data_received(data)

    def _schedule_check(self) -> None:
        self._next_check = self.loop.call_later(self._max_stall_seconds / CHECKS_PER_TIMEOUT, self._check)

    def _check(self) -> None:
        self._schedule_check()
        unsent = self.transport.get_write_buffer_size()
        is_idle = self.timeout_keep_alive_task and not unsent  # uvicorn has its own time-out for that
        if unsent != self._unsent or not self._waits_for_caller():
            self._progress_at = monotonic()
            self._unsent = unsent
        elif not is_idle and monotonic() - self._progress_at > self._max_stall_seconds:
            log("closing a stalled connection", limit="ODDSMITH_MAX_STALL_SECONDS")
            self._hang_up(f"The body stalled for {self._max_stall_seconds:g} seconds (ODDSMITH_MAX_STALL_SECONDS).")

    def _waits_for_caller(self) -> bool:
        """Whether the next move is the caller's: to read an answer, or to send a request or the rest of one."""
        cycle = self.cycle
        if cycle is None or cycle.response_complete or self.transport.get_write_buffer_size():
            return True
        return cycle.more_body and not cycle.waiting_for_100_continue and not self.flow.read_paused

    def _make_room(self) -> None:
        """Closes the connections whose callers have been silent the longest, so that new ones can be accepted."""
        others = cast(set[Connection], self.connections) - {self}
        waiting = [other for other in others if other._waits_for_caller() and not other.transport.is_closing()]
        shed = sorted(waiting, key=attrgetter("_progress_at"))[: int(SHED_SHARE * len(others))]
        for connection in shed:
            connection._hang_up("The body stalled while the service was short of connections.")
        if shed:
            log("closing silent connections, as open files are near their limit (ulimit -n)", count=len(shed))

    def _hang_up(self, detail: str) -> None:
        if self.transport.get_write_buffer_size():
            self.transport.abort()  # `close` would wait for the caller to read
            return
        if self.cycle and not self.cycle.response_started:
            response = error_response(HTTPException(408, detail, {"Connection": "close"}), dict(self.cycle.scope))
            headers = b"".join(b"%s: %s\r\n" % header for header in response.raw_headers)
            self.transport.write(STATUS_LINE[408] + headers + b"\r\n" + response.body)
        self.transport.close()


class _BufferedTransport:
    """Buffers a write until the next one, or else until the event loop's next iteration.

    uvicorn writes a response's headers and body separately, and for a one-row answer the second system call costs more
    than the scoring. This is only for speed.
    """

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._buffer = b""
        self._call_soon = asyncio.get_running_loop().call_soon
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._buffer:
            self._buffer += data
            self._flush()
        else:
            self._buffer = bytes(data)
            self._call_soon(self._flush)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        data = self._buffer
        self._buffer = b""
        if data and not self.is_closing():
            self._transport.write(data)
