"""From uploaded bytes to a UTF-8 file with plain line ends."""

import math
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from charset_normalizer import from_bytes

from app.core.errors import InvalidInputError
from app.settings import MEGABYTE

# The likeliest first: almost any bytes pass for the last.
ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
MAX_ROW_BYTES = 2_000_000


def plain_text(upload: Path, encoding: str | None) -> tuple[Path, str]:
    """The copy, and the encoding that was read."""
    target = upload.with_name("text")
    with suppress(UnicodeError):
        if encoding := encoding or _encoding_of(upload):
            with upload.open(encoding=encoding) as text, target.open("w", encoding="utf-8") as out:
                out.write(text.read(MEGABYTE).lstrip("\ufeff"))
                shutil.copyfileobj(text, out, MEGABYTE)
            return target, encoding
    raise InvalidInputError(
        f"The file is not text in {ENCODINGS.get(encoding or '', encoding) or 'UTF-8, UTF-16 or Windows-1252'}. "
        "Upload CSV, JSON, Parquet or xlsx, and name the encoding of text with the `encoding` option.",
        code="unknown_encoding",
        field="encoding",
    )


def _encoding_of(upload: Path) -> str | None:
    """A file may not fit in memory, so the sample is its first block in which the encoding matters."""
    sample = next((block for block in blocks_of(upload) if not block.isascii()), b"")
    fitting = from_bytes(sample, cp_isolation=[*ENCODINGS], threshold=math.inf, preemptive_behaviour=False)
    return min((match.encoding for match in fitting), key=[*ENCODINGS].index, default=None)


def blocks_of(path: Path) -> Iterator[bytes]:
    """Each ends between two characters."""
    with path.open("rb") as file:
        while block := file.read(MEGABYTE // 4):
            rest = bytearray()
            while not (rest or block)[-2:].isascii() and len(rest) < MEGABYTE and (pair := file.read(2)):
                rest += pair
            yield block + rest
