"""CSV and its kin."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection, InvalidInputException, NotImplementedException

from app.core.errors import InvalidInputError
from app.tables.duck import literal
from app.tables.options import ReadOptions
from app.tables.parsing.values import to_text_sql
from app.tables.profile import Notice
from app.tables.readers.layout import BOM, MALFORMED, Layout, Record, find_layout
from app.tables.readers.source import LeftOut, Source, refusing
from app.tables.readers.text import MAX_ROW_BYTES, blocks_of


@dataclass(kw_only=True)
class Delimited(Source):
    layout: Layout
    is_sheet: bool = False

    def scan(self, statement: str) -> list[Any]:
        with refusing(self.damage):
            try:
                return self._scan(statement)
            except (InvalidInputException, NotImplementedException):
                self._turn_careful()
                return self._scan(statement)

    def place(self, row: int) -> str:
        record = next(islice(self.layout.rows(), row, None), None)
        if record is None:
            return super().place(row)
        return f"{'in' if self.is_sheet else 'on'} {self._line(record)}"

    def left_out(self, scanned: int) -> LeftOut:
        """After a quote that is never closed, DuckDB may stop without a word. So its count is checked."""
        [counts] = self.database.execute("SELECT nextval('blank_rows') - 1, nextval('headers') - 1").fetchall()
        if not _is_accounted_for(self.layout.path, lines=self.layout.header_row + 1 + scanned + sum(counts)):
            rows, last_line = self._counted
            if rows != scanned:
                raise InvalidInputError(f"The row on line {last_line} is {MALFORMED}", code="malformed_file")
        return LeftOut(*counts)

    def _scan(self, statement: str) -> list[Any]:
        self.database.execute("DROP VIEW IF EXISTS source")
        self.database.execute("CREATE OR REPLACE SEQUENCE blank_rows; CREATE OR REPLACE SEQUENCE headers")
        return super()._scan(statement)

    def _line(self, record: Record) -> str:
        return f"row {record.row + 1}" if self.is_sheet else f"line {record.line}"

    @cached_property
    def _counted(self) -> tuple[int, int]:
        """How many rows there are, and the last one's line. This is slow, but it can name a ragged row."""
        width, rows, line = len(self.header), 0, 0
        for record in self.layout.rows():
            if len(record.cells) < width or any(record.cells[width:]):
                advice = f"; a value that holds {self.separator!r} needs double quotes around it, and a quote its pair"
                usual = "The header names" if self.layout.has_header else "Most rows have"
                raise InvalidInputError(
                    f"{usual} {width} columns, but {self._line(record)} has {len(record.cells)}. "
                    f"Mend it{'' if self.is_sheet else advice}.",
                    code="ragged_row",
                )
            rows, line = rows + 1, record.line
        return rows, line

    def _turn_careful(self) -> None:
        """Names the fault, unless it is harmless: a line of spaces, or line ends in quotes that misled a thread."""
        _, last_line = self._counted
        self.query = _query(self.layout, is_careful=True)
        self._scan("SELECT count(*) FROM source")
        rejected = "SELECT line FROM reject_errors WHERE regexp_matches(csv_line, ?) ORDER BY line LIMIT 1"
        for (row,) in self.database.execute(rejected, [rf'[^\s\pZ"{self.layout.separator}]']).fetchall():
            line = next((record.line for record in self.layout.rows() if record.row >= row - 1), last_line)
            raise InvalidInputError(f"The row on line {line} is {MALFORMED}", code="malformed_file")


def open_delimited(
    database: DuckDBPyConnection, path: Path, options: ReadOptions, expected: Collection[str]
) -> Delimited:
    layout = find_layout(path, options, expected)
    source = Delimited(
        database=database,
        header=layout.names,
        query=_query(layout, is_careful=False),
        damage=f"The file is {MALFORMED}",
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


def _is_accounted_for(path: Path, lines: int) -> bool:
    """True if the file has no quote, or has just so many lines."""
    if not any(b'"' in block for block in blocks_of(path)):
        return True
    ends, block = 0, b""
    for block in blocks_of(path):
        ends += block.count(b"\n")
    return ends + (not block.endswith(b"\n")) == lines


def _is_header(layout: Layout) -> str:
    """SQL. A joined export may bring its byte order mark, behind which quotes are not seen as such."""
    if not layout.may_repeat_header:
        return "false"
    index, name = next((index, name) for index, name in enumerate(layout.names) if name)
    cells = ", ".join(f"c{index}" for index in range(len(layout.names)))
    tidy = f"""trim(coalesce({to_text_sql("cell")}, ''), '{BOM}"')"""
    names = ", ".join(map(literal, layout.names))
    return f"if(contains(c{index}, {literal(name)}), list_transform([{cells}], lambda cell: {tidy}) = [{names}], false)"


def _query(layout: Layout, *, is_careful: bool) -> str:
    """Blank rows and repeated headers are counted as they are left out."""
    columns = [f"c{index}" for index in range(len(layout.names))]
    return f"""FROM read_csv({literal(layout.path)}, columns = {dict.fromkeys(columns, "VARCHAR")},
        delim = '{layout.separator}', skip = {layout.header_row + 1}, auto_detect = false, header = false,
        quote = '"', escape = '"', comment = '', new_line = '\\n', compression = 'none', hive_partitioning = false,
        store_rejects = {is_careful}, parallel = {not is_careful},
        max_line_size = {MAX_ROW_BYTES}, buffer_size = {4 * MAX_ROW_BYTES})
    WHERE CASE WHEN {_is_header(layout)} THEN nextval('headers') < 0
        WHEN {to_text_sql("c0")} IS NOT NULL THEN true
        WHEN {to_text_sql(f"concat({', '.join(columns)})")} IS NOT NULL THEN true ELSE nextval('blank_rows') < 0 END"""
