"""Staging: a source's cells are copied once into a scratch Parquet file, which is quick to query and takes no memory.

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
from app.tables.parsing.numbers import ERROR, PLAIN_NUMBER, WHOLE
from app.tables.parsing.values import MISSING_WORDS, is_known_sql, to_text_sql
from app.tables.profile import Notice
from app.tables.readers.source import Source, check_shape

PlainForm = Literal["whole", "point"]  # 12 or 12.5

ROW_NUMBER = "file_row_number"  # SQL for a staged row's position, from 0
SAMPLE_ROWS = 200
TOTAL_WORDS = ("total", "totals", "grand total", "sum")

# Points that cannot be thousands marks.
_NOT_BEFORE_THREE_DIGITS = r"\.([0-9]{0,2}|[0-9]{4,})([^0-9]|$)"  # 1.25, 1.2345
_AFTER_ZERO = r"(^|-)0?\."  # 0.125, .125
_AFTER_FOUR_DIGITS = r"[0-9]{4}\."  # 1234.567
_SURE_DECIMAL_POINT = re.compile(f"{_NOT_BEFORE_THREE_DIGITS}|{_AFTER_ZERO}|{_AFTER_FOUR_DIGITS}")


@dataclass
class StagedTable:
    """The staged copy of a source, and the warnings that reading it has given so far.

    The source's column 3 is `c3` in `table`: doubles if it is in `plain_numbers`, otherwise trimmed text with NULL for
    a blank. If it was asked for verbatim, it is also `v3`, exactly as the file has it.
    """

    source: Source
    path: Path
    plain_numbers: dict[int, PlainForm]  # the columns that were converted, by position
    rows: int = 0
    blank_rows: int = 0  # left out, and not counted in `rows`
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
        """Copies `columns` to `path`, and converts those of `may_be_numbers` that hold only plain numbers."""
        if unreadable := source.unreadable.keys() & {*columns, *verbatim}:
            raise source.unreadable[min(unreadable)]
        plain_numbers = _guess_plain_numbers(source, may_be_numbers, options)
        staged = cls(source, path, plain_numbers, warnings=list(source.warnings))
        columns = sorted({0, *columns})  # the first column shows a total row
        while True:
            expressions = [f"{_staged_sql(f'c{index}', plain_numbers.get(index))} AS c{index}" for index in columns]
            expressions += [f"c{index} AS v{index}" for index in set(verbatim)]
            query = f"SELECT {', '.join(expressions)} FROM source"
            [(staged.rows,)] = source.scan(duck.write_parquet(query, staged.path, len(expressions)))
            check_shape(settings, rows=staged.rows)
            skipped = source.skipped_rows(staged.rows)
            if not staged.rows:
                message = "The file has a header but no rows. (With curl, put @ before the file's name.)"
                raise InvalidInputError(message, code="empty_file")
            wrong_guesses = staged._wrong_guesses()
            if not wrong_guesses:
                break
            for index in wrong_guesses:  # they are copied again, as text
                del plain_numbers[index]
            staged._discard_file()

        staged.blank_rows = skipped.blank
        if skipped.headers:
            message = f"Rows that repeat the header, as where exports were joined, were left out: {skipped.headers:,}."
            staged.warnings.append(Notice(code="repeated_header", message=message))
        register_instant_parser(source.database)
        return staged

    @property
    def table(self) -> str:
        """SQL for the staged rows."""
        return duck.read_parquet(self.path)

    def query(self, sql: str) -> list[Any]:
        return self.source.database.execute(sql).fetchall()

    def drop_total_row(self, levels: Collection[str] = ()) -> None:
        """Drops a spreadsheet's closing sum: a last row that is the only one to start with a word such as Total.

        The row stays if that word is one of `levels`, the known categories of the first column.
        """
        if self.source.separator is None or 0 in self.plain_numbers or self.rows == 1:
            return
        totals = self.query(
            f"SELECT {ROW_NUMBER}, c0 FROM {self.table} WHERE rtrim(lower(c0), ':') IN {TOTAL_WORDS} LIMIT 1"
        )
        if not totals:
            return
        [(row, word)] = totals
        if row < self.rows - 1 or word in levels:
            return
        self.rows -= 1
        other_rows = f"FROM {self.table} WHERE {ROW_NUMBER} < {self.rows}"
        self.query(duck.write_parquet(other_rows, self._next_path, len(self.source.header)))
        self._discard_file()
        self.warnings.append(Notice(code="total_row", message="The last row is a total, and was left out."))

    @property
    def _next_path(self) -> Path:
        """Each copy needs a new name, because DuckDB caches a file's metadata by its name."""
        return self.path.with_name(f"{self.path.name}_again")

    def _discard_file(self) -> None:
        self.path.unlink()
        self.path = self._next_path

    def _wrong_guesses(self) -> list[int]:
        """The columns that only began with plain numbers. `_staged_sql` has left an infinity in each."""
        if not self.plain_numbers:
            return []
        checks = ", ".join(f"greatest(max(c{index}), -min(c{index})) > {MAX_NUMBER}" for index in self.plain_numbers)
        [results] = self.query(f"SELECT {checks} FROM {self.table}")
        return [index for index, is_wrong in zip(self.plain_numbers, results, strict=True) if is_wrong]


@dataclass(frozen=True)
class TextColumn:
    """Queries over one staged column of text.

    They see only the known cells: those that are neither blank nor a word for "missing". A condition is SQL over `sql`.
    """

    staged: StagedTable
    index: int
    errors_are_missing: bool = False  # such as #DIV/0!

    @property
    def name(self) -> str:
        return self.staged.source.names[self.index]

    @property
    def sql(self) -> str:
        """SQL for a cell's text."""
        return f"c{self.index}"

    @property
    def known(self) -> str:
        """SQL for a table of the known cells, with their rows' positions."""
        condition = is_known_sql(self.sql)
        if self.errors_are_missing:
            condition += f" AND NOT {duck.matches(self.sql, ERROR)}"
        return f"(SELECT {ROW_NUMBER}, {self.sql} FROM {self.staged.table} WHERE {condition})"

    def count(self, *conditions: str) -> tuple[int, ...]:
        """How many cells meet each condition."""
        counts = ", ".join(f"count(*) FILTER ({condition})" for condition in conditions)
        return tuple(self.staged.query(f"SELECT {counts} FROM {self.known}")[0])

    def head(self, condition: str, limit: int) -> list[str]:
        """The first cells that meet the condition."""
        rows = self.staged.query(f"SELECT {self.sql} FROM {self.known} WHERE {condition} LIMIT {limit}")
        return [text for (text,) in rows]

    def any(self, condition: str) -> bool:
        return bool(self.head(condition, limit=1))

    def distinct(self, expression: str, condition: str) -> list[str]:
        """The sorted, distinct values of an expression over the cells that meet the condition."""
        rows = self.staged.query(f"SELECT DISTINCT {expression} FROM {self.known} WHERE {condition} ORDER BY 1")
        return [text for (text,) in rows]

    def describe_first(self, condition: str) -> str | None:
        """The first cell that meets the condition, for a message: "'A17' on line 4". None if no cell does."""
        rows = self.staged.query(f"FROM {self.known} WHERE {condition} LIMIT 1")
        if not rows:
            return None
        [(row, text)] = rows
        return f"{quoted(text)} {self.staged.source.locate(row)}"


def _guess_plain_numbers(source: Source, columns: Collection[int], options: ReadOptions) -> dict[int, PlainForm]:
    """Those of `columns` whose first rows hold only plain numbers."""

    def plain_form(index: int, sample: Sequence[str | None]) -> PlainForm | None:
        texts = {text for text in sample if text and text.lower() not in MISSING_WORDS}
        if not texts or not all(map(re.compile(PLAIN_NUMBER).fullmatch, texts)):
            return None
        if all(map(re.compile(WHOLE).fullmatch, texts)):
            return "whole"
        has_decimal_point = options.decimal != "," and any(map(_SURE_DECIMAL_POINT.search, texts))
        return "point" if has_decimal_point or index in source.float_columns else None

    if not columns:
        return {}
    rows = source.scan(f"SELECT {', '.join(f'c{index}' for index in columns)} FROM source LIMIT {SAMPLE_ROWS}")
    samples = zip(columns, zip(*rows, strict=True), strict=False)  # there may be no rows
    forms = {index: plain_form(index, sample) for index, sample in samples}
    return {index: form for index, form in forms.items() if form}


def _staged_sql(text: str, form: PlainForm | None) -> str:
    """SQL for a cell as it is staged. Among plain numbers, infinity marks a cell that is not one."""
    if form is None:
        return to_text_sql(text)
    is_plain = duck.matches(text, WHOLE)
    if form == "point":  # the cast does the checking, but it also takes inf, +-1 and 1_000
        is_plain = f"{text} BETWEEN '-' AND ':' AND NOT contains({text}, '_')"
    number = f"if({is_plain}, try_cast({text} AS DOUBLE), NULL)"
    infinity_unless_missing = f"if({is_known_sql(text)}, 'inf'::DOUBLE, NULL)"
    return f"coalesce({number}, {infinity_unless_missing})"
