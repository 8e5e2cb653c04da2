"""What every reader returns: an uploaded table of any format, as rows of text that DuckDB can scan."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import duckdb
from duckdb import DuckDBPyConnection

from app.core.errors import InvalidInputError, TooLargeError, did_you_mean, format_list, quoted
from app.settings import MEGABYTE, Settings
from app.tables.duck import translate_disk_full
from app.tables.options import ReadOptions
from app.tables.parsing.values import fold_name, to_text
from app.tables.profile import ColumnType, Notice

ErrorMessage = str | Callable[[Exception], str]  # the message, or a function that writes it from DuckDB's error


class SkippedRows(NamedTuple):
    blank: int = 0
    headers: int = 0  # rows that repeat the header


@dataclass(kw_only=True)
class Source:
    """An opened file: its column names, and a query that gives its cells as text.

    Nothing has a type yet, so one set of rules parses every format. Columns are known by their position, from 0.
    A format's subclass adds what only it knows, such as the line on which a row stands.
    """

    database: DuckDBPyConnection
    header: list[str]  # empty where a column has no name
    query: str  # gives the text columns c0, c1 and so on
    error_message: ErrorMessage  # for when DuckDB cannot read the file
    separator: str | None = None  # None for JSON and Parquet
    float_columns: Collection[int] = ()  # their fractions were stored as numbers, so the decimal mark is a point
    unreadable: dict[int, InvalidInputError] = field(default_factory=dict)  # raised only if the column is needed
    warnings: list[Notice] = field(default_factory=list)

    @cached_property
    def names(self) -> list[str]:
        """The header, with a name such as `column_3` for each unnamed column."""
        return [name or self._default_name(index) for index, name in enumerate(self.header)]

    def find(self, names: Collection[str]) -> dict[str, int]:
        """The position of each of `names` that the file has.

        Failing an exact match, a column matches in another case or with spaces for underscores.
        """
        exact: defaultdict[str, list[int]] = defaultdict(list)
        folded: defaultdict[str, list[int]] = defaultdict(list)
        requested = set(map(to_text, names))
        for index, name in enumerate(self.names):
            if name in requested:
                exact[name].append(index)
            else:
                folded[fold_name(name)].append(index)
        positions = {}
        for name in names:
            indices = exact[to_text(name)] or folded.pop(fold_name(name), [])
            if len(indices) > 1:
                message = f"The header repeats the column {quoted(self.names[indices[0]])}. Give each its own name."
                raise InvalidInputError(message, code="duplicate_column")
            if indices:
                positions[name] = indices[0]
        return positions

    def positions(self, names: Collection[str], needed_by: str, field: str | None = None) -> list[int]:
        """Like `find`, but refuses a file that lacks any of `names`.

        `needed_by` starts the message, as in "The model needs". `field` is the option that gave the names, if one did.
        """
        found = self.find(names)
        if missing := [name for name in names if name not in found]:
            others = [name for name in self.names if name not in found] or self.names
            raise InvalidInputError(
                f"{needed_by} the column {format_list(missing)}, which the file lacks. "
                f"{did_you_mean(missing[0], others)}",
                code="unknown_column",
                field=field,
            )
        return [found[name] for name in names]

    def declared_types(self, options: ReadOptions) -> dict[int, ColumnType]:
        """The option `types`, by position."""
        positions = self.positions(options.type_of, "`types` names", field="types")
        return dict(zip(positions, options.type_of.values(), strict=True))

    def scan(self, statement: str) -> list[Any]:
        """Runs a statement that reads the file as the view `source`, and returns its result."""
        self.database.execute("SET threads = 1")  # to keep the order, several would hold ever more rows in memory
        with refusing(self.error_message):
            result = self._execute(statement)
        self.database.execute("RESET threads")
        return result

    def locate(self, row: int) -> str:
        """Where a row, counted from 0, stands in the file, for a message: "in record 4", "on line 5"."""
        return f"in record {row + 1}"

    def skipped_rows(self, n_scanned: int) -> SkippedRows:
        """How many rows the last scan left out, given how many it returned."""
        return SkippedRows()

    def _execute(self, statement: str) -> list[Any]:
        self.database.execute(f"CREATE OR REPLACE VIEW source AS {self.query}")
        return self.database.execute(statement).fetchall()

    def _default_name(self, index: int) -> str:
        name = f"column_{index + 1}"
        while name in self.header:
            name += "_"
        return name


@contextmanager
def refusing(message: ErrorMessage) -> Iterator[None]:
    """Turns DuckDB's errors into a refusal of the file, unless the machine has run out of disk or memory."""
    try:
        with translate_disk_full():
            yield
    except duckdb.OutOfMemoryException:
        raise
    except (duckdb.Error, UnicodeError) as error:
        text = message if isinstance(message, str) else message(error)
        raise InvalidInputError(text, code="malformed_file") from None


def drop_point_zero_sql(number: str) -> str:
    """SQL that writes 3.0 as 3, like `to_text`. From 16 digits it keeps the point, or it would pass for a code."""
    return f"if(ends_with({number}, '.0') AND strlen({number}) < 18, {number}[:-3], {number})"


def check_unpacked_size(size: int, settings: Settings) -> None:
    if size > settings.max_upload_mb * MEGABYTE:
        message = f"Unpacked, the file is over {settings.max_upload_mb} MB (ODDSMITH_MAX_UPLOAD_MB)."
        raise TooLargeError(message, code="file_too_large")


def check_shape(settings: Settings, *, rows: int = 0, columns: int = 0) -> None:
    if rows > settings.max_rows:
        message = f"The file has over {settings.max_rows:,} rows (ODDSMITH_MAX_ROWS)."
        raise TooLargeError(message, code="too_many_rows")
    if columns > settings.max_columns:
        message = f"The file has over {settings.max_columns:,} columns (ODDSMITH_MAX_COLUMNS)."
        raise TooLargeError(message, code="too_many_columns")
