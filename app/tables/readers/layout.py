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

from app.core.errors import FieldError, InvalidInputError, format_list
from app.tables.options import ReadOptions
from app.tables.parsing.values import fold_name, to_text
from app.tables.readers.header import cell_kind, looks_like_data
from app.tables.readers.text import BOM, MAX_ROW_BYTES

SEPARATORS = "\t;|,"  # ties go to the earlier: commas also turn up inside values
SAMPLE_ROWS = 200
MAX_SAMPLE_BYTES = 200_000
WIDE_SAMPLE_ROWS = 30  # where `SAMPLE_ROWS` would be over `MAX_SAMPLE_BYTES`
MAX_TITLE_CELLS = 3
MALFORMED = f"not valid CSV: a quote is misplaced or never closed, or a row is over {MAX_ROW_BYTES:,} bytes."

Sample = dict[int, list[str]]  # the cells of a file's first rows that are not blank, by `Record.row`


class Record(NamedTuple):
    """A row of a delimited file. It takes several lines if a quoted cell has line ends."""

    row: int  # counted from 0, blank ones too
    line: int  # where it starts, counted from 1
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """Where the table is in a delimited file: what separates its cells, and which row names its columns."""

    path: Path
    separator: str
    header_row: int  # counted from 0; without a header, the row above the first
    names: list[str]  # empty where the header's cell is blank
    n_title_rows: int  # the rows above the header that hold text
    has_header: bool = True

    @cached_property
    def may_repeat_header(self) -> bool:
        """Whether a row that equals the header is surely not data. With one column or no letters, it could be."""
        return self.has_header and len(self.names) > 1 and any(map(str.isalpha, "".join(self.names)))

    def records(self) -> Iterator[Record]:
        """The rows below the header that are not blank, and do not repeat it."""
        records = _read_records(self.path, self.separator, skip_rows=self.header_row + 1)
        return (record for record in records if not self._repeats_header(record.cells))

    def _repeats_header(self, cells: list[str]) -> bool:
        if not self.may_repeat_header or len(cells) < len(self.names):
            return False
        return all(to_text(cell).strip(BOM + '"') == name for cell, name in zip(cells, self.names, strict=False))


def find_layout(path: Path, options: ReadOptions, expected: Collection[str]) -> Layout:
    """Works from the file's first rows. `expected` are column names that the caller hopes to find."""
    expected_names = set(map(fold_name, expected))
    separators = "\t" if options.format == "tsv" else SEPARATORS
    n_rows = _sample_size(path)
    samples = {separator: _read_sample(path, separator, options.skip_rows or 0, n_rows) for separator in separators}
    separator = _choose_separator(samples, expected_names)
    sample = samples[separator]
    if not sample:
        message = "The file is empty. Send a table with a header row as the request's body."
        raise InvalidInputError(message, code="empty_file")

    first_row = min(sample)
    if not options.header:
        names = [f"column_{index + 1}" for index in range(_usual_width(sample))]
        return Layout(path, separator, first_row - 1, names, n_title_rows=0, has_header=False)
    header_row = _find_header(sample, expected_names) if options.skip_rows is None else first_row
    names = sample[header_row]
    while not names[-1]:
        names.pop()
    return Layout(path, separator, header_row, names, n_title_rows=list(sample).index(header_row))


def malformed_row(line: int) -> InvalidInputError:
    return InvalidInputError(f"The row on line {line} is {MALFORMED}", code="malformed_file")


def _read_records(path: Path, separator: str, skip_rows: int) -> Iterator[Record]:
    """The rows after the first `skip_rows`, apart from blank ones."""
    csv.field_size_limit(MAX_ROW_BYTES)
    with path.open(encoding="utf-8", newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        line = 1
        try:
            for row, cells in enumerate(reader):
                if row >= skip_rows and any(map(str.strip, cells)):
                    yield Record(row, line, cells)
                line = reader.line_num + 1
        except csv.Error:
            raise malformed_row(line) from None


def _sample_size(path: Path) -> int:
    with path.open("rb") as file:
        n_lines = file.read(MAX_SAMPLE_BYTES).count(b"\n")
        has_more = bool(file.read(1))
    return WIDE_SAMPLE_ROWS if n_lines < SAMPLE_ROWS and has_more else SAMPLE_ROWS


def _read_sample(path: Path, separator: str, skip_rows: int, n_rows: int) -> Sample:
    sample = {}
    with suppress(InvalidInputError):  # under a wrong separator, a stray quote can swallow the rest of the file
        for record in islice(_read_records(path, separator, skip_rows), n_rows):
            sample[record.row] = list(map(to_text, record.cells))
    return sample


def _choose_separator(samples: dict[str, Sample], expected_names: set[str]) -> str:
    """The separator that shows the most expected names, and then the one that gives the most regular table."""
    name_scores = {separator: _name_score(sample, expected_names) for separator, sample in samples.items()}
    best = max(samples, key=lambda separator: (name_scores[separator], _regularity(samples[separator])))
    if samples[best] and not name_scores[best] and _usual_width(samples[best]) == 1:
        return _ragged_separator(samples) or best
    return best


def _name_score(sample: Sample, expected_names: set[str]) -> int:
    """Two points for each expected name in the row that has the most, and one if that row has the usual width."""
    header = max(sample.values(), key=lambda cells: _count_expected(cells, expected_names), default=[])
    n_names = _count_expected(header, expected_names)
    if not n_names:
        return 0
    return 2 * n_names + (len(header) == _usual_width(sample))


def _count_expected(cells: list[str], expected_names: set[str]) -> int:
    return len(expected_names.intersection(map(fold_name, cells))) if expected_names else 0


def _usual_width(sample: Sample) -> int:
    """The most common number of cells in a row. Ties go to the larger."""
    widths = Counter(map(len, sample.values()))
    return max(widths, key=lambda width: (widths[width], width))


def _regularity(sample: Sample) -> tuple[float, int, int]:
    """A sort key: most rows of the usual width, then fewest quotes left in cells, then most numbers in row one."""
    if not sample:
        return 0, 0, 0
    rows = list(sample.values())
    width = _usual_width(sample)
    # A single column loses to a separator that splits half of the rows evenly.
    n_regular = sum(len(cells) == width for cells in rows) if width > 1 else len(rows) / 2 - 0.1
    n_quotes = sum('"' in cell for cells in rows for cell in cells)
    n_numbers = sum(cell_kind(cell) == "number" for cell in rows[0])
    return n_regular, -n_quotes, n_numbers


def _ragged_separator(samples: dict[str, Sample]) -> str | None:
    """A separator that splits the first row and another, or most rows, however unevenly.

    Such a file is a broken table, and must not pass for a single column.
    """
    splits = {
        separator: [len(cells) > 1 for cells in sample.values()] for separator, sample in samples.items() if sample
    }
    best = max(splits, key=lambda separator: sum(splits[separator]))
    is_split = splits[best]
    splits_first_and_another = is_split[0] and sum(is_split) > 1
    splits_most = 2 * sum(is_split) > len(is_split)
    return best if splits_first_and_another or splits_most else None


def _find_header(sample: Sample, expected_names: set[str]) -> int:
    """The row with the most expected names. Failing that, the first row that is not a title."""
    header_row = max(sample, key=lambda row: _count_expected(sample[row], expected_names))
    if _count_expected(sample[header_row], expected_names):
        return header_row
    first_row = min(sample)
    width = _usual_width(sample)
    header_row = next((row for row, cells in sample.items() if not _is_title(cells, width)), first_row)
    rows_below = [cells for row, cells in sample.items() if row > header_row]
    if looks_like_data(sample[header_row], rows_below, is_below_title=header_row != first_row):
        message = (
            f"The first full row ({format_list(sample[header_row])}) looks like data, not like the names of columns. "
            "If the file has no header, pass `header=false` to number the columns. Otherwise pass `skip_rows` "
            "to say where the header is (`skip_rows=0`: in the first row)."
        )
        errors = [FieldError("header", message), FieldError("skip_rows", message)]
        raise InvalidInputError(message, code="ambiguous_header", errors=errors)
    return header_row


def _is_title(cells: list[str], width: int) -> bool:
    """Whether a row is a comment, or fills too few of the table's `width` columns to be its header."""
    is_index_and_one_name = len(cells) == width == 2 and not cells[0]
    if width == 1 or is_index_and_one_name:
        return False
    n_filled = sum(map(bool, cells))
    is_sparse = n_filled <= MAX_TITLE_CELLS and 2 * n_filled <= width
    is_comment = cells[0].startswith("# ") and len(cells) != width
    return is_sparse or is_comment
