"""A file's columns as the cells of a trained model's features, block by block."""

import json
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from app.core.arrays import Floats
from app.core.errors import InvalidInputError, format_list, quoted
from app.features.encoders import CategoryEncoder, Encoder, KeyEncoder, NumberEncoder, key_cells
from app.features.schema import Schema
from app.features.text import TextEncoder
from app.settings import Settings
from app.tables import duck
from app.tables.options import ReadOptions
from app.tables.parsing.columns import parse_columns
from app.tables.parsing.staging import ROW_NUMBER, StagedTable
from app.tables.parsing.values import to_text
from app.tables.profile import TEXT_TYPES, Notice
from app.tables.readers.source import Source

_REMEDY = "Mend it, or leave the cell blank if the value is not known."
MAX_UNSEEN_LISTED = 5
MAX_UNSEEN_ROWS_READ = 1000  # to find those few

# Positions, from the end, in a category's array of codes.
_UNSEEN = -2
_BLANK = -1


class FeatureFile:
    """Constructing one stages the file at `path` and checks every cell.

    `verbatim` holds the positions of columns that are also kept as they stood.
    """

    def __init__(
        self,
        source: Source,
        path: Path,
        schema: Schema,
        options: ReadOptions,
        settings: Settings,
        verbatim: Sequence[int],
    ) -> None:
        features = _features_by_column(source, schema)
        _check_declared_types(source, features, options)
        numbers = [index for index, feature in features.items() if isinstance(feature, NumberEncoder)]
        self.staged = StagedTable.load(
            source, path, options, settings, features, may_be_numbers=numbers, verbatim=verbatim
        )
        first = features.get(0)
        self.staged.drop_total_row(first.levels if isinstance(first, CategoryEncoder) else ())
        self._warn_of_layout(features)

        specs = {index: feature.column_spec for index, feature in features.items()}
        parsed = parse_columns(self.staged, specs, options, _REMEDY)
        self._codes: dict[Encoder, Floats] = {}
        expressions: dict[Encoder, str] = {}
        for index, feature in features.items():
            if isinstance(feature, CategoryEncoder):
                expressions[feature], self._codes[feature] = self._category_lookup(index, feature)
            elif not isinstance(feature, KeyEncoder | TextEncoder):
                expressions[feature] = parsed[index].sql
        self._in_python = {feature: index for index, feature in features.items() if feature not in expressions}
        self._features = schema.features
        self._expressions = [expressions.get(feature, "NULL") for feature in schema.features]

    def blocks(self, size: int) -> Iterator[tuple[str, Floats]]:
        """For each block of `size` rows: SQL for its staged rows, numbered in `row`, and its matrix of cells."""
        for start in range(0, self.staged.rows, size):
            in_block = f"{ROW_NUMBER} BETWEEN {start} AND {start + size - 1}"
            rows_sql = f"(SELECT {ROW_NUMBER} AS row, * FROM {self.staged.table} WHERE {in_block})"
            columns = duck.fetch_floats(self.staged.source.database, self._expressions, rows_sql)
            for position, feature in enumerate(self._features):
                if feature in self._codes:
                    columns[position] = self._codes[feature][columns[position].astype(np.intp)]
                elif feature in self._in_python:
                    texts = [
                        text for (text,) in self.staged.query(f"SELECT c{self._in_python[feature]} FROM {rows_sql}")
                    ]
                    is_key = isinstance(feature, KeyEncoder)
                    columns[position] = key_cells(texts) if is_key else np.array([*map(cache(feature.cell), texts)])
            yield rows_sql, np.stack(columns, axis=1)

    def _warn_of_layout(self, features: dict[int, Encoder]) -> None:
        names = self.staged.source.names
        inexact = {names[i]: feature.name for i, feature in features.items() if names[i] != to_text(feature.name)}
        if inexact:
            message = f"The columns {format_list(inexact)} were taken for the features {format_list(inexact.values())}."
            self.staged.warnings.append(Notice(code="column_names", message=message))
        if self.staged.blank_rows:
            message = f"{self.staged.blank_rows:,} blank rows were left out, and `row` does not count them."
            self.staged.warnings.append(Notice(code="blank_rows", message=message))

    def _category_lookup(self, index: int, feature: CategoryEncoder) -> tuple[str, Floats]:
        """SQL for each row's position in an array of the feature's codes, and that array.

        The known spellings become an ENUM, so that DuckDB looks them up and no text passes through Python.
        """
        database = self.staged.source.database
        column = f"c{index}"
        codes = feature.codes | self._other_spellings(column, feature)
        spellings = json.dumps([*codes] or [""])  # as one text, since DuckDB is slow to take a Python list
        database.execute("CREATE OR REPLACE TABLE spellings AS SELECT unnest(?::JSON::VARCHAR[])", [spellings])
        database.execute(f"CREATE TYPE spellings{index} AS ENUM (FROM spellings)")
        known = f"enum_code(try_cast({column} AS spellings{index}))::BIGINT"
        position = f"coalesce({known}, if({column} IS NULL, {_BLANK}, {_UNSEEN}))"
        self._warn_of_unseen(feature, column, f"{position} = {_UNSEEN}")
        return position, np.array([*codes.values(), feature.unseen, np.nan])

    def _warn_of_unseen(self, feature: CategoryEncoder, column: str, is_unseen: str) -> None:
        unseen_rows = f"FROM {self.staged.table} WHERE {is_unseen}"
        if count := self.staged.query(f"SELECT count(*) {unseen_rows}")[0][0]:
            rows = self.staged.query(f"SELECT {column} {unseen_rows} LIMIT {MAX_UNSEEN_ROWS_READ}")
            levels = list(dict.fromkeys(level for (level,) in rows))
            message = (
                f"{count:,} rows have a value in {quoted(feature.name)} that training never saw, such as "
                f"{format_list(levels[:MAX_UNSEEN_LISTED])}, so the model knows nothing about it."
            )
            self.staged.warnings.append(Notice(code="unseen_category", message=message))

    def _other_spellings(self, column: str, feature: CategoryEncoder) -> dict[str, int]:
        """The codes of known levels, as this file spells them."""
        codes: dict[str, int] = {}
        if feature.matching != "exact":
            query = f"SELECT DISTINCT {column} FROM {self.staged.table} WHERE {column} IS NOT NULL"
            result = self.staged.source.database.execute(query)
            while rows := result.fetchmany(duck.BLOCK_CELLS // 8):
                codes |= {text: int(code) for (text,) in rows if (code := feature.cell(text)) < feature.unseen}
        return codes


def _features_by_column(source: Source, schema: Schema) -> dict[int, Encoder]:
    """Each feature by its column's position in the file. Only an optional feature may be absent."""
    found = source.find(schema.names)
    features = {feature.name: feature for feature in schema.features if feature.name in found or not feature.optional}
    return dict(zip(source.positions(features, "The model needs"), features.values(), strict=True))


def _check_declared_types(source: Source, features: dict[int, Encoder], options: ReadOptions) -> None:
    for index, declared in source.declared_types(options).items():
        feature = features.get(index)
        if feature and feature.type != declared and not {feature.type, declared} <= {*TEXT_TYPES}:
            message = f"`types` cannot change {quoted(feature.name)}: the model has a {feature.type}."
            raise InvalidInputError(message, code="inapplicable_option", field="types")
