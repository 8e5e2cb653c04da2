"""A file's columns as the cells of a trained model's features, block by block."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from app.core.arrays import Floats
from app.core.errors import InvalidInputError, listed, quoted
from app.features.encoders import CategoryEncoder, Encoder
from app.features.schema import Schema
from app.settings import Settings
from app.tables import duck
from app.tables.options import ReadOptions
from app.tables.parsing.columns import parse_columns
from app.tables.parsing.staging import ROW, StagedTable
from app.tables.parsing.values import to_text
from app.tables.profile import Notice
from app.tables.readers.source import Source

_REMEDY = "Mend it, or leave the cell blank if the value is not known."
MAX_UNSEEN_LISTED = 5


class FeatureFile:
    """Making one checks every cell. The columns in `verbatim` are also kept as they stood."""

    def __init__(
        self,
        source: Source,
        path: Path,
        schema: Schema,
        options: ReadOptions,
        settings: Settings,
        verbatim: Sequence[int],
    ) -> None:
        found = source.find(schema.names)
        present = {
            feature.name: feature for feature in schema.features if not feature.optional or feature.name in found
        }
        features = dict(zip(source.positions(present, "The model needs"), present.values(), strict=True))
        for index, kind in source.declared_types(options).items():
            if (feature := features.get(index)) and feature.type != kind.replace("id", "category"):
                raise InvalidInputError(
                    f"`types` cannot change {quoted(feature.name)}: the model has a {feature.type}."
                )
        numbers = [index for index, feature in features.items() if feature.type == "number"]
        self.cells = StagedTable.load(
            source, path, options, settings, features, may_be_numbers=numbers, verbatim=verbatim
        )
        self.cells.drop_total_row(first.levels if isinstance(first := features.get(0), CategoryEncoder) else ())
        if respelt := {source.names[i]: f.name for i, f in features.items() if source.names[i] != to_text(f.name)}:
            message = f"The columns {listed(respelt)} were taken for the features {listed(respelt.values())}."
            self.cells.warnings.append(Notice(code="column_names", message=message))
        if self.cells.blank_rows:
            message = f"{self.cells.blank_rows:,} blank rows were left out, and `row` does not count them."
            self.cells.warnings.append(Notice(code="blank_rows", message=message))

        wanted = {index: f.column_spec for index, f in features.items()}
        readings = parse_columns(self.cells, wanted, options, _REMEDY)
        self._codes: dict[Encoder, Floats] = {}
        picks = {
            feature: self._spelling_number(index, feature)
            if isinstance(feature, CategoryEncoder)
            else readings[index].sql
            for index, feature in features.items()
        }
        self._features, self._picks = schema.features, [picks.get(feature, "NULL") for feature in schema.features]

    def blocks(self, size: int) -> Iterator[tuple[str, Floats]]:
        """Each block's rows of `StagedTable.table`, as SQL with their `row`, and its matrix of cells."""
        for start in range(0, self.cells.rows, size):
            rows = (
                f"(SELECT {ROW} AS row, * FROM {self.cells.table} WHERE {ROW} BETWEEN {start} AND {start + size - 1})"
            )
            columns = duck.floats(self.cells.source.database, self._picks, rows)
            for position, feature in enumerate(self._features):
                if feature in self._codes:
                    columns[position] = self._codes[feature][columns[position].astype(np.intp)]
            yield rows, np.stack(columns, axis=1)

    def _spelling_number(self, index: int, feature: CategoryEncoder) -> str:
        """SQL for a cell's place in the feature's array of codes: -2 for an unseen level and -1 for a blank."""
        database, text = self.cells.source.database, f"c{index}"
        codes = feature.codes | self._other_spellings(text, feature)
        spellings = json.dumps([*codes] or [""])  # as one text, since DuckDB is slow to take a Python list
        database.execute("CREATE OR REPLACE TABLE spellings AS SELECT unnest(?::JSON::VARCHAR[])", [spellings])
        database.execute(f"CREATE TYPE spellings{index} AS ENUM (FROM spellings)")
        self._codes[feature] = np.array([*codes.values(), feature.unseen, np.nan])
        number = f"coalesce(enum_code(try_cast({text} AS spellings{index}))::BIGINT, if({text} IS NULL, -1, -2))"

        unseen = f"FROM {self.cells.table} WHERE {number} = -2"
        if count := self.cells.query(f"SELECT count(*) {unseen}")[0][0]:
            some = dict.fromkeys(level for (level,) in self.cells.query(f"SELECT {text} {unseen} LIMIT 1000"))
            message = (
                f"{count:,} rows have a value in {quoted(feature.name)} that training never saw, such as "
                f"{listed(list(some)[:MAX_UNSEEN_LISTED])}, so the model knows nothing about it."
            )
            self.cells.warnings.append(Notice(code="unseen_category", message=message))
        return number

    def _other_spellings(self, text: str, feature: CategoryEncoder) -> dict[str, int]:
        """The codes of known levels, as this file spells them."""
        codes: dict[str, int] = {}
        if feature.matching != "exact":
            query = f"SELECT DISTINCT {text} FROM {self.cells.table} WHERE {text} IS NOT NULL"
            result = self.cells.source.database.execute(query)
            while rows := result.fetchmany(duck.BLOCK_CELLS // 8):
                codes |= {cell: int(code) for (cell,) in rows if (code := feature.cell(cell)) < feature.unseen}
        return codes
