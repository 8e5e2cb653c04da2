"""Stored data sets. Each is a Parquet file with the columns c0, c1 and so on, in the profile's order.

Numbers, booleans (0 and 1) and instants (seconds since 1970) are doubles; categories and ids are text.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np

from app.core.arrays import Floats
from app.core.errors import UnavailableError
from app.tables import duck
from app.tables.parsing.values import to_value
from app.tables.profile import TEXT_TYPES, Column, Profile, Value


class Series(NamedTuple):
    """One column's values, NaN where missing. Text is held as positions in the sorted `texts`."""

    column: Column
    values: Floats
    texts: tuple[str, ...]

    def value(self, stored: float) -> Value:
        """One of `values` as JSON shows it."""
        return self.texts[int(stored)] if self.texts else to_value(stored, self.column.type)

    def value_counts(self) -> dict[Value, int]:
        """How many rows have each value, sorted by value."""
        known = self.values[~np.isnan(self.values)]
        if self.texts:
            counts = np.bincount(known.astype(np.intp), minlength=len(self.texts)).tolist()
            return {text: count for text, count in zip(self.texts, counts, strict=True) if count}
        distinct, rows = np.unique(known, return_counts=True)
        return dict(zip(map(self.value, distinct.tolist()), rows.tolist(), strict=True))

    def map(self, convert: Callable[[Value], float]) -> Floats:
        """`convert` applied to every row, with one call for each distinct value. Missing values stay NaN."""
        if self.texts:
            codes = np.fmin(self.values, len(self.texts)).astype(np.intp)  # fmin maps NaN to the last
            present = np.flatnonzero(np.bincount(codes)[: len(self.texts)])
            converted = np.full(len(self.texts) + 1, np.nan)
            converted[present] = [convert(self.texts[code]) for code in present.tolist()]
            return converted[codes]
        distinct, inverse = np.unique(self.values, return_inverse=True)
        converted = np.array([np.nan if np.isnan(stored) else convert(self.value(stored)) for stored in distinct])
        return converted[inverse]


@dataclass(frozen=True)
class Table:
    """A stored data set, read by rows or by columns."""

    path: Path
    profile: Profile

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {column.name: position for position, column in enumerate(self.profile.columns)}

    def rows(self, offset: int, limit: int) -> list[dict[str, Value | None]]:
        with _connect(self.path) as database:
            query = f"FROM {duck.read_parquet(self.path)} LIMIT ? OFFSET ?"
            rows = database.execute(query, [limit, offset]).fetchall()
        return list(map(self._named, rows))

    def iter_rows(self) -> Iterator[dict[str, Value | None]]:
        return map(self._named, self.stored_rows())

    def stored_rows(self) -> Iterator[Sequence[float | str | None]]:
        with _connect(self.path) as database:
            database.execute("SET threads = 1")  # to keep the order, several would hold ever more rows in memory
            result = database.execute(f"FROM {duck.read_parquet(self.path)}")
            while rows := result.fetchmany(duck.VECTOR_SIZE):
                yield from rows

    def _named(self, row: Sequence[float | str | None]) -> dict[str, Value | None]:
        pairs = zip(self.profile.columns, row, strict=True)
        return {column.name: None if value is None else to_value(value, column.type) for column, value in pairs}

    def holds(self, pattern: str, field: str, number: float) -> bool:
        """Whether any text matches the RE2 pattern, or `field` has that number. A long number counts in any column."""
        tests = [
            f"regexp_matches(c{i}, $pattern)" if column.type in TEXT_TYPES else f"c{i} = $number"
            for i, column in enumerate(self.profile.columns)
            if column.type in TEXT_TYPES or column.name == field or abs(number) >= 1e6
        ]
        condition = " OR ".join(["false", *tests])
        query = f"SELECT $pattern, $number FROM {duck.read_parquet(self.path)} WHERE {condition} LIMIT 1"
        with _connect(self.path) as database:
            return bool(database.execute(query, {"pattern": pattern, "number": number}).fetchall())

    def series(self, names: Sequence[str]) -> list[Series]:
        positions = [self._positions[name] for name in names]
        texts: dict[int, tuple[str, ...]] = {}
        table = duck.read_parquet(self.path)
        with _connect(self.path) as database:
            for i in set(positions):
                column = self.profile.columns[i]
                if column.type in TEXT_TYPES and column.distinct:  # an enum lets DuckDB number the texts
                    levels = f"SELECT DISTINCT c{i} FROM {table} WHERE c{i} IS NOT NULL ORDER BY 1"
                    database.execute(f"CREATE TYPE levels{i} AS ENUM ({levels})")
                    [(sorted_texts,)] = database.execute(f"SELECT enum_range(NULL::levels{i})").fetchall()
                    texts[i] = tuple(sorted_texts)
            expressions = [f"enum_code(c{i}::levels{i})" if i in texts else f"c{i}" for i in positions]
            arrays = duck.iter_floats(database, expressions, table, self.profile.rows)
            return [
                Series(self.profile.columns[position], values, texts.get(position, ()))
                for position, values in zip(positions, arrays, strict=True)
            ]


def check_table(path: Path) -> None:
    """Raises `UnavailableError` if a stored data set's file cannot be read."""
    with _connect(path) as database:
        database.execute(f"SELECT count(*) FROM {duck.read_parquet(path)}")


@contextmanager
def _connect(path: Path) -> Iterator[duckdb.DuckDBPyConnection]:
    try:
        with duck.connect(path) as database:
            yield database
    except (duckdb.IOException, duckdb.InvalidInputException) as error:
        raise UnavailableError(
            "The data set's file is damaged. Upload it again, or restore a backup.", code="damaged_file"
        ) from error
