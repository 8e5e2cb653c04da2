"""Compressed request bodies."""

import zlib

from app.core.errors import InvalidInputError, TooLargeError, quoted
from app.scoring.threads import in_thread
from app.settings import MEGABYTE

_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32  # whichever the stream's own header says


async def decompressed(body: bytes, headers: dict[bytes, bytes], max_mb: int) -> bytes:
    """The body without its `Content-Encoding`. It is refused once it unpacks to more than `max_mb`."""
    encoding = headers.get(b"content-encoding", b"").decode("latin-1").lower()
    if encoding in ("", "identity"):
        return body
    if encoding not in ("gzip", "deflate"):
        raise InvalidInputError(
            f"The Content-Encoding {quoted(encoding)} is not supported. Use gzip or deflate.",
            code="unsupported_encoding",
        )
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    max_bytes = max_mb * MEGABYTE
    try:
        plain = await in_thread(stream.decompress, body, max_bytes + 1)
    except zlib.error:
        plain = b""
    if len(plain) > max_bytes:
        raise TooLargeError(
            f"Decompressed, the body is over {max_mb} MB (ODDSMITH_MAX_REQUEST_MB).", code="body_too_large"
        )
    if not stream.eof or stream.unused_data:
        raise InvalidInputError(
            f"Content-Encoding says {encoding}, but the body is not one whole stream of it.", code="unreadable_body"
        )
    return plain
