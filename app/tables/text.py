"""From uploaded bytes to a UTF-8 file with plain line ends."""

import math
import shutil
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

from app.core.errors import InvalidInputError
from app.settings import MEGABYTE

USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # the likeliest first: almost any bytes pass for the last
LONGEST_ROW_BYTES = 2_000_000


def plain_text(upload: Path, encoding: str | None) -> Path:
    if not encoding and all(block.isascii() and b"\r" not in block for block in blocks_of(upload)):
        return upload  # it is that already
    target = upload.with_name("text")
    try:
        if encoding := encoding or _encoding_of(upload):
            with upload.open(encoding=encoding) as text, target.open("w", encoding="utf-8") as out:
                out.write(text.read(MEGABYTE).lstrip("\ufeff"))
                shutil.copyfileobj(text, out, MEGABYTE)
            return target
    except UnicodeError:
        pass
    raise InvalidInputError(
        f"The file is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. Upload CSV, JSON, Parquet or xlsx, "
        "and name the encoding of text with the `encoding` option."
    )


def _encoding_of(upload: Path) -> str | None:
    """A file may not fit in memory, so the sample is its first block in which the encoding matters."""
    sample = next((block for block in blocks_of(upload) if not block.isascii()), b"")
    fitting = from_bytes(sample, cp_isolation=USUAL_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    return min((match.encoding for match in fitting), key=USUAL_ENCODINGS.index, default=None)


def blocks_of(path: Path) -> Iterator[bytes]:
    """Each ends between two characters."""
    with path.open("rb") as file:
        while block := file.read(MEGABYTE // 4):
            rest = bytearray()
            while not (rest or block)[-2:].isascii() and len(rest) < MEGABYTE and (pair := file.read(2)):
                rest += pair
            yield block + rest
