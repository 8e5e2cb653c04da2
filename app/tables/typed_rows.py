"""Rows whose types are known become a stored data set, with none of the guessing that an uploaded file needs."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import msgspec

from app.settings import MEGABYTE, Settings
from app.tables import duck
from app.tables.profile import Profile
from app.tables.profiling import TypedColumn, profile_columns
from app.tables.readers.source import Source, check_shape

CELL_BYTES = 8

TypedRow = Sequence[float | str | None]  # values as `table.py` stores them


def write_rows(columns: Sequence[TypedColumn], rows: Iterable[TypedRow], parquet: Path, settings: Settings) -> Profile:
    """Writes the rows to `parquet`, and returns their profile.

    `parquet` must lie in a scratch folder, which also takes the working files.
    """
    check_shape(settings, columns=len(columns))
    sql_types = {f"c{index}": "VARCHAR" if column.is_text else "DOUBLE" for index, column in enumerate(columns)}
    json_lines = parquet.with_name("lines")
    max_line_bytes = 0
    with json_lines.open("wb") as file:
        for row in rows:
            line = msgspec.json.encode(dict(zip(sql_types, row, strict=True))) + b"\n"
            file.write(line)
            max_line_bytes = max(max_line_bytes, len(line))
    query = f"""FROM read_json({duck.literal(json_lines)}, format = 'newline_delimited', columns = {sql_types},
        compression = 'uncompressed', hive_partitioning = false, maximum_object_size = {max_line_bytes + MEGABYTE})"""
    width = max(len(columns), max_line_bytes // CELL_BYTES)  # long text counts as many cells
    row_group_bytes = duck.block_rows(width) * width * CELL_BYTES

    with duck.connect(parquet.parent) as database:
        header = [column.name for column in columns]
        source = Source(database=database, header=header, query=query, error_message="The rows could not be stored.")
        [(n_rows,)] = source.scan(duck.write_parquet("FROM source", parquet, width))
        check_shape(settings, rows=n_rows)
        # Past this limit, counting the distinct ids and texts spills to disk. It leaves room for one thread's work.
        database.execute(f"SET threads = 1; SET memory_limit = '{128 * MEGABYTE + 8 * row_group_bytes}B'")
        named = [column._replace(name=name) for column, name in zip(columns, source.names, strict=True)]
        return Profile(rows=n_rows, columns=profile_columns(database, parquet, named, n_rows), warnings=[])
