"""Reads uploaded Parquet files. Their values become text, so that one set of rules parses every format."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from duckdb import DuckDBPyConnection

from app.settings import Settings
from app.tables.duck import literal, read_parquet
from app.tables.parsing.values import to_text
from app.tables.readers.source import Source, check_shape, check_unpacked_size, drop_point_zero_sql, refusing

_FLOAT_TYPE = re.compile(r"DOUBLE|FLOAT|DECIMAL\(\d+,\d+\)")
_FIXED_SIZE_TYPE = re.compile(rf"{_FLOAT_TYPE.pattern}|U?[A-Z]*INT(EGER)?|BOOLEAN|DATE|TIME[A-Z_ ]*")
_PANDAS_INDEX = "__index_level_0__"


def open_parquet(database: DuckDBPyConnection, path: Path, settings: Settings) -> Source:
    error_message = partial(_explain_error, path)
    with refusing(error_message):
        [(n_rows, stated_size)] = database.execute(
            f"""SELECT
                (SELECT num_rows FROM parquet_file_metadata({literal(path)})),
                coalesce(sum(total_uncompressed_size), 0)
            FROM parquet_metadata({literal(path)})"""
        ).fetchall()
        types = [sql_type for _, sql_type, *_ in database.execute(f"DESCRIBE FROM {read_parquet(path)}").fetchall()]
        check_shape(settings, rows=n_rows, columns=len(types))
        check_unpacked_size(max(stated_size, n_rows * len(types)), settings)
        table = f"{read_parquet(path)} AS uploaded({', '.join(f'v{index}' for index in range(len(types)))})"
        check_unpacked_size(_measure_size(database, table, types, n_rows), settings)
        schema = database.execute(f"SELECT name, num_children FROM parquet_schema({literal(path)})").fetchall()

    float_columns = {index for index, sql_type in enumerate(types) if _FLOAT_TYPE.fullmatch(sql_type)}
    texts = ", ".join(f"{_cell_sql(f'v{index}', sql_type)} AS t{index}" for index, sql_type in enumerate(types))
    cells = [drop_point_zero_sql(f"t{i}") if i in float_columns else f"t{i}" for i in range(len(types))]
    columns = ", ".join(f"{cell} AS c{index}" for index, cell in enumerate(cells))
    return Source(
        database=database,
        header=["" if name == _PANDAS_INDEX else to_text(name) for name in _column_names(schema)],
        query=f"SELECT {columns} FROM (SELECT {texts} FROM {table})",
        error_message=error_message,
        float_columns=float_columns,
    )


def _measure_size(database: DuckDBPyConnection, table: str, types: list[str], n_rows: int) -> int:
    """The bytes in all cells. The metadata understates them, since a value stored once may stand in every row."""
    sizes = [
        str(8 * n_rows) if _FIXED_SIZE_TYPE.fullmatch(sql_type) else f"sum(strlen(v{index}::VARCHAR))"
        for index, sql_type in enumerate(types)
    ]
    [(_, *column_sizes)] = database.execute(f"SELECT count(*), {', '.join(sizes)} FROM {table}").fetchall()
    return sum(size or 0 for size in column_sizes)


def _cell_sql(value: str, sql_type: str) -> str:
    """SQL for a Parquet value as text."""
    if sql_type == "BLOB":  # some writers store text as plain bytes
        return f"coalesce(try(decode({value})), {value}::VARCHAR)"
    if sql_type in ("DOUBLE", "FLOAT"):  # `isnan` would trust the file's statistics, which leave NaN out
        return f"nullif(nullif({value}::VARCHAR, 'nan'), '-nan')"
    return f"{value}::VARCHAR"


def _explain_error(path: Path, error: Exception) -> str:
    """Tells a file that was cut short from a whole one that DuckDB cannot read."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 4, 0))
        if file.read() != b"PAR1":
            return "The file is not valid Parquet: it lacks its end, and may have been cut short. Upload it again."
    cause = str(error).replace(str(path), "upload").partition("\n")[0][:300]
    return (
        f"The Parquet file arrived whole, but DuckDB cannot read what it holds ({cause}). "
        "Write it again with plain types and Snappy or Zstandard compression, or as CSV."
    )


def _column_names(schema: list[tuple[str, int | None]]) -> Iterator[str]:
    """The top-level names in a schema, which lists each node's name and number of children, depth first.

    A query would rename columns that differ only in case.
    """
    n_nested = 0  # the nodes still to come under the current column
    for name, n_children in schema[1:]:
        if not n_nested:
            yield name
        n_nested = max(n_nested - 1, 0) + (n_children or 0)
