"""From uploaded bytes to a UTF-8 file with plain line ends."""

import math
import shutil
from pathlib import Path

from charset_normalizer import from_bytes

from app.core.errors import InvalidInputError
from app.settings import MEGABYTE

# The likeliest first: almost any bytes pass for the last.
ENCODINGS = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
BOM = "\ufeff"
MAX_ROW_BYTES = 2_000_000
BLOCK_BYTES = MEGABYTE // 4


def detect_encoding(path: Path) -> str:
    """The first of `ENCODINGS` that fits the file."""
    matches = from_bytes(_sample(path), cp_isolation=[*ENCODINGS], threshold=math.inf, preemptive_behaviour=False)
    if not matches:
        raise _not_text("UTF-8, UTF-16 or Windows-1252")
    return min((match.encoding for match in matches), key=[*ENCODINGS].index)


def copy_as_utf8(path: Path, encoding: str) -> Path:
    """Returns the copy, which lies beside the file and has no byte order mark."""
    target = path.with_name("text")
    try:
        with path.open(encoding=encoding) as text, target.open("w", encoding="utf-8") as copy:
            copy.write(text.read(MEGABYTE).lstrip(BOM))
            shutil.copyfileobj(text, copy, MEGABYTE)
    except UnicodeError:
        raise _not_text(ENCODINGS.get(encoding, encoding)) from None
    return target


def _sample(path: Path) -> bytes:
    """The first block that is not ASCII. The whole file may not fit in memory."""
    with path.open("rb") as file:
        block = file.read(BLOCK_BYTES)
        while block and block.isascii():
            block = file.read(BLOCK_BYTES)
        sample = bytearray(block)
        # After two ASCII bytes, no character of UTF-8 or UTF-16 is cut in half.
        while not sample[-2:].isascii() and len(sample) < BLOCK_BYTES + MEGABYTE and (pair := file.read(2)):
            sample += pair
    return bytes(sample)


def _not_text(encodings: str) -> InvalidInputError:
    return InvalidInputError(
        f"The file is not text in {encodings}. "
        "Upload CSV, JSON, Parquet or xlsx, and name the encoding of text with the `encoding` option.",
        code="unknown_encoding",
        field="encoding",
    )
