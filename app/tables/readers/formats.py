"""Detects an upload's format from its content, and opens it with that format's reader."""

import gzip
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from duckdb import DuckDBPyConnection

from app.core.errors import InvalidInputError
from app.settings import MEGABYTE, Settings
from app.tables import duck
from app.tables.options import ReadOptions
from app.tables.profile import Notice
from app.tables.readers.delimited import open_delimited
from app.tables.readers.json_records import open_json
from app.tables.readers.parquet import open_parquet
from app.tables.readers.source import Source, check_shape, check_unpacked_size
from app.tables.readers.text import ENCODINGS, copy_as_utf8, detect_encoding
from app.tables.readers.workbook import open_workbook

_GZIP_SIGNATURE = b"\x1f\x8b"
_SIGNATURES = {
    b"PAR1": "parquet",
    b"PK\x03\x04": "xlsx",
    b"\xd0\xcf\x11\xe0": "xlsx",  # xls, or xlsx with a password: the workbook reader explains the refusal
}
_UNSUPPORTED_FORMATS = {
    "Weka's ARFF": rb"(?i)(\s*%.*\n)*\s*@relation\s",
    "HTML or XML": rb"(?i)\s*<(\?xml|!doctype|html|table)[\s>]",
    "a PDF": rb"%PDF-",
    "an SQLite database": rb"SQLite format 3\0",
    "Arrow or Feather": rb"ARROW1\0|FEA1\0",
    "Avro": rb"Obj\x01",
    "encrypted Parquet": rb"PARE.{0,40}[\0-\x08]",
    "compressed, but not with gzip": rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
}

_ARRAY_START = rb'\[\s*([][{"]|$)'  # [{, but not a CSV header such as [id],[amount]
_OBJECT_START = rb'\{\s*(["}]|$)'  # {"
# These two are not valid JSON, but the error should speak of JSON.
_MARKDOWN_FENCE = rb"```json"
_COMMENTED_START = rb'((//|#).*\n)+\[?\s*\{\s*"'  # lines of comments, and then [{"
_JSON_START = re.compile(rb"\s*(%b)" % b"|".join([_ARRAY_START, _OBJECT_START, _MARKDOWN_FENCE, _COMMENTED_START]))


@contextmanager
def open_table(
    upload: Path, options: ReadOptions, settings: Settings, expected: Collection[str] = ()
) -> Iterator[Source]:
    """Opens a file of any supported format. The `expected` column names help to find its header.

    `upload` must lie in a scratch folder, which also takes the working files.
    """
    with duck.connect(upload.parent) as database:
        source = _open_source(database, _decompress(upload, settings), options, settings, expected)
        check_shape(settings, columns=len(source.header))
        yield source


def is_compressed(upload: Path) -> bool:
    """Whether the file may hold far more than its size suggests, as gzip, Parquet and xlsx can."""
    return _read_start(upload, 4).startswith((_GZIP_SIGNATURE, *_SIGNATURES))


def _open_source(
    database: DuckDBPyConnection, path: Path, options: ReadOptions, settings: Settings, expected: Collection[str]
) -> Source:
    file_format = options.format or _SIGNATURES.get(_read_start(path, 4))
    if file_format == "xlsx":
        return open_workbook(database, path, options, settings, expected)
    if options.sheet is not None:
        message = "`sheet` is for xlsx workbooks, and this file is not one."
        raise InvalidInputError(message, code="inapplicable_option", field="sheet")
    if file_format == "parquet":
        _require_header(options)
        return open_parquet(database, path, settings)
    if file_format is None:
        _refuse_unsupported_format(_read_start(path, 65_536))

    encoding = options.encoding or detect_encoding(path)
    text = copy_as_utf8(path, encoding)
    start = _read_start(text, 4096)
    if file_format in ("json", "jsonl") or (file_format is None and _JSON_START.match(start)):
        _require_header(options)
        source = open_json(database, text, settings, is_array=start.lstrip().startswith(b"["))
    else:
        source = open_delimited(database, text, options, expected)
    if options.encoding is None and encoding != "utf_8":
        message = (
            f"The file is not UTF-8, and was read as {ENCODINGS[encoding]}. If letters look wrong, pass `encoding`."
        )
        source.warnings.append(Notice(code="encoding", message=message))
    return source


def _require_header(options: ReadOptions) -> None:
    if not options.header:
        message = "`header=false` is for CSV and xlsx. JSON and Parquet name their columns."
        raise InvalidInputError(message, code="inapplicable_option", field="header")


def _refuse_unsupported_format(start: bytes) -> None:
    for name, pattern in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, start.removeprefix(BOM_UTF8)):
            message = f"The file is {name}, which cannot be read. Upload CSV, JSON, Parquet or xlsx."
            raise InvalidInputError(message, code="unsupported_format")


def _read_start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _decompress(upload: Path, settings: Settings) -> Path:
    """An unpacked copy of a gzip file, or the upload itself if it is not one."""
    if _read_start(upload, 2) != _GZIP_SIGNATURE:
        return upload
    target = upload.with_name("unzipped")
    try:
        with gzip.open(upload) as compressed, target.open("wb") as copy:
            while block := compressed.read(MEGABYTE):
                copy.write(block)
                check_unpacked_size(copy.tell(), settings)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        message = "The gzip file is damaged or cut short. Upload it again."
        raise InvalidInputError(message, code="malformed_file") from None
    return target
