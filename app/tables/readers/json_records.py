"""JSON records: an array of objects, or one object on each line."""

import json
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from duckdb import DuckDBPyConnection, InvalidInputException

from app.core.errors import InvalidInputError, quoted
from app.settings import Settings
from app.tables.duck import literal
from app.tables.parsing.values import to_text
from app.tables.readers.source import Source, check_shape, refusing, without_point_zero
from app.tables.readers.text import MAX_ROW_BYTES

_SHAPE = 'Send an array of objects, such as [{"amount": 12.5}], or one object on each line.'


class _Field(NamedTuple):
    key: str  # None stands for the records that are not sound objects
    first_row: int
    has_fractions: bool
    is_one_collection: bool


@dataclass(kw_only=True)
class Records(Source):
    lines: Path | None  # the file, if each record has its own line

    def place(self, row: int) -> str:
        if self.lines is None:
            return super().place(row)
        with self.lines.open("rb") as file:
            return f"on line {next(islice((n for n, line in enumerate(file, 1) if line.strip()), row, None))}"


def open_records(database: DuckDBPyConnection, path: Path, settings: Settings, *, is_array: bool) -> Source:
    """The columns are all the fields, in the order in which they first appear."""
    has_lines = not is_array and _first_line(path).rstrip().endswith(b"}")
    form = "array" if is_array else "newline_delimited" if has_lines else "unstructured"
    objects = f"""read_json_objects({literal(path)}, format = '{form}', compression = 'uncompressed',
        hive_partitioning = false, maximum_object_size = {MAX_ROW_BYTES})"""
    damage = f"The file is not valid JSON, or a record is over {MAX_ROW_BYTES:,} bytes. {_SHAPE}"
    source = Records(database=database, header=[], query="", damage=damage, lines=path if has_lines else None)
    with refusing(damage):
        try:
            fields = _fields(database, objects, most=settings.max_columns + 1)
        except InvalidInputException:
            _refuse_syntax(path, has_lines)
            raise
    check_shape(settings, columns=len(fields))
    for row in (field.first_row for field in fields if field.key is None):
        raise InvalidInputError(
            f"The value {source.place(row)} is not an object, or repeats a field. {_SHAPE}", code="malformed_file"
        )
    if not fields:
        raise InvalidInputError(f"The file has no record with a field. {_SHAPE}", code="empty_file")
    if not is_array and all(field.is_one_collection for field in fields):
        raise InvalidInputError(
            f"The file is one object, with the table inside {quoted(fields[0].key)}. {_SHAPE}", code="malformed_file"
        )

    pointers = ", ".join(literal("/" + field.key.replace("~", "~0").replace("/", "~1")) for field in fields)
    values = ", ".join(f"found[{index + 1}]::VARCHAR AS v{index}" for index in range(len(fields)))
    texts = ", ".join(f"{_text(f'v{index}')} AS c{index}" for index in range(len(fields)))
    found = f"SELECT json_extract(json, [{pointers}]) AS found FROM {objects}"
    source.query = f"SELECT {texts} FROM (SELECT {values} FROM ({found}))"
    source.header = [to_text(field.key) for field in fields]
    source.numeric = {index for index, field in enumerate(fields) if field.has_fractions}
    return source


def _refuse_syntax(path: Path, has_lines: bool) -> None:
    """DuckDB's line numbers are not exact. A large array is not worth the memory that finding its fault takes."""
    if not has_lines and path.stat().st_size > 8 * MAX_ROW_BYTES:
        return
    with path.open(encoding="utf-8") as file:
        for lines_above, text in enumerate(file if has_lines else [file.read()]):
            try:
                json.loads(text.rstrip() or "{}")
            except json.JSONDecodeError as error:
                place = f"on line {lines_above + error.lineno}, column {error.colno}"
                raise InvalidInputError(
                    f"The JSON is not valid {place}: {error.msg}. {_SHAPE}", code="malformed_file"
                ) from None
            except (ValueError, RecursionError):  # past Python's limits, which is no fault
                continue


def _fields(database: DuckDBPyConnection, objects: str, most: int) -> list[_Field]:
    query = f"""
        WITH records AS (SELECT row_number() OVER () - 1 AS row, json, json_keys(json) AS keys FROM {objects}),
        checked AS (SELECT row, json_type(json, '$.*') AS types,
            if(starts_with(json::VARCHAR, '{{') AND list_unique(keys) = len(keys), keys, [NULL]) AS keys FROM records),
        fields AS (SELECT row, unnest(keys) AS key, unnest(types) AS type, generate_subscripts(keys, 1) AS position
            FROM checked)
        SELECT key, min(row), bool_or(type = 'DOUBLE'), max(row) = 0 AND bool_and(type IN ('ARRAY', 'OBJECT'))
        FROM fields GROUP BY key ORDER BY min(row), arg_min(position, row) LIMIT {most}"""
    return list(map(_Field._make, database.execute(query).fetchall()))


def _text(value: str) -> str:
    """SQL. A nested value stays JSON."""
    return f"""CASE WHEN starts_with({value}, '"') THEN json_extract_string({value}, '$')
        WHEN {value} NOT IN ('null', 'NaN') THEN {without_point_zero(value)} END"""


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_ROW_BYTES).lstrip().partition(b"\n")[0]
