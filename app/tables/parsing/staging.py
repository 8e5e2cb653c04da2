"""A source's cells, copied once into a scratch Parquet file that is quick to query and takes no memory.

Most columns hold plainly written numbers, and are converted on the way. The others stay text.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from app.core.arrays import MAX_NUMBER
from app.core.errors import InvalidInputError, quoted
from app.settings import Settings
from app.tables import duck
from app.tables.options import ReadOptions
from app.tables.parsing.datetimes import register_instant_parser
from app.tables.parsing.numbers import ERROR, PLAIN, WHOLE
from app.tables.parsing.values import MISSING, is_known_sql, to_text_sql
from app.tables.profile import Notice
from app.tables.readers.source import Source, check_shape

Plain = Literal["whole", "point"]

ROW = "file_row_number"  # from 0
ROWS_GLANCED_AT = 200
TOTALS = ("total", "totals", "grand total", "sum")
_SURE_DECIMAL_POINT = re.compile(r"\.([0-9]{0,2}|[0-9]{4,})([^0-9]|$)|(^|-)0?\.|[0-9]{4}\.")  # not a thousands mark


@dataclass
class StagedTable:
    """`table` has c0, c1… for the columns that were asked for, and v0, v1… for those wanted as they stood."""

    source: Source
    path: Path
    plain: dict[int, Plain]  # the columns that are numbers already
    rows: int = 0
    blank_rows: int = 0
    warnings: list[Notice] = field(default_factory=list)

    @classmethod
    def load(
        cls,
        source: Source,
        path: Path,
        options: ReadOptions,
        settings: Settings,
        columns: Collection[int],
        *,
        may_be_numbers: Collection[int] = (),
        verbatim: Collection[int] = (),
    ) -> Self:
        if unreadable := source.unreadable.keys() & {*columns, *verbatim}:
            raise InvalidInputError(source.unreadable[min(unreadable)], code="unsaved_formula")
        cells = cls(source, path, _plain_at_a_glance(source, may_be_numbers, options), warnings=list(source.warnings))
        columns, as_they_stand = sorted({0, *columns}), [f"c{index} AS v{index}" for index in set(verbatim)]
        while True:
            picks = [f"{_staged(f'c{i}', cells.plain.get(i))} AS c{i}" for i in columns] + as_they_stand
            query = f"SELECT {', '.join(picks)} FROM source"
            [(cells.rows,)] = source.scan(duck.write_parquet(query, cells.path, len(picks)))
            check_shape(settings, rows=cells.rows)
            cells.blank_rows, headers = source.left_out(cells.rows)
            if not cells.rows:
                raise InvalidInputError(
                    "The file has a header but no rows. (With curl, put @ before the file's name.)", code="empty_file"
                )
            if not cells._forget_misjudged():
                break
            cells._discard()
        if headers:
            message = f"Rows that repeat the header, as where exports were joined, were left out: {headers:,}."
            cells.warnings.append(Notice(code="repeated_header", message=message))
        register_instant_parser(source.database)
        return cells

    @property
    def table(self) -> str:
        return duck.read_parquet(self.path)

    def query(self, sql: str) -> list[Any]:
        return self.source.database.execute(sql).fetchall()

    def drop_total_row(self, levels: Collection[str] = ()) -> None:
        """A spreadsheet's closing sum: the last row, and the only one that starts with such a word, if no level."""
        if self.source.separator is None or 0 in self.plain or self.rows == 1:
            return
        found = self.query(f"SELECT {ROW}, c0 FROM {self.table} WHERE rtrim(lower(c0), ':') IN {TOTALS} LIMIT 1")
        if not found or found[0][0] < self.rows - 1 or found[0][1] in levels:
            return
        self.rows, shorter = self.rows - 1, self._next_path
        self.query(duck.write_parquet(f"FROM {self.table} WHERE {ROW} < {self.rows}", shorter, len(self.source.header)))
        self._discard()
        self.warnings.append(Notice(code="total_row", message="The last row is a total, and was left out."))

    @property
    def _next_path(self) -> Path:
        """DuckDB remembers a file's layout by its name."""
        return self.path.with_name(f"{self.path.name}_again")

    def _discard(self) -> None:
        self.path.unlink()
        self.path = self._next_path

    def _forget_misjudged(self) -> bool:
        """Columns that only began with plain numbers must be copied again, as text."""
        if not self.plain:
            return False
        tests = ", ".join(f"greatest(max(c{index}), -min(c{index})) > {MAX_NUMBER}" for index in self.plain)
        [verdicts] = self.query(f"SELECT {tests} FROM {self.table}")
        self.plain = {index: kind for (index, kind), bad in zip(self.plain.items(), verdicts, strict=True) if not bad}
        return any(verdicts)


@dataclass(frozen=True)
class TextColumn:
    """Conditions are SQL over `text`, and are tried on the cells that are not blank or a word for "missing"."""

    cells: StagedTable
    index: int
    is_numeric: bool = False  # then errors such as #DIV/0! are missing too

    @property
    def name(self) -> str:
        return self.cells.source.names[self.index]

    @property
    def text(self) -> str:
        return f"c{self.index}"

    @property
    def known(self) -> str:
        no_error = f" AND NOT {duck.matches(self.text, ERROR)}" if self.is_numeric else ""
        return f"(SELECT {ROW}, {self.text} FROM {self.cells.table} WHERE {is_known_sql(self.text)}{no_error})"

    def count(self, *conditions: str) -> tuple[int, ...]:
        counts = ", ".join(f"count(*) FILTER ({condition})" for condition in conditions)
        return tuple(self.cells.query(f"SELECT {counts} FROM {self.known}")[0])

    def some(self, condition: str, most: int) -> list[str]:
        rows = self.cells.query(f"SELECT {self.text} FROM {self.known} WHERE {condition} LIMIT {most}")
        return [text for (text,) in rows]

    def distinct(self, expression: str, condition: str) -> list[str]:
        rows = self.cells.query(f"SELECT DISTINCT {expression} FROM {self.known} WHERE {condition} ORDER BY 1")
        return [text for (text,) in rows]

    def first(self, condition: str) -> str | None:
        """The first such cell, as an error message names it."""
        for row, text in self.cells.query(f"FROM {self.known} WHERE {condition} LIMIT 1"):
            return f"{quoted(text)} {self.cells.source.place(row)}"
        return None


def _plain_at_a_glance(source: Source, columns: Collection[int], options: ReadOptions) -> dict[int, Plain]:
    def kind(index: int, head: Sequence[str | None]) -> Plain | None:
        texts = {text for text in head if text and text.lower() not in MISSING}
        if not (texts and all(map(re.compile(PLAIN).fullmatch, texts))):
            return None
        if all(map(re.compile(WHOLE).fullmatch, texts)):
            return "whole"
        is_sure = options.decimal != "," and any(map(_SURE_DECIMAL_POINT.search, texts))
        return "point" if is_sure or index in source.numeric else None

    if not columns:
        return {}
    rows = source.scan(f"SELECT {', '.join(f'c{index}' for index in columns)} FROM source LIMIT {ROWS_GLANCED_AT}")
    heads = zip(columns, zip(*rows, strict=True), strict=False)  # there may be no rows
    return {index: found for index, head in heads if (found := kind(index, head))}


def _staged(text: str, plain: Plain | None) -> str:
    """SQL. Infinity marks a cell that is not as plain as the first ones were."""
    if plain is None:
        return to_text_sql(text)
    is_plain = duck.matches(text, WHOLE)
    if plain == "point":  # DuckDB's cast also takes inf, +-1 and 1_000
        is_plain = f"{text} BETWEEN '-' AND ':' AND NOT contains({text}, '_')"
    return f"""coalesce(if({is_plain}, try_cast({text} AS DOUBLE), NULL),
        if({is_known_sql(text)}, 'inf'::DOUBLE, NULL))"""
