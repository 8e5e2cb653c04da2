"""A subclass of uvicorn's HTTP protocol that sends a response's headers and body in one write.

uvicorn writes them separately, and for a one-row answer the second system call costs more than the scoring.
This is only for speed: the service works the same without it.
"""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class OnePacketProtocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _BufferedTransport(transport)))


class _BufferedTransport:
    """Buffers a write until the next one, or else until the event loop's next iteration."""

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
