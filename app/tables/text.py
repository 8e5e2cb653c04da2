"""From uploaded bytes, perhaps gzipped, to a UTF-8 file with plain line ends."""

import gzip
import io
import shutil
import zlib
from pathlib import Path

from charset_normalizer import from_bytes

from app.core.errors import InvalidInputError, TooLargeError
from app.settings import MEGABYTE

USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
OTHER_FORMATS = {b"PK\x03\x04": "a zip archive or a workbook", b"PAR1": "Parquet"}


def write_plain_text(upload: Path, target: Path, encoding: str | None, most_mb: int) -> None:
    data = _unzipped(upload, most_mb)
    for magic, kind in OTHER_FORMATS.items():
        if data.startswith(magic):
            raise InvalidInputError(f"The file is {kind}. Save the table as CSV and upload that.")
    try:
        if encoding := encoding or _encoding_of(data):
            with io.TextIOWrapper(io.BytesIO(data), encoding) as text, target.open("w", encoding="utf-8") as out:
                out.write(text.read(MEGABYTE).lstrip("\ufeff"))
                shutil.copyfileobj(text, out, MEGABYTE)
            return
    except UnicodeError:
        pass
    raise InvalidInputError(
        f"The file is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. "
        "Upload a CSV file, and name its encoding with the `encoding` option."
    )


def _encoding_of(data: bytes) -> str | None:
    match = from_bytes(data, cp_isolation=USUAL_ENCODINGS, threshold=1.0).best()
    return match.encoding if match is not None else None


def _unzipped(upload: Path, most_mb: int) -> bytes:
    with upload.open("rb") as file:
        if file.peek(2)[:2] != b"\x1f\x8b":
            return file.read()
        data = io.BytesIO()
        try:
            with gzip.open(file) as unzipping:
                while data.write(unzipping.read(MEGABYTE)):
                    if data.tell() > most_mb * MEGABYTE:
                        raise TooLargeError(f"Unzipped, the file is over {most_mb} MB (ODDSMITH_MAX_UPLOAD_MB).")
        except (gzip.BadGzipFile, EOFError, zlib.error):
            raise InvalidInputError("The gzip file is damaged or cut short. Upload it again.") from None
        return data.getvalue()
