"""An uploaded file becomes a Parquet file of typed columns, and a profile."""

import re
from pathlib import Path

from app.core.errors import listed
from app.settings import Settings
from app.tables import duck
from app.tables.options import ReadOptions
from app.tables.parsing.columns import ColumnSpec, parse_columns
from app.tables.parsing.staging import StagedTable, TextColumn
from app.tables.parsing.types import ID_NAME, infer_type
from app.tables.profile import Column, ColumnType, Notice, Profile
from app.tables.profiling import profile_text, profile_values
from app.tables.readers.formats import open_table
from app.tables.readers.source import Source

_DATE_NAME = re.compile(r"(?i)date|datum|time|day|[_ ](at|on)$")
_REMEDY = "Mend it, or pass `types={name}:category` to keep the whole column as text."


def ingest(upload: Path, parquet: Path, options: ReadOptions, settings: Settings) -> Profile:
    """`upload` and `parquet` must lie in one scratch folder, which also takes the working files."""
    with open_table(upload, options, settings) as source:
        everything = list(source.find(source.names).values())  # refuses a repeated name
        declared = source.declared_types(options)
        numbers = [index for index in everything if _may_be_plain(source.names[index], declared.get(index))]
        cells = StagedTable.load(
            source, upload.with_name("cells"), options, settings, everything, may_be_numbers=numbers
        )
        cells.drop_total_row()
        types: list[ColumnType] = [
            declared.get(index) or ("number" if index in cells.plain else infer_type(TextColumn(cells, index), options))
            for index in everything
        ]
        readings = parse_columns(cells, dict(enumerate(map(ColumnSpec, types))), options, _REMEDY, "types")

        typed, picks = cells.path, [readings[index].sql for index in everything]
        if picks != [f"c{index}" for index in everything]:
            typed = _write(source, picks, cells.table, upload.with_name("typed"))
        valued = [index for index in everything if types[index] not in ("category", "id")]
        arrays = duck.each_column(source.database, [f"c{i}" for i in valued], duck.read_parquet(typed), cells.rows)
        columns = [
            profile_text(TextColumn(cells, index), declared.get(index))
            if types[index] in ("category", "id")
            else profile_values(source.names[index], types[index], readings[index], next(arrays))
            for index in everything
        ]

        kept = [index for index in everything if not _is_filler(index, columns[index], source, cells.rows)]
        if 0 not in kept and columns[0].distinct and columns[0].min not in (0, 1):
            message = "The first column has no name, so it was left out as a row index. Name it to keep it."
            cells.warnings.append(Notice(code="index_column", message=message))
        if kept != everything:
            typed = _write(source, [f"c{index}" for index in kept], duck.read_parquet(typed), upload.with_name("kept"))
    if counted := [
        column.name for column in columns if _holds_day_counts(column) and column.name not in options.type_of
    ]:
        message = (
            f"Dates in {listed(counted)} seem to have been saved as a spreadsheet's day counts, and were read as "
            "numbers. If they are dates, format those cells as dates and save the file again."
        )
        cells.warnings.append(Notice(code="day_counts", message=message))
    typed.replace(parquet)
    return Profile(rows=cells.rows, columns=[columns[index] for index in kept], warnings=cells.warnings)


def _may_be_plain(name: str, declared: ColumnType | None) -> bool:
    return declared == "number" or not (declared or ID_NAME.search(name))


def _holds_day_counts(column: Column) -> bool:
    """A name like a date's, and only numbers that a spreadsheet shows as the years 1982 to 2064."""
    is_in_range = column.mean is not None and 30_000 < float(column.min or 0) <= float(column.max or 0) < 60_000
    return is_in_range and bool(_DATE_NAME.search(column.name))


def _write(source: Source, picks: list[str], rows: str, path: Path) -> Path:
    columns = ", ".join(f"{pick} AS stored{index}" for index, pick in enumerate(picks))
    names = ", ".join(f"c{index}" for index in range(len(picks)))
    source.database.execute(duck.write_parquet(f"FROM (SELECT {columns} FROM {rows}) AS t({names})", path, len(picks)))
    return path


def _is_filler(index: int, column: Column, source: Source, rows: int) -> bool:
    """An unnamed column that is empty, or is the row index that pandas and R write first (in Parquet, last)."""
    is_at_edge = index == 0 or (source.separator is None and index == len(source.header) - 1)
    is_index = is_at_edge and column.whole and column.distinct == rows
    is_unnamed = source.header[index] in ("", "Unnamed: 0") and len(source.header) > 1
    return is_unnamed and (is_index or column.missing == rows)
