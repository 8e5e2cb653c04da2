"""Finds a delimited file's separator and header."""

import csv
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from app.core.errors import FieldError, InvalidInputError, listed
from app.tables.options import ReadOptions
from app.tables.parsing.values import fold_name, to_text
from app.tables.readers.header import kind_of, looks_like_data
from app.tables.readers.text import MAX_ROW_BYTES

SEPARATORS = "\t;|,"  # ties go to the earlier: commas also turn up inside values
ROWS_INSPECTED, ROWS_INSPECTED_IF_WIDE, WIDE_BYTES = 200, 30, 200_000
MALFORMED = f"not valid CSV: a quote is misplaced or never closed, or a row is over {MAX_ROW_BYTES:,} bytes."
BOM = "\ufeff"


class Record(NamedTuple):
    row: int  # counted from 0, blank ones too
    line: int  # where it starts, counted from 1
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    header_row: int  # counted from 0; without a header, the row above the first
    names: list[str]  # empty where the header's cell is
    titles: int  # how many rows above the header hold text
    has_header: bool = True

    @cached_property
    def may_repeat_header(self) -> bool:
        """Whether a row that equals the header is surely no data."""
        return self.has_header and len(self.names) > 1 and any(map(str.isalpha, "".join(self.names)))

    def rows(self) -> Iterator[Record]:
        """Those below the header that are not blank, and do not repeat it."""
        records = _records(self.path, self.separator, skip=self.header_row + 1)
        return (record for record in records if not self._is_header(record.cells))

    def _is_header(self, cells: list[str]) -> bool:
        if not self.may_repeat_header or len(cells) < len(self.names):
            return False
        return all(to_text(cell).strip(BOM + '"') == name for cell, name in zip(cells, self.names, strict=False))


def find_layout(path: Path, options: ReadOptions, expected: Collection[str]) -> Layout:
    """The header is the row with most of the `expected` names; failing those, the first that is no title."""

    def head(separator: str) -> dict[int, list[str]]:
        rows = {}
        with suppress(InvalidInputError):  # under a wrong separator, a stray quote can swallow the rest of the file
            for record in islice(_records(path, separator, options.skip_rows or 0), max_rows):
                rows[record.row] = list(map(to_text, record.cells))
        return rows

    def known(cells: list[str]) -> int:
        return len(wanted.intersection(map(fold_name, cells))) if wanted else 0

    def fitness(separator: str) -> tuple[int, tuple[float, int, int]]:
        rows = list(heads[separator].values())
        named = max(rows, key=known, default=[])
        return known(named) and 2 * known(named) + (len(named) == _usual_width(rows)), _regularity(rows)

    with path.open("rb") as file:
        is_wide = file.read(WIDE_BYTES).count(b"\n") < ROWS_INSPECTED and bool(file.read(1))
    max_rows = ROWS_INSPECTED_IF_WIDE if is_wide else ROWS_INSPECTED
    wanted = set(map(fold_name, expected))
    heads = {separator: head(separator) for separator in ("\t" if options.format == "tsv" else SEPARATORS)}
    separator = max(heads, key=fitness)
    if heads[separator] and not fitness(separator)[0] and _usual_width(list(heads[separator].values())) == 1:
        separator = _ragged_separator(heads) or separator
    rows = heads[separator]
    if not rows:
        raise InvalidInputError(
            "The file is empty. Send a table with a header row as the request's body.", code="empty_file"
        )

    header_row = first = next(iter(rows))
    width = _usual_width(list(rows.values()))
    if not options.header:
        names = [f"column_{number + 1}" for number in range(width)]
        return Layout(path, separator, first - 1, names, titles=0, has_header=False)
    if options.skip_rows is None and not known(rows[header_row := max(rows, key=lambda row: known(rows[row]))]):
        header_row = next((index for index, cells in rows.items() if not _is_title(cells, width)), first)
        below = [cells for index, cells in rows.items() if index > header_row]
        if looks_like_data(rows[header_row], below, is_below_title=header_row != first):
            message = (
                f"The first full row ({listed(rows[header_row])}) looks like data, not like the names of columns. "
                "If the file has no header, pass `header=false` to number the columns. Otherwise pass `skip_rows` "
                "to say where the header is (`skip_rows=0`: in the first row)."
            )
            errors = [FieldError("header", message), FieldError("skip_rows", message)]
            raise InvalidInputError(message, code="ambiguous_header", errors=errors)
    names = rows[header_row]
    while not names[-1]:
        names.pop()
    return Layout(path, separator, header_row, names, titles=list(rows).index(header_row))


def _records(path: Path, separator: str, skip: int) -> Iterator[Record]:
    csv.field_size_limit(MAX_ROW_BYTES)
    with path.open(encoding="utf-8", newline="") as file:
        reader, line = csv.reader(file, delimiter=separator, skipinitialspace=True), 1
        try:
            for row, cells in enumerate(reader):
                if row >= skip and any(map(str.strip, cells)):
                    yield Record(row, line, cells)
                line = reader.line_num + 1
        except csv.Error:
            raise InvalidInputError(f"The row on line {line} is {MALFORMED}", code="malformed_file") from None


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width))


def _regularity(rows: list[list[str]]) -> tuple[float, int, int]:
    """How many rows have the usual width; then how few quotes are unexplained; then the first row's numbers."""
    if not rows:
        return 0, 0, 0
    width = _usual_width(rows)
    usual = sum(len(cells) == width for cells in rows) if width > 1 else len(rows) / 2 - 0.1
    quotes = sum('"' in cell for cells in rows for cell in cells)
    return usual, -quotes, sum(kind_of(cell) == "number" for cell in rows[0])


def _ragged_separator(heads: dict[str, dict[int, list[str]]]) -> str | None:
    """One that splits the first row or most rows, however unevenly: that is a broken table, and not one column."""
    splits = {separator: [len(cells) > 1 for cells in rows.values()] for separator, rows in heads.items() if rows}
    separator = max(splits, key=lambda separator: sum(splits[separator]))
    is_split = splits[separator]
    return separator if (is_split[0] and sum(is_split) > 1) or 2 * sum(is_split) > len(is_split) else None


def _is_title(cells: list[str], width: int) -> bool:
    filled = sum(map(bool, cells))
    is_index_and_one_name = len(cells) == width == 2 and not cells[0]
    is_short_and_few = filled <= 3 and 2 * filled <= width
    is_comment = cells[0].startswith("# ") and len(cells) != width
    return not is_index_and_one_name and width > 1 and (is_short_and_few or is_comment)
