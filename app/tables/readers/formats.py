"""Tells an upload's format by its content, and opens it."""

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
from app.tables.readers.json_records import open_records
from app.tables.readers.parquet import open_parquet
from app.tables.readers.source import Source, check_shape, check_unpacked_size
from app.tables.readers.text import ENCODINGS, plain_text
from app.tables.readers.workbook import open_workbook

_SIGNATURES = {b"PAR1": "parquet", b"PK\x03\x04": "xlsx", b"\xd0\xcf\x11\xe0": "xlsx"}  # the last, to say what is amiss
_OTHER_FORMATS = {
    "Weka's ARFF": rb"(?i)(\s*%.*\n)*\s*@relation\s",
    "HTML or XML": rb"(?i)\s*<(\?xml|!doctype|html|table)[\s>]",
    "a PDF": rb"%PDF-",
    "an SQLite database": rb"SQLite format 3\0",
    "Arrow or Feather": rb"ARROW1\0|FEA1\0",
    "Avro": rb"Obj\x01",
    "encrypted Parquet": rb"PARE.{0,40}[\0-\x08]",
    "compressed, but not with gzip": rb"BZh\d1AY&SY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|Rar!\x1a",
}
# Not a header such as [id],[amount]. A fence or comment is no valid JSON, but the error should speak of JSON.
_JSON_START = re.compile(rb'\s*(\[\s*([][{"]|$)|\{\s*(["}]|$)|```json|((//|#).*\n)+\[?\s*\{\s*")')


@contextmanager
def open_table(
    upload: Path, options: ReadOptions, settings: Settings, expected: Collection[str] = ()
) -> Iterator[Source]:
    """`upload` must lie in a scratch folder, which also takes the working files. `expected` names mark the header."""
    with duck.connect(upload.parent) as database:
        source = _open(database, _unzipped(upload, settings), options, settings, expected)
        check_shape(settings, columns=len(source.header))
        yield source


def _open(
    database: DuckDBPyConnection, path: Path, options: ReadOptions, settings: Settings, expected: Collection[str]
) -> Source:
    kind = options.format or _SIGNATURES.get(_start(path, 4))
    if kind == "xlsx":
        return open_workbook(database, path, options, settings, expected)
    if options.sheet is not None:
        raise InvalidInputError(
            "`sheet` is for xlsx workbooks, and this file is not one.", code="inapplicable_option", field="sheet"
        )
    if kind == "parquet":
        _refuse_no_header(options)
        return open_parquet(database, path, settings)
    if kind is None:
        _refuse_other_format(_start(path, 65_536))
    text, encoding = plain_text(path, options.encoding)
    start = _start(text, 4096)
    if kind in ("json", "jsonl") or (kind is None and _JSON_START.match(start)):
        _refuse_no_header(options)
        source = open_records(database, text, settings, is_array=start.lstrip().startswith(b"["))
    else:
        source = open_delimited(database, text, options, expected)
    if options.encoding is None and encoding != "utf_8":
        message = (
            f"The file is not UTF-8, and was read as {ENCODINGS[encoding]}. If letters look wrong, pass `encoding`."
        )
        source.warnings.append(Notice(code="encoding", message=message))
    return source


def _refuse_no_header(options: ReadOptions) -> None:
    if not options.header:
        raise InvalidInputError(
            "`header=false` is for CSV and xlsx. JSON and Parquet name their columns.",
            code="inapplicable_option",
            field="header",
        )


def _refuse_other_format(start: bytes) -> None:
    for name, pattern in _OTHER_FORMATS.items():
        if re.match(pattern, start.removeprefix(BOM_UTF8)):
            raise InvalidInputError(
                f"The file is {name}, which cannot be read. Upload CSV, JSON, Parquet or xlsx.",
                code="unsupported_format",
            )


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)


def _unzipped(upload: Path, settings: Settings) -> Path:
    if _start(upload, 2) != b"\x1f\x8b":
        return upload
    target = upload.with_name("unzipped")
    try:
        with gzip.open(upload) as unzipping, target.open("wb") as out:
            while out.write(unzipping.read(MEGABYTE)):
                check_unpacked_size(out.tell(), settings)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InvalidInputError(
            "The gzip file is damaged or cut short. Upload it again.", code="malformed_file"
        ) from None
    return target
