"""Reads CSV and other delimited text.

DuckDB reads the rows. Python's `csv` is far slower, and only finds the layout and the line numbers for messages.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from duckdb import DuckDBPyConnection, InvalidInputException, NotImplementedException

from app.core.errors import InvalidInputError
from app.tables.duck import literal
from app.tables.options import ReadOptions
from app.tables.parsing.values import to_text_sql
from app.tables.profile import Notice
from app.tables.readers.layout import MALFORMED, Layout, Record, find_layout, malformed_row
from app.tables.readers.source import SkippedRows, Source, refusing
from app.tables.readers.text import BLOCK_BYTES, BOM, MAX_ROW_BYTES


class _RowCount(NamedTuple):
    n_rows: int
    last_line: int  # where the last row starts


@dataclass(kw_only=True)
class DelimitedSource(Source):
    layout: Layout
    is_sheet: bool = False  # then messages give row numbers, not lines

    def scan(self, statement: str) -> list[Any]:
        with refusing(self.error_message):
            try:
                return self._execute(statement)
            except (InvalidInputException, NotImplementedException):
                self._switch_to_lenient_query()
                return self._execute(statement)

    def locate(self, row: int) -> str:
        record = next(islice(self.layout.records(), row, None), None)
        if record is None:
            return super().locate(row)
        preposition = "in" if self.is_sheet else "on"
        return f"{preposition} {self._row_or_line(record)}"

    def skipped_rows(self, n_scanned: int) -> SkippedRows:
        """Also checks `n_scanned`, because DuckDB may stop silently at a quote that is never closed."""
        [counts] = self.database.execute("SELECT nextval('blank_rows') - 1, nextval('headers') - 1").fetchall()
        path = self.layout.path
        expected_lines = self.layout.header_row + 1 + n_scanned + sum(counts)
        may_have_stopped = _has_quotes(path) and _count_lines(path) != expected_lines
        if may_have_stopped and self._row_count.n_rows != n_scanned:
            raise malformed_row(self._row_count.last_line)
        return SkippedRows(*counts)

    def _execute(self, statement: str) -> list[Any]:
        self.database.execute("DROP VIEW IF EXISTS source")
        self.database.execute("CREATE OR REPLACE SEQUENCE blank_rows; CREATE OR REPLACE SEQUENCE headers")
        return super()._execute(statement)

    def _row_or_line(self, record: Record) -> str:
        return f"row {record.row + 1}" if self.is_sheet else f"line {record.line}"

    @cached_property
    def _row_count(self) -> _RowCount:
        """Reads the whole file in Python, and refuses a row with too few or too many cells."""
        width = len(self.header)
        n_rows = 0
        last_line = 0
        for record in self.layout.records():
            if len(record.cells) < width or any(record.cells[width:]):
                raise self._ragged_row(record)
            n_rows += 1
            last_line = record.line
        return _RowCount(n_rows, last_line)

    def _ragged_row(self, record: Record) -> InvalidInputError:
        subject = "The header names" if self.layout.has_header else "Most rows have"
        problem = f"{subject} {len(self.header)} columns, but {self._row_or_line(record)} has {len(record.cells)}."
        remedy = "Mend it"
        if not self.is_sheet:
            remedy += f"; a value that holds {self.separator!r} needs double quotes around it, and a quote its pair"
        return InvalidInputError(f"{problem} {remedy}.", code="ragged_row")

    def _switch_to_lenient_query(self) -> None:
        """After DuckDB has failed, refuses the row at fault, unless the cause was harmless.

        A line of spaces is harmless, and so are line ends within quotes, which mislead the parallel reader.
        """
        last_line = self._row_count.last_line
        self.query = _read_csv_sql(self.layout, lenient=True)
        self._execute("SELECT count(*) FROM source")
        has_content = rf'[^\s\pZ"{self.layout.separator}]'
        query = "SELECT line FROM reject_errors WHERE regexp_matches(csv_line, ?) ORDER BY line LIMIT 1"
        if rejected := self.database.execute(query, [has_content]).fetchone():
            row = rejected[0] - 1  # DuckDB's "line" counts rows, from 1
            line = next((record.line for record in self.layout.records() if record.row >= row), last_line)
            raise malformed_row(line)


def open_delimited(
    database: DuckDBPyConnection, path: Path, options: ReadOptions, expected: Collection[str]
) -> DelimitedSource:
    """`path` is UTF-8 text. The `expected` column names help to find its header."""
    layout = find_layout(path, options, expected)
    source = DelimitedSource(
        database=database,
        header=layout.names,
        query=_read_csv_sql(layout, lenient=False),
        error_message=f"The file is {MALFORMED}",
        separator=layout.separator,
        layout=layout,
    )
    if layout.n_title_rows:
        message = (
            f"The header was found in row {layout.header_row + 1}, and the text above it was left out. "
            "If that is wrong, pass `skip_rows`."
        )
        source.warnings.append(Notice(code="title_rows", message=message))
    return source


def _read_blocks(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(BLOCK_BYTES):
            yield block


def _has_quotes(path: Path) -> bool:
    return any(b'"' in block for block in _read_blocks(path))


def _count_lines(path: Path) -> int:
    n_line_ends = 0
    block = b""
    for block in _read_blocks(path):
        n_line_ends += block.count(b"\n")
    return n_line_ends if block.endswith(b"\n") else n_line_ends + 1


def _repeats_header_sql(layout: Layout) -> str:
    """SQL for whether a row equals the header."""
    if not layout.may_repeat_header:
        return "false"
    index, name = next((index, name) for index, name in enumerate(layout.names) if name)
    has_first_name = f"contains(c{index}, {literal(name)})"  # a quick test that spares most rows the rest
    # A joined export may bring its byte order mark, behind which quotes are not seen as such.
    trimmed = f"""trim(coalesce({to_text_sql("cell")}, ''), '{BOM}"')"""
    cells = ", ".join(f"c{index}" for index in range(len(layout.names)))
    names = ", ".join(map(literal, layout.names))
    return f"if({has_first_name}, list_transform([{cells}], lambda cell: {trimmed}) = [{names}], false)"


def _read_csv_sql(layout: Layout, *, lenient: bool) -> str:
    """A query for the rows below the header. If `lenient`, bad rows go to the table `reject_errors`.

    Blank rows and repeated headers are left out, and counted in two sequences: `nextval(...) < 0` is always false.
    """
    columns = [f"c{index}" for index in range(len(layout.names))]
    rows = f"""read_csv({literal(layout.path)}, columns = {dict.fromkeys(columns, "VARCHAR")},
        delim = '{layout.separator}', skip = {layout.header_row + 1}, auto_detect = false, header = false,
        quote = '"', escape = '"', comment = '', new_line = '\\n', compression = 'none', hive_partitioning = false,
        store_rejects = {lenient}, parallel = {not lenient},
        max_line_size = {MAX_ROW_BYTES}, buffer_size = {4 * MAX_ROW_BYTES})"""
    all_cells = f"concat({', '.join(columns)})"
    return f"""FROM {rows} WHERE CASE
        WHEN {_repeats_header_sql(layout)} THEN nextval('headers') < 0
        WHEN {to_text_sql("c0")} IS NOT NULL THEN true
        WHEN {to_text_sql(all_cells)} IS NOT NULL THEN true
        ELSE nextval('blank_rows') < 0
    END"""
