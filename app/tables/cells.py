"""A delimited file's cells as text, in a DuckDB table whose columns are named c0, c1 and so on."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

import numpy as np
from duckdb import DuckDBPyConnection, InvalidInputException

from app.core.arrays import Floats
from app.core.errors import InvalidInputError
from app.tables.layout import Layout

LONGEST_ROW_BYTES = 2_000_000
# What DuckDB's cast reads as we would: no zero-padded code, no 1_000, nothing too long for a float64.
_IS_PLAIN = "abs(try_cast({0} AS DOUBLE)) < 1e15 AND NOT ({0} >= '00' AND {0} < '0:' OR contains({0}, '_'))"


@dataclass(frozen=True)
class Cells:
    database: DuckDBPyConnection
    layout: Layout
    rows: int
    had_total: bool

    @classmethod
    def load(cls, database: DuckDBPyConnection, layout: Layout) -> "Cells":
        columns = [f"c{index}" for index in range(len(layout.names))]
        trimmed = ", ".join(f"nullif(nfc_normalize(trim({column}, $blank)), '') AS {column}" for column in columns)
        try:
            database.execute(
                f"""CREATE TABLE cells AS FROM (SELECT {trimmed} FROM read_csv($path, columns = $columns,
                    delim = $separator, skip = $skip, auto_detect = false, header = false, quote = '"',
                    escape = '"', comment = '', new_line = '\\n', compression = 'none', store_rejects = true,
                    hive_partitioning = false, max_line_size = {LONGEST_ROW_BYTES}))
                WHERE coalesce({", ".join(columns)}) IS NOT NULL""",
                {
                    "path": str(layout.path),
                    "columns": dict.fromkeys(columns, "VARCHAR"),
                    "separator": layout.separator,
                    "skip": layout.header_row + 1,
                    "blank": " \t\n\xa0",
                },
            )
        except InvalidInputException:
            raise InvalidInputError(
                f"The file is not valid CSV: a quote is never closed, or a row is over {LONGEST_ROW_BYTES:,} bytes."
            ) from None
        _refuse_rejected_rows(database, layout)
        had_total = _drop_total_row(database)
        [(rows,)] = database.execute("SELECT count(*) FROM cells").fetchall()
        if not rows:
            raise InvalidInputError("The file has a header but no rows. (With curl, put @ before the file's name.)")
        return cls(database, layout, rows, had_total)

    def plain_numbers(self) -> dict[int, Floats]:
        """The columns in which every cell is blank or a plainly written number. Most are, and this is fast."""
        everything = range(len(self.layout.names))
        tests = ", ".join(f"count(c{i}) = count_if({_IS_PLAIN.format(f'c{i}')})" for i in everything)
        [verdicts] = self.database.execute(f"SELECT {tests} FROM cells").fetchall()
        if not (plain := [index for index in everything if verdicts[index]]):
            return {}
        casts = ", ".join(f"coalesce(c{index}::DOUBLE, 'nan')" for index in plain)
        arrays = self.database.execute(f"SELECT {casts} FROM cells").fetchnumpy()
        return dict(zip(plain, map(np.asarray, arrays.values()), strict=True))

    def counts(self, column: int) -> dict[str, int]:
        """How many rows hold each text, commonest first."""
        query = f"SELECT c{column}, count(*) FROM cells WHERE c{column} IS NOT NULL GROUP BY 1 ORDER BY 2 DESC, 1"
        return dict(self.database.execute(query).fetchall())

    def any_matches(self, column: int, pattern: str) -> bool:
        query = f"SELECT 1 FROM cells WHERE regexp_matches(c{column}, ?) LIMIT 1"
        return bool(self.database.execute(query, [pattern]).fetchall())

    def mapped(self, column: int, values: dict[str, float]) -> Floats:
        [texts] = self.database.execute(f"SELECT coalesce(c{column}, '') FROM cells").fetchnumpy().values()
        return np.fromiter((values.get(text, np.nan) for text in texts), np.float64, self.rows)

    def first(self, column: int, is_wanted: Callable[[str], bool]) -> tuple[int, str]:
        """The line and text of the column's first such cell, for an error message."""
        records = islice(self.layout.records(), self.layout.header_row + 1, None)
        found = ((line, cells[column]) for line, cells in records if len(cells) > column)
        return next(((line, text) for line, text in found if is_wanted(text)), (0, ""))


def _drop_total_row(database: DuckDBPyConnection) -> bool:
    """A spreadsheet's closing sum: the last row, and the only one that starts with such a word."""
    totals = "SELECT rowid FROM cells WHERE rtrim(lower(c0), ':') IN ('total', 'totals', 'grand total', 'sum')"
    is_closing = f"rowid = (SELECT max(rowid) FROM cells) AND rowid = (SELECT min(rowid) FROM ({totals}))"
    return database.execute(f"DELETE FROM cells WHERE {is_closing}").fetchall() == [(1,)]


def _refuse_rejected_rows(database: DuckDBPyConnection, layout: Layout) -> None:
    rejected = database.execute(
        "SELECT line, error_type FROM reject_errors WHERE trim(csv_line, ?) != '' ORDER BY line LIMIT 1",
        [f" \t\n{layout.separator}"],
    ).fetchall()
    for record, kind in rejected:
        line, cells = next(islice(layout.records(), record - 1, None), (record, []))
        if kind in ("MISSING COLUMNS", "TOO MANY COLUMNS") and len(cells) != len(layout.names):
            raise InvalidInputError(
                f"The header names {len(layout.names)} columns, but line {line} has {len(cells)}. "
                f"Mend that line; a value that holds {layout.separator!r} needs double quotes around it."
            )
        raise InvalidInputError(
            f"The row on line {line} is not valid CSV: a quote is misplaced or never closed, "
            f"or the row is over {LONGEST_ROW_BYTES:,} bytes."
        )
