"""An uploaded file becomes a Parquet file of typed columns, and a profile.

The steps: open the file (`readers`), stage its cells, infer each column's type, parse the columns (`parsing`),
and profile them.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from duckdb import DuckDBPyConnection

from app.core.errors import format_list
from app.settings import Settings
from app.tables import duck
from app.tables.options import ReadOptions
from app.tables.parsing.columns import ColumnSpec, parse_columns
from app.tables.parsing.staging import StagedTable, TextColumn
from app.tables.parsing.types import ID_NAME, infer_type
from app.tables.profile import Column, ColumnType, Notice, Profile
from app.tables.profiling import TypedColumn, profile_columns
from app.tables.readers.formats import open_table
from app.tables.readers.source import Source

# A spreadsheet shows these day counts as the years 1982 and 2064.
MIN_DAY_COUNT = 30_000
MAX_DAY_COUNT = 60_000
_DATE_NAME = re.compile(r"(?i)date|datum|time|day|[_ ](at|on)$")
_REMEDY = "Mend it, or pass `types={name}:category` to keep the whole column as text."


def ingest(
    upload: Path, parquet: Path, options: ReadOptions, settings: Settings, default_types: Mapping[str, ColumnType] = {}
) -> Profile:
    """Writes the uploaded table to `parquet`, and returns its profile.

    Both paths must lie in one scratch folder, which also takes the working files. `default_types` are for those
    of their columns that the file has.
    """
    with open_table(upload, options, settings) as source:
        indices = list(source.find(source.names).values())  # every column; this refuses a repeated name
        declared = {index: default_types[name] for name, index in source.find(list(default_types)).items()}
        declared |= source.declared_types(options)
        numbers = [index for index in indices if _may_be_number(source.names[index], declared.get(index))]
        staged = StagedTable.load(
            source, upload.with_name("staged"), options, settings, indices, may_be_numbers=numbers
        )
        staged.drop_total_row()

        types = [declared.get(index) or infer_type(TextColumn(staged, index), options) for index in indices]
        specs = {index: ColumnSpec(types[index]) for index in indices}
        parsed = parse_columns(staged, specs, options, _REMEDY, remedy_option="types")
        path = staged.path
        expressions = [parsed[index].sql for index in indices]
        if expressions != [f"c{index}" for index in indices]:
            path = _write_columns(source.database, expressions, path, upload.with_name("typed"))

        typed_columns = []
        for index, column in parsed.items():
            may_be_id = types[index] == "category" and index not in declared
            column_type = None if may_be_id else types[index]
            typed_columns.append(
                TypedColumn(source.names[index], column_type, column.decimal, column.date_order, column.zones)
            )
        columns = profile_columns(source.database, path, typed_columns, staged.rows)

        kept = [index for index in indices if not _is_filler(index, columns[index], source, staged.rows)]
        if kept != indices:
            path = _write_columns(source.database, [f"c{index}" for index in kept], path, upload.with_name("kept"))
    path.replace(parquet)

    warnings = staged.warnings
    if 0 not in kept and columns[0].distinct and columns[0].min not in (0, 1):
        message = "The first column has no name, so it was left out as a row index. Name it to keep it."
        warnings.append(Notice(code="index_column", message=message))
    day_counts = [column.name for column in columns if _holds_day_counts(column) and column.name not in options.type_of]
    if day_counts:
        message = (
            f"Dates in {format_list(day_counts)} seem to have been saved as a spreadsheet's day counts, and were "
            "read as numbers. If they are dates, format those cells as dates and save the file again."
        )
        warnings.append(Notice(code="day_counts", message=message))
    return Profile(rows=staged.rows, columns=[columns[index] for index in kept], warnings=warnings)


def _may_be_number(name: str, declared_type: ColumnType | None) -> bool:
    if declared_type:
        return declared_type == "number"
    return not ID_NAME.search(name)


def _write_columns(database: DuckDBPyConnection, expressions: list[str], source: Path, target: Path) -> Path:
    """Writes SQL expressions over the Parquet file `source` to `target`, as the columns c0, c1 and so on."""
    columns = ", ".join(f"{sql} AS stored{index}" for index, sql in enumerate(expressions))
    names = ", ".join(f"c{index}" for index in range(len(expressions)))
    query = f"FROM (SELECT {columns} FROM {duck.read_parquet(source)}) AS t({names})"
    database.execute(duck.write_parquet(query, target, len(expressions)))
    return target


def _is_filler(index: int, column: Column, source: Source, n_rows: int) -> bool:
    """Whether an unnamed column is empty, or is the row index that pandas and R write first (in Parquet, last)."""
    is_unnamed = source.header[index] in ("", "Unnamed: 0") and len(source.header) > 1
    is_at_edge = index == 0 or (source.separator is None and index == len(source.header) - 1)
    is_row_index = is_at_edge and column.whole and column.distinct == n_rows
    return is_unnamed and (is_row_index or column.missing == n_rows)


def _holds_day_counts(column: Column) -> bool:
    """Whether a column is named like a date, and holds only numbers that could be a spreadsheet's dates."""
    if column.mean is None or not _DATE_NAME.search(column.name):
        return False
    return MIN_DAY_COUNT < float(column.min or 0) <= float(column.max or 0) < MAX_DAY_COUNT
