"""CSV and its kin."""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection, InvalidInputException

from app.core.errors import InvalidInputError
from app.tables.duck import literal
from app.tables.layout import Layout, Record, find_layout
from app.tables.options import ReadOptions
from app.tables.profile import Notice
from app.tables.source import Source, refusing
from app.tables.text import LONGEST_ROW_BYTES
from app.tables.values import spelling_sql

_FAULT = f"not valid CSV: a quote is misplaced or never closed, or a row is over {LONGEST_ROW_BYTES:,} bytes."


@dataclass(kw_only=True)
class Delimited(Source):
    layout: Layout
    is_sheet: bool = False

    def scan(self, statement: str) -> list[Any]:
        with refusing(self.damage):
            try:
                return self._scan(statement, self.query)
            except InvalidInputException:
                self._refuse_ragged_rows()
            # What is left may be harmless: a line of spaces, or of too few separators.
            result = self._scan(statement, _query(self.layout, is_lenient=True))
        rejected = "SELECT line FROM reject_errors WHERE regexp_matches(csv_line, ?) ORDER BY line LIMIT 1"
        for (row,) in self.database.execute(rejected, [rf'[^\s\pZ"{self.layout.separator}]']).fetchall():
            record = next((record for record in self.layout.rows() if record.row >= row - 1), None)
            raise InvalidInputError(f"The row on line {record.line if record else row} is {_FAULT}")
        return result

    def place(self, row: int) -> str:
        record = next(islice(self.layout.rows(), row, None), None)
        if record is None:
            return super().place(row)
        return f"{'in' if self.is_sheet else 'on'} {self._line(record)}"

    def blank_rows(self) -> int:
        [(count,)] = self.database.execute("SELECT nextval('blank_rows') - 1").fetchall()
        return int(count)

    def _scan(self, statement: str, query: str) -> list[Any]:
        self.database.execute("DROP VIEW IF EXISTS source; CREATE OR REPLACE SEQUENCE blank_rows")
        return super()._scan(statement, query)

    def _line(self, record: Record) -> str:
        return f"row {record.row + 1}" if self.is_sheet else f"line {record.line}"

    def _refuse_ragged_rows(self) -> None:
        width = len(self.header)
        for record in self.layout.rows():
            if len(record.cells) < width or any(record.cells[width:]):
                advice = f"; a value that holds {self.separator!r} needs double quotes around it, and a quote its pair"
                raise InvalidInputError(
                    f"The header names {width} columns, but {self._line(record)} has {len(record.cells)}. "
                    f"Mend it{'' if self.is_sheet else advice}."
                )


def open_delimited(
    database: DuckDBPyConnection, path: Path, options: ReadOptions, expected: Collection[str]
) -> Delimited:
    layout = find_layout(path, options, expected)
    source = Delimited(
        database=database,
        header=layout.names,
        query=_query(layout, is_lenient=False),
        damage=f"The file is {_FAULT}",
        separator=layout.separator,
        layout=layout,
    )
    if layout.titles:
        message = (
            f"The header was found in row {layout.header_row + 1}, and the text above it was left out. "
            "If that is wrong, pass `skip_rows`."
        )
        source.warnings.append(Notice(code="title_rows", message=message))
    return source


def _query(layout: Layout, *, is_lenient: bool) -> str:
    """Blank rows are counted as they are left out."""
    columns = [f"c{index}" for index in range(len(layout.names))]
    return f"""FROM read_csv({literal(layout.path)}, columns = {dict.fromkeys(columns, "VARCHAR")},
        delim = '{layout.separator}', skip = {layout.header_row + 1}, auto_detect = false, header = false,
        quote = '"', escape = '"', comment = '', new_line = '\\n', compression = 'none', hive_partitioning = false,
        store_rejects = {is_lenient}, max_line_size = {LONGEST_ROW_BYTES}, buffer_size = {4 * LONGEST_ROW_BYTES})
    WHERE CASE WHEN {spelling_sql("c0")} IS NOT NULL THEN true
        WHEN {spelling_sql(f"concat({', '.join(columns)})")} IS NOT NULL THEN true ELSE nextval('blank_rows') < 0 END"""
