"""The figures that a profile gives for each column."""

import numpy as np

from app.core.arrays import Floats
from app.tables.parsing.columns import ParsedColumn
from app.tables.parsing.staging import TextColumn
from app.tables.parsing.types import is_id
from app.tables.parsing.values import to_value
from app.tables.profile import MAX_COMMON_VALUES, Column, ColumnType, Count

MIN_COUNTER_ROWS = 20


def profile_text(column: TextColumn, declared: ColumnType | None) -> Column:
    [(distinct, filled, commonest)] = column.cells.query(
        f"""SELECT count(*), coalesce(sum(rows), 0), min((-rows, text), {MAX_COMMON_VALUES})
        FROM (SELECT {column.text} AS text, count(*) AS rows FROM {column.cells.table}
            WHERE text IS NOT NULL GROUP BY 1)"""
    )
    kind = declared or ("id" if is_id(column.name, distinct, filled) else "category")
    common = [Count(value=text, rows=-rows) for rows, text in commonest] if commonest and kind != "id" else []
    return Column(name=column.name, type=kind, missing=column.cells.rows - filled, distinct=distinct, common=common)


def profile_values(name: str, kind: ColumnType, reading: ParsedColumn, values: Floats) -> Column:
    """Sorts `values` in place."""
    is_ascending = not np.any(values[1:] < values[:-1])
    values.sort()
    rows, known = len(values), values[: np.searchsorted(values, np.nan)]
    is_new = np.append(len(known) > 0, known[1:] != known[:-1])
    distinct = int(np.count_nonzero(is_new))
    column = Column(
        name=name,
        type=kind,
        missing=rows - len(known),
        distinct=distinct,
        decimal=reading.decimal,
        date_order=reading.date_order,
        zones=reading.zones,
    )
    if not distinct:
        return column
    if distinct <= MAX_COMMON_VALUES:
        starts = np.flatnonzero(is_new)
        counts = np.diff(starts, append=len(known))
        commonest_first = np.argsort(-counts, kind="stable")
        column.common = [Count(value=to_value(known[starts[i]], kind), rows=counts[i]) for i in commonest_first]
    if kind != "boolean":
        column.min, column.max = to_value(known[0], kind), to_value(known[-1], kind)
        column.spread, column.ascending = float(known[3 * len(known) // 4] - known[len(known) // 4]), is_ascending
    if kind == "number":
        column.mean, column.whole = float(known.mean()), bool(np.all(known == np.floor(known)))
        is_unbroken = distinct == rows == known[-1] - known[0] + 1
        column.counter = column.whole and bool(is_unbroken) and rows >= MIN_COUNTER_ROWS
    return column
