"""Matches two stored data sets by an id, and writes a data set with more columns."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from app.core.arrays import Ints
from app.tables import duck
from app.tables.profile import Profile
from app.tables.profiling import TypedColumn, profile_columns
from app.tables.table import Series, Table

# An id that has been through a spreadsheet or a data frame: 7.0 is 7, and so is 007 unless the table has both.
_WHOLE_NUMBER = r"^\+?([0-9]+)(\.0*)?$"
_PADDED_NUMBER = r"^\+?0*([0-9]+)(\.0*)?$"


def match_rows(
    table: Table, key: str, other: Table, other_key: str, filled: str | None, scratch: Path
) -> tuple[Ints, int]:
    """For each row of `table`, the last row of `other` with its id, or -1; and how many other ids match no row.

    Rows of `other` do not count if they are blank in the column `filled`.
    """
    condition = f"{_stored(other, filled or other_key)} IS NOT NULL"
    with duck.connect(scratch, table.path, other.path) as database:
        padded, whole = (_ids(table, key, pattern) for pattern in (_PADDED_NUMBER, _WHOLE_NUMBER))
        has_padding = f"FROM ({whole}) WHERE starts_with(id, '0') LIMIT 1"
        counts = f"SELECT (SELECT count(DISTINCT id) FROM ({padded})) < (SELECT count(DISTINCT id) FROM ({whole}))"
        zeros_matter = database.execute(has_padding).fetchall() and database.execute(counts).fetchall()[0][0]
        theirs = _ids(other, other_key, _WHOLE_NUMBER if zeros_matter else _PADDED_NUMBER)
        listed = f"SELECT id, max(position) AS position FROM ({theirs} WHERE {condition}) WHERE id NOT NULL GROUP BY id"
        positions, other_positions = duck.fetch_floats(
            database,
            ["ours.position", "listed.position"],
            f"({listed}) AS listed LEFT JOIN ({whole if zeros_matter else padded}) AS ours USING (id)",
        )
    is_matched = ~np.isnan(positions)
    rows = np.full(table.profile.rows, -1)
    rows[positions[is_matched].astype(np.intp)] = other_positions[is_matched]
    return rows, int(np.count_nonzero(~is_matched))


def write_with_columns(table: Table, added: Sequence[Series], parquet: Path) -> Profile:
    """Writes the table to `parquet`, in a scratch folder. The `added` columns come last, and replace their namesakes.

    Of their profiles only the name, the type and the spelling are read.
    """
    kept = [column for column in table.profile.columns if all(column.name != new.column.name for new in added)]
    arrays = {f"c{index}": new.values for index, new in enumerate(added)}
    cells = []
    for name, new in zip(arrays, added, strict=True):
        cell = f"nullif({name}, 'nan')"
        cells.append(f"[{', '.join(map(duck.literal, new.texts))}][{cell}::BIGINT + 1]" if new.texts else cell)
    typed = [TypedColumn(c.name, c.type, c.decimal, c.date_order, c.zones) for c in (new.column for new in added)]

    extra = parquet.with_name("added")
    width = len(kept) + len(added)
    with duck.connect(parquet.parent, table.path) as database:
        database.register("added", arrays)
        database.execute(duck.write_parquet(_renumbered(cells, "added"), extra, len(added)))
        columns = [f"old.{_stored(table, column.name)}" for column in kept] + [f"extra.{name}" for name in arrays]
        both = f"{duck.read_parquet(table.path)} AS old POSITIONAL JOIN {duck.read_parquet(extra)} AS extra"
        database.execute(duck.write_parquet(_renumbered(columns, both), parquet, width))
        profiles = profile_columns(database, extra, typed, table.profile.rows)
    return Profile(rows=table.profile.rows, columns=kept + profiles, warnings=[])


def _stored(table: Table, name: str) -> str:
    return f"c{list(table.profile.by_name()).index(name)}"


def _ids(table: Table, key: str, number: str) -> str:
    """SQL for each row's position and id. An id that matches the pattern `number` becomes its first group."""
    text = f"regexp_replace({_stored(table, key)}::VARCHAR, {duck.literal(number)}, '\\1')"
    return f"SELECT file_row_number AS position, {text} AS id FROM {duck.read_parquet(table.path)}"


def _renumbered(expressions: Sequence[str], source: str) -> str:
    """SQL for those expressions as the columns c0, c1 and so on."""
    names = ", ".join(f"c{index}" for index in range(len(expressions)))
    return f"FROM (SELECT {', '.join(expressions)} FROM {source}) AS t({names})"
