"""Finds a delimited file's separator and header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple

from app.core.errors import InvalidInputError, listed
from app.tables.options import ReadOptions
from app.tables.text import LONGEST_ROW_BYTES
from app.tables.values import folded, spelling

SEPARATORS = "\t;|,"  # ties go to the earlier: commas also turn up inside values
ROWS_INSPECTED, ROWS_INSPECTED_IF_WIDE, WIDE_BYTES = 200, 30, 200_000
MALFORMED = f"not valid CSV: a quote is misplaced or never closed, or a row is over {LONGEST_ROW_BYTES:,} bytes."
NUMERAL = re.compile(r"-?\d+(\.\d+)?")


class Record(NamedTuple):
    row: int  # counted from 0, blank ones too
    line: int  # where it starts, counted from 1
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    path: Path
    separator: str
    header_row: int  # counted from 0
    names: list[str]  # empty where the header's cell is
    titles: int  # how many rows above the header hold text

    def rows(self) -> Iterator[Record]:
        """Those below the header that are not blank."""
        return _records(self.path, self.separator, skip=self.header_row + 1)


def find_layout(path: Path, options: ReadOptions, expected: Collection[str]) -> Layout:
    """The header is the row with most of the `expected` names; failing those, the first that is no title."""

    def head(separator: str) -> dict[int, list[str]]:
        rows = {}
        with suppress(InvalidInputError):  # under a wrong separator, a stray quote can swallow the rest of the file
            for record in islice(_records(path, separator, options.skip_rows or 0), most_rows):
                rows[record.row] = list(map(spelling, record.cells))
        return rows

    def known(cells: list[str]) -> int:
        return len(wanted.intersection(map(folded, cells))) if wanted else 0

    def fitness(separator: str) -> tuple[int, tuple[float, int]]:
        rows = list(heads[separator].values())
        named = max(rows, key=known, default=[])
        return known(named) and 2 * known(named) + (len(named) == _usual_width(rows)), _regularity(rows)

    with path.open("rb") as file:
        is_wide = file.read(WIDE_BYTES).count(b"\n") < ROWS_INSPECTED and bool(file.read(1))
    most_rows = ROWS_INSPECTED_IF_WIDE if is_wide else ROWS_INSPECTED
    wanted = set(map(folded, expected))
    heads = {separator: head(separator) for separator in ("\t" if options.format == "tsv" else SEPARATORS)}
    separator = max(heads, key=fitness)
    rows = heads[separator]
    if not rows:
        raise InvalidInputError("The file is empty. Send a table with a header row as the request's body.")

    header_row = first = next(iter(rows))
    if options.skip_rows is None and not known(rows[header_row := max(rows, key=lambda row: known(rows[row]))]):
        width = _usual_width(list(rows.values()))
        header_row = next((index for index, cells in rows.items() if not _is_title(cells, width)), first)
        _refuse_data_as_header(rows[header_row], is_below_title=header_row != first)
    names = rows[header_row]
    while not names[-1]:
        names.pop()
    return Layout(path, separator, header_row, names, titles=list(rows).index(header_row))


def _records(path: Path, separator: str, skip: int) -> Iterator[Record]:
    csv.field_size_limit(LONGEST_ROW_BYTES)
    with path.open(encoding="utf-8", newline="") as file:
        reader, line = csv.reader(file, delimiter=separator, skipinitialspace=True), 1
        try:
            for row, cells in enumerate(reader):
                if row >= skip and any(map(str.strip, cells)):
                    yield Record(row, line, cells)
                line = reader.line_num + 1
        except csv.Error:
            raise InvalidInputError(f"The row on line {line} is {MALFORMED}") from None


def _usual_width(rows: list[list[str]]) -> int:
    widths = Counter(map(len, rows))
    return max(widths, key=lambda width: (widths[width], width))


def _regularity(rows: list[list[str]]) -> tuple[float, int]:
    """How many rows have the usual number of cells; then how few quotes are left unexplained."""
    if not rows:
        return 0, 0
    width = _usual_width(rows)
    usual = sum(len(cells) == width for cells in rows) if width > 1 else len(rows) / 2 - 0.1
    return usual, -sum('"' in cell for cells in rows for cell in cells)


def _is_title(cells: list[str], width: int) -> bool:
    filled = sum(map(bool, cells))
    is_index_and_one_name = len(cells) == width == 2 and not cells[0]
    is_short_and_few = filled <= 3 and 2 * filled <= width
    is_comment = cells[0].startswith("# ") and len(cells) != width
    return not is_index_and_one_name and width > 1 and (is_short_and_few or is_comment)


def _refuse_data_as_header(names: list[str], *, is_below_title: bool) -> None:
    """Numbers can be names, as years and positions are, but then they ascend."""
    numerals = [float(name) for name in names if NUMERAL.fullmatch(name)]
    ascend = all(left < right for left, right in pairwise(numerals))
    if is_below_title:  # then the "title" may have been the header
        is_data = bool(numerals) and not (ascend and 2 < len(numerals) < len(names))
    else:
        is_data = 2 * len(numerals) > len(names) and not ascend
    if is_data:
        raise InvalidInputError(
            f"The first full row ({listed(names)}) looks like data. Add a header row that names every column, "
            "or pass `skip_rows` to say where the header is (`skip_rows=0`: in the first row)."
        )
