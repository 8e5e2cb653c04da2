"""Computes the statistics that a profile gives for each column."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from duckdb import DuckDBPyConnection

from app.core.arrays import Floats
from app.tables import duck
from app.tables.parsing.types import MIN_TEXTS, WORDY, is_id, is_text
from app.tables.parsing.values import to_value
from app.tables.profile import MAX_COMMON_VALUES, TEXT_TYPES, Column, ColumnType, Count, DateOrder, DecimalMark

MIN_COUNTER_ROWS = 20
SAMPLED_TEXTS = 2000


class TypedColumn(NamedTuple):
    """A column's name and type, and how its file wrote the values."""

    name: str
    type: ColumnType | None  # None is an id, a category or text, as its values show
    decimal: DecimalMark | None = None
    date_order: DateOrder | None = None
    zones: str | None = None

    @property
    def is_text(self) -> bool:
        return self.type is None or self.type in TEXT_TYPES


def profile_columns(
    database: DuckDBPyConnection, parquet: Path, columns: Sequence[TypedColumn], n_rows: int
) -> list[Column]:
    """Profiles each column of a Parquet file that is laid out as `table.py` describes."""
    table = duck.read_parquet(parquet)
    numeric = [f"c{index}" for index, column in enumerate(columns) if not column.is_text]
    arrays = duck.iter_floats(database, numeric, table, n_rows)
    profiles = []
    for index, column in enumerate(columns):
        if column.type is None or column.is_text:
            profiles.append(_profile_text(database, table, index, column, n_rows))
        else:
            profiles.append(_profile_values(column, column.type, next(arrays)))
    return profiles


def _profile_text(database: DuckDBPyConnection, table: str, index: int, column: TypedColumn, n_rows: int) -> Column:
    value_counts = f"SELECT c{index} AS text, count(*) AS rows FROM {table} WHERE text IS NOT NULL GROUP BY 1"
    most_common = f"min((-rows, text), {MAX_COMMON_VALUES})"  # a list, with ties in the order of the text
    query = f"SELECT count(*), coalesce(sum(rows), 0), {most_common} FROM ({value_counts})"
    [(n_distinct, n_filled, common)] = database.execute(query).fetchall()
    column_type = column.type or ("id" if is_id(column.name, n_distinct, n_filled) else "category")
    if column.type is None and n_distinct >= MIN_TEXTS:
        texts = f"SELECT DISTINCT c{index} AS text FROM (FROM {table} WHERE c{index} IS NOT NULL LIMIT {SAMPLED_TEXTS})"
        patterns = "count(DISTINCT regexp_replace(text, '[0-9]+', '', 'g'))"
        query = f"SELECT avg(regexp_matches(text, {duck.literal(WORDY)})::INT), {patterns} FROM ({texts})"
        [(wordy_share, n_patterns)] = database.execute(query).fetchall()
        column_type = "text" if is_text(column.name, wordy_share, n_patterns) else column_type
    profile = Column(name=column.name, type=column_type, missing=n_rows - n_filled, distinct=n_distinct)
    if common and not (column_type == "id" or (column_type == "text" and is_id("", n_distinct, n_filled))):
        profile.common = [Count(value=text, rows=-negated_rows) for negated_rows, text in common]
    return profile


def _profile_values(column: TypedColumn, column_type: ColumnType, values: Floats) -> Column:
    """Profiles numbers, booleans or instants. Sorts `values` in place."""
    is_ascending = not np.any(values[1:] < values[:-1])
    values.sort()
    known = values[: np.searchsorted(values, np.nan)]  # NaN sorts last
    starts_run = np.append(len(known) > 0, known[1:] != known[:-1])
    n_distinct = int(np.count_nonzero(starts_run))
    profile = Column(
        name=column.name,
        type=column_type,
        missing=len(values) - len(known),
        distinct=n_distinct,
        decimal=column.decimal,
        date_order=column.date_order,
        zones=column.zones,
    )
    if not n_distinct:
        return profile
    if n_distinct <= MAX_COMMON_VALUES:
        starts = np.flatnonzero(starts_run)
        counts = np.diff(starts, append=len(known))
        order = np.argsort(-counts, kind="stable")
        profile.common = [Count(value=to_value(known[starts[i]], column_type), rows=counts[i]) for i in order]
    if column_type != "boolean":
        profile.min = to_value(known[0], column_type)
        profile.max = to_value(known[-1], column_type)
        profile.spread = float(known[3 * len(known) // 4] - known[len(known) // 4])
        profile.ascending = is_ascending
    if column_type == "number":
        profile.mean = float(known.mean())
        profile.whole = bool(np.all(known == np.floor(known)))
        is_consecutive = n_distinct == len(values) == known[-1] - known[0] + 1
        profile.counter = profile.whole and bool(is_consecutive) and len(values) >= MIN_COUNTER_ROWS
    return profile
