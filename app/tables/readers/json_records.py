"""Reads JSON records: an array of objects, or one object on each line."""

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
from app.tables.readers.source import Source, check_shape, drop_point_zero_sql, refusing
from app.tables.readers.text import MAX_ROW_BYTES

MAX_SYNTAX_CHECK_BYTES = 8 * MAX_ROW_BYTES  # a larger array is not worth the memory that finding its fault takes
_REMEDY = 'Send an array of objects, such as [{"amount": 12.5}], or one object on each line.'


class _Field(NamedTuple):
    key: str  # None stands for the records that are not objects, or repeat a key
    first_row: int
    has_fractions: bool
    is_lone_collection: bool  # it is only in the first record, and holds an array or an object


@dataclass(kw_only=True)
class JsonSource(Source):
    json_lines: Path | None  # the file, if each record has its own line

    def locate(self, row: int) -> str:
        if self.json_lines is None:
            return super().locate(row)
        with self.json_lines.open("rb") as file:
            line_numbers = (number for number, line in enumerate(file, 1) if line.strip())
            return f"on line {next(islice(line_numbers, row, None))}"


def open_json(database: DuckDBPyConnection, path: Path, settings: Settings, *, is_array: bool) -> Source:
    """`path` is UTF-8 text. The columns are all the fields, in the order in which they first appear."""
    is_json_lines = not is_array and _first_line(path).rstrip().endswith(b"}")
    if is_array:
        json_format = "array"
    elif is_json_lines:
        json_format = "newline_delimited"
    else:
        json_format = "unstructured"
    records = f"""read_json_objects({literal(path)}, format = '{json_format}', compression = 'uncompressed',
        hive_partitioning = false, maximum_object_size = {MAX_ROW_BYTES})"""
    error_message = f"The file is not valid JSON, or a record is over {MAX_ROW_BYTES:,} bytes. {_REMEDY}"
    with refusing(error_message):
        try:
            fields = _find_fields(database, records, limit=settings.max_columns + 1)
        except InvalidInputException:
            _check_syntax(path, is_json_lines)
            raise
    check_shape(settings, columns=len(fields))

    json_lines = path if is_json_lines else None
    source = JsonSource(database=database, header=[], query="", error_message=error_message, json_lines=json_lines)
    if bad_rows := [field.first_row for field in fields if field.key is None]:
        message = f"The value {source.locate(bad_rows[0])} is not an object, or repeats a field. {_REMEDY}"
        raise InvalidInputError(message, code="malformed_file")
    if not fields:
        raise InvalidInputError(f"The file has no record with a field. {_REMEDY}", code="empty_file")
    if not is_array and all(field.is_lone_collection for field in fields):
        message = f"The file is one object, with the table inside {quoted(fields[0].key)}. {_REMEDY}"
        raise InvalidInputError(message, code="malformed_file")
    source.query = _select_fields_sql(records, [field.key for field in fields])
    source.header = [to_text(field.key) for field in fields]
    source.float_columns = {index for index, field in enumerate(fields) if field.has_fractions}
    return source


def _check_syntax(path: Path, is_json_lines: bool) -> None:
    """Refuses the file with the place of its first syntax error, since DuckDB's line numbers are not exact."""
    if not is_json_lines and path.stat().st_size > MAX_SYNTAX_CHECK_BYTES:
        return
    with path.open(encoding="utf-8") as file:
        documents = file if is_json_lines else [file.read()]
        for lines_above, document in enumerate(documents):
            try:
                json.loads(document.rstrip() or "{}")
            except json.JSONDecodeError as error:
                place = f"on line {lines_above + error.lineno}, column {error.colno}"
                message = f"The JSON is not valid {place}: {error.msg}. {_REMEDY}"
                raise InvalidInputError(message, code="malformed_file") from None
            except (ValueError, RecursionError):  # past Python's limits, which is no fault of the file
                continue


def _find_fields(database: DuckDBPyConnection, records: str, limit: int) -> list[_Field]:
    """The first `limit` fields to appear in the SQL table `records`."""
    is_valid_object = "starts_with(json::VARCHAR, '{') AND list_unique(keys) = len(keys)"
    has_fractions = "bool_or(type = 'DOUBLE')"
    is_lone_collection = "max(row) = 0 AND bool_and(type IN ('ARRAY', 'OBJECT'))"
    query = f"""
        WITH numbered AS (
            SELECT row_number() OVER () - 1 AS row, json, json_keys(json) AS keys FROM {records}
        ), checked AS (
            SELECT row, json_type(json, '$.*') AS types, if({is_valid_object}, keys, [NULL]) AS keys FROM numbered
        ), fields AS (
            SELECT row, unnest(keys) AS key, unnest(types) AS type, generate_subscripts(keys, 1) AS position
            FROM checked
        )
        SELECT key, min(row), {has_fractions}, {is_lone_collection}
        FROM fields GROUP BY key ORDER BY min(row), arg_min(position, row) LIMIT {limit}"""
    return [_Field(*row) for row in database.execute(query).fetchall()]


def _select_fields_sql(records: str, keys: list[str]) -> str:
    """A query for each key's values, as the text columns c0, c1 and so on."""
    pointers = ", ".join(literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in keys)  # RFC 6901
    extracted = f"SELECT json_extract(json, [{pointers}]) AS found FROM {records}"
    values = ", ".join(f"found[{index + 1}]::VARCHAR AS v{index}" for index in range(len(keys)))
    texts = ", ".join(f"{_cell_sql(f'v{index}')} AS c{index}" for index in range(len(keys)))
    return f"SELECT {texts} FROM (SELECT {values} FROM ({extracted}))"


def _cell_sql(value: str) -> str:
    """SQL for a JSON value as text. A string loses its quotes, and a nested value stays JSON."""
    return f"""CASE
        WHEN starts_with({value}, '"') THEN json_extract_string({value}, '$')
        WHEN {value} NOT IN ('null', 'NaN') THEN {drop_point_zero_sql(value)}
    END"""


def _first_line(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_ROW_BYTES).lstrip().partition(b"\n")[0]
