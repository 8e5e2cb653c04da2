"""Rows whose types are known become a stored data set, with none of the guessing that an uploaded file needs."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from app.settings import MEGABYTE, Settings
from app.tables import duck
from app.tables.parsing.columns import ParsedColumn
from app.tables.parsing.staging import StagedTable, TextColumn
from app.tables.profile import ColumnType, DateOrder, DecimalMark, Profile
from app.tables.profiling import profile_text, profile_values
from app.tables.readers.source import Source, check_shape

Row = Sequence[float | str | None]  # as `table.py` stores them


class TypedColumn(NamedTuple):
    name: str
    type: ColumnType | None  # None is text, which is an id if nearly every row has its own
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    zones: str | None = None

    @property
    def is_text(self) -> bool:
        return self.type in (None, "category", "id")


def write_rows(columns: Sequence[TypedColumn], rows: Iterable[Row], parquet: Path, settings: Settings) -> Profile:
    """`parquet` must lie in a scratch folder, which also takes the working files."""
    check_shape(settings, columns=len(columns))
    types = {f"c{index}": "VARCHAR" if column.is_text else "DOUBLE" for index, column in enumerate(columns)}
    lines = parquet.with_name("lines")
    longest = MEGABYTE
    with lines.open("wb") as file:
        for row in rows:
            longest = max(longest, file.write(msgspec.json.encode(dict(zip(types, row, strict=True))) + b"\n"))
    query = f"""FROM read_json({duck.literal(lines)}, format = 'newline_delimited', columns = {types},
        compression = 'uncompressed', hive_partitioning = false, maximum_object_size = {longest})"""

    with duck.connect(parquet.parent) as database:
        names = [column.name for column in columns]
        source = Source(database=database, header=names, query=query, damage="The rows could not be stored.")
        [(count,)] = source.scan(duck.write_parquet("FROM source", parquet, len(columns)))
        check_shape(settings, rows=count)
        cells = StagedTable(source, parquet, plain={}, rows=count)
        valued = [f"c{index}" for index, column in enumerate(columns) if not column.is_text]
        arrays = duck.each_column(database, valued, cells.table, max(count, 1))
        profiles = [
            profile_text(TextColumn(cells, index), kind)
            if kind is None or columns[index].is_text
            else profile_values(
                source.names[index], kind, ParsedColumn(f"c{index}", decimal, date_order, zones), next(arrays)
            )
            for index, (_, kind, decimal, date_order, zones) in enumerate(columns)
        ]
    return Profile(rows=count, columns=profiles, warnings=[])
