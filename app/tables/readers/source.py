"""An uploaded table of any format, as rows of text that DuckDB can scan."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import duckdb
from duckdb import DuckDBPyConnection

from app.core.errors import InvalidInputError, TooLargeError, listed, quoted, suggestion
from app.settings import MEGABYTE, Settings
from app.tables.duck import translate_disk_full
from app.tables.options import ReadOptions
from app.tables.parsing.values import fold_name, to_text
from app.tables.profile import ColumnType, Notice

Damage = str | Callable[[Exception], str]  # what to say if a file cannot be read


class LeftOut(NamedTuple):
    blank_rows: int = 0
    headers: int = 0  # rows that repeat the header


@dataclass(kw_only=True)
class Source:
    database: DuckDBPyConnection
    header: list[str]  # empty where a column has no name
    query: str  # gives the text columns c0, c1 and so on
    damage: Damage
    separator: str | None = None
    numeric: Collection[int] = ()  # columns with numbers that were stored as such, so no decimal mark is in doubt
    unreadable: dict[int, str] = field(default_factory=dict)  # why a column is refused, if it is needed
    warnings: list[Notice] = field(default_factory=list)

    @cached_property
    def names(self) -> list[str]:
        return [name or self._spare_name(index) for index, name in enumerate(self.header)]

    def find(self, names: Collection[str]) -> dict[str, int]:
        """The positions of those that the file has, if need be in another case or with spaces for underscores."""
        positions: defaultdict[str, list[int]] = defaultdict(list)
        alike: defaultdict[str, list[int]] = defaultdict(list)
        wanted = set(map(to_text, names))
        for index, name in enumerate(self.names):
            (positions[name] if name in wanted else alike[fold_name(name)]).append(index)
        found = {}
        for name in names:
            if len(places := positions[to_text(name)] or alike.pop(fold_name(name), [])) > 1:
                repeated = quoted(self.names[places[0]])
                raise InvalidInputError(
                    f"The header repeats the column {repeated}. Give each its own name.", code="duplicate_column"
                )
            if places:
                found[name] = places[0]
        return found

    def positions(self, names: Collection[str], asker: str, field: str | None = None) -> list[int]:
        """`asker` leads the message about a name that is not there."""
        found = self.find(names)
        if missing := [name for name in names if name not in found]:
            others = [name for name in self.names if name not in found] or self.names
            raise InvalidInputError(
                f"{asker} the column {listed(missing)}, which the file lacks. {suggestion(missing[0], others)}",
                code="unknown_column",
                field=field,
            )
        return [found[name] for name in names]

    def declared_types(self, options: ReadOptions) -> dict[int, ColumnType]:
        return dict(
            zip(self.positions(options.type_of, "`types` names", "types"), options.type_of.values(), strict=True)
        )

    def scan(self, statement: str) -> list[Any]:
        """Runs a statement that reads the view `source`."""
        self.database.execute("SET threads = 1")  # to keep the order, several would hold ever more rows in memory
        with refusing(self.damage):
            result = self._scan(statement)
        self.database.execute("RESET threads")
        return result

    def place(self, row: int) -> str:
        """Where a row, counted from 0, stands in the file."""
        return f"in record {row + 1}"

    def left_out(self, scanned: int) -> LeftOut:
        """The rows that the last scan left out, given how many others it found."""
        return LeftOut()

    def _scan(self, statement: str) -> list[Any]:
        self.database.execute(f"CREATE OR REPLACE VIEW source AS {self.query}")
        return self.database.execute(statement).fetchall()

    def _spare_name(self, index: int) -> str:
        name = f"column_{index + 1}"
        while name in self.header:
            name += "_"
        return name


@contextmanager
def refusing(damage: Damage) -> Iterator[None]:
    """What DuckDB cannot read is the file's fault, unless the machine has run out of room."""
    try:
        with translate_disk_full():
            yield
    except duckdb.OutOfMemoryException:
        raise
    except (duckdb.Error, UnicodeError) as error:
        raise InvalidInputError(damage if isinstance(damage, str) else damage(error), code="malformed_file") from None


def without_point_zero(number: str) -> str:
    """SQL. A stored 3.0 is spelt as `to_text` has it, short of the length at which digits become a code."""
    return f"if(ends_with({number}, '.0') AND strlen({number}) < 18, {number}[:-3], {number})"


def check_unpacked_size(size: int, settings: Settings) -> None:
    if size > settings.max_upload_mb * MEGABYTE:
        raise TooLargeError(
            f"Unpacked, the file is over {settings.max_upload_mb} MB (ODDSMITH_MAX_UPLOAD_MB).", code="file_too_large"
        )


def check_shape(settings: Settings, *, rows: int = 0, columns: int = 0) -> None:
    if rows > settings.max_rows:
        raise TooLargeError(f"The file has over {settings.max_rows:,} rows (ODDSMITH_MAX_ROWS).", code="too_many_rows")
    if columns > settings.max_columns:
        raise TooLargeError(
            f"The file has over {settings.max_columns:,} columns (ODDSMITH_MAX_COLUMNS).", code="too_many_columns"
        )
