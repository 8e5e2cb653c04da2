"""Uploaded Parquet files. Their values become text, so that one set of rules reads every format."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from duckdb import DuckDBPyConnection

from app.settings import Settings
from app.tables.duck import literal, read_parquet
from app.tables.parsing.values import to_text
from app.tables.readers.source import Source, check_shape, check_unpacked_size, refusing, without_point_zero

_FRACTIONS = re.compile(r"DOUBLE|FLOAT|DECIMAL\(\d+,\d+\)")
_FIXED_SIZE = re.compile(rf"{_FRACTIONS.pattern}|U?[A-Z]*INT(EGER)?|BOOLEAN|DATE|TIME[A-Z_ ]*")
_PANDAS_INDEX = "__index_level_0__"


def open_parquet(database: DuckDBPyConnection, path: Path, settings: Settings) -> Source:
    damage = partial(_damage, path)
    with refusing(damage):
        [(rows, size)] = database.execute(
            f"""SELECT (SELECT num_rows FROM parquet_file_metadata({literal(path)})),
            coalesce(sum(total_uncompressed_size), 0) FROM parquet_metadata({literal(path)})"""
        ).fetchall()
        types = [kind for _, kind, *_ in database.execute(f"DESCRIBE FROM {read_parquet(path)}").fetchall()]
        check_shape(settings, rows=rows, columns=len(types))
        check_unpacked_size(max(size, rows * len(types)), settings)
        table = f"{read_parquet(path)} AS uploaded({', '.join(f'v{index}' for index in range(len(types)))})"
        # A value that is stored once may stand in every row.
        sizes = [
            str(8 * rows) if _FIXED_SIZE.fullmatch(kind) else f"sum(strlen(v{index}::VARCHAR))"
            for index, kind in enumerate(types)
        ]
        [(_, *unpacked)] = database.execute(f"SELECT count(*), {', '.join(sizes)} FROM {table}").fetchall()
        check_unpacked_size(sum(filter(None, unpacked)), settings)
        schema = database.execute(f"SELECT name, num_children FROM parquet_schema({literal(path)})").fetchall()

    numeric = {index for index, kind in enumerate(types) if _FRACTIONS.fullmatch(kind)}
    values = ", ".join(f"{_text(f'v{index}', kind)} AS t{index}" for index, kind in enumerate(types))
    texts = [without_point_zero(f"t{i}") if i in numeric else f"t{i}" for i in range(len(types))]
    picks = ", ".join(f"{text} AS c{index}" for index, text in enumerate(texts))
    return Source(
        database=database,
        header=["" if name == _PANDAS_INDEX else to_text(name) for name in _column_names(schema)],
        query=f"SELECT {picks} FROM (SELECT {values} FROM {table})",
        damage=damage,
        numeric=numeric,
    )


def _text(value: str, kind: str) -> str:
    """SQL. Some writers store text as plain bytes."""
    if kind == "BLOB":
        return f"coalesce(try(decode({value})), {value}::VARCHAR)"
    if kind in ("DOUBLE", "FLOAT"):  # `isnan` would trust the file's statistics, which leave NaN out
        return f"nullif(nullif({value}::VARCHAR, 'nan'), '-nan')"
    return f"{value}::VARCHAR"


def _damage(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - 4, 0))
        if file.read() != b"PAR1":
            return "The file is not valid Parquet: it lacks its end, and may have been cut short. Upload it again."
    cause = str(error).replace(str(path), "upload").partition("\n")[0][:300]
    return (
        f"The Parquet file arrived whole, but DuckDB cannot read what it holds ({cause}). "
        "Write it again with plain types and Snappy or Zstandard compression, or as CSV."
    )


def _column_names(schema: list[tuple[str, int | None]]) -> Iterator[str]:
    """From the schema's tree, root first. A query would rename columns that differ only in case."""
    nested = 0
    for name, children in schema[1:]:
        if not nested:
            yield name
        nested = max(nested - 1, 0) + (children or 0)
