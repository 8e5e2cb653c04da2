"""Uploaded Parquet files. Their values become text, so that one set of rules reads every format."""

import re
from collections.abc import Iterator
from pathlib import Path

from duckdb import DuckDBPyConnection

from app.settings import Settings
from app.tables.duck import literal, read_parquet
from app.tables.source import Source, check_shape, check_unpacked_size, refusing, without_point_zero
from app.tables.values import spelling

_DAMAGE = "The file is not valid Parquet: it is damaged or cut short. Upload it again."
_FRACTIONS = re.compile(r"DOUBLE|FLOAT|DECIMAL\(\d+,\d+\)")
_FIXED_SIZE = re.compile(rf"{_FRACTIONS.pattern}|U?[A-Z]*INT(EGER)?|BOOLEAN|DATE|TIME[A-Z_ ]*")
_PANDAS_INDEX = "__index_level_0__"


def open_parquet(database: DuckDBPyConnection, path: Path, settings: Settings) -> Source:
    with refusing(_DAMAGE):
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
    values = ", ".join(f"v{index}::VARCHAR AS t{index}" for index in range(len(types)))
    texts = [without_point_zero(f"nullif(t{i}, 'nan')") if i in numeric else f"t{i}" for i in range(len(types))]
    picks = ", ".join(f"{text} AS c{index}" for index, text in enumerate(texts))
    return Source(
        database=database,
        header=["" if name == _PANDAS_INDEX else spelling(name) for name in _column_names(schema)],
        query=f"SELECT {picks} FROM (SELECT {values} FROM {table})",
        damage=_DAMAGE,
        numeric=numeric,
    )


def _column_names(schema: list[tuple[str, int | None]]) -> Iterator[str]:
    """From the schema's tree, root first. A query would rename columns that differ only in case."""
    nested = 0
    for name, children in schema[1:]:
        if not nested:
            yield name
        nested = max(nested - 1, 0) + (children or 0)
