"""From the JSON body of a scoring request to cells."""

import json
import math
import re
import struct
from collections.abc import Sequence
from functools import reduce
from operator import iadd
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec.structs import astuple

from app.core.arrays import MAX_NUMBER, Floats
from app.core.errors import InvalidInputError, TooLargeError, listed, quoted
from app.features.encoders import CategoryEncoder, Encoder
from app.features.schema import Schema
from app.tables.parsing.values import to_text

Number = Annotated[float, msgspec.Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)] | None
Scalar = str | int | float | bool | None
NamedRow = dict[str, Any]  # as the caller sent it, extra fields included
Cells = list[float | None]  # row after row
Warnings = list[dict[str, str]]

FINITE_NUMBER = f"a finite number below {MAX_NUMBER:g}"
_BODY_SHAPE = 'Send {"rows": [...]}, where each row is an object, or an array in the model\'s feature order.'
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")  # `json` reads one, but no answer could hold it
_NOT_IN_STRUCT_NAMES = re.compile(r'["\\\x00-\x1f]')


class ParsedRows(msgspec.Struct, gc=False):
    cells: Cells
    warnings: Warnings
    to_explain: list[tuple[Any, ...]] | None  # the rows as they were sent, if reasons were asked for


class RowReader:
    def __init__(self, schema: Schema, max_rows: int) -> None:
        self._schema, self._max_rows = schema, max_rows
        self._names = schema.names
        self._blank_row = dict.fromkeys(self._names)
        self._others = [(i, feature) for i, feature in enumerate(schema.features) if feature.type != "number"]
        types: list[Any] = [Number if feature.type == "number" else Scalar for feature in schema.features]
        row: Any = tuple.__class_getitem__(tuple(types))
        if not any(map(_NOT_IN_STRUCT_NAMES.search, self._names)):
            rename = {f"f{index}": name for index, name in enumerate(self._names)}
            defaults = [None if feature.optional else msgspec.NODEFAULT for feature in schema.features]
            fields = zip(rename, types, defaults, strict=True)
            row |= msgspec.defstruct("Row", fields, rename=rename, gc=False)
        rows = list.__class_getitem__(row)
        self._decoder: msgspec.json.Decoder[Any] = msgspec.json.Decoder(
            msgspec.defstruct("Body", [("rows", rows), ("explain", bool, False)], forbid_unknown_fields=True)
        )

    def read(self, body: bytes) -> ParsedRows:
        try:
            decoded = self._decoder.decode(body)
            rows, explain = [row if type(row) is tuple else astuple(row) for row in decoded.rows], decoded.explain
        except (msgspec.DecodeError, UnicodeError):
            rows, explain = self._read_row_by_row(body)
        if not 0 < len(rows) <= self._max_rows:
            self.check_count(len(rows))

        values: Cells = reduce(iadd, rows, [])
        width = len(self._names)
        warnings: Warnings = []
        for position, feature in self._others:
            values[position::width] = read_values(feature, values[position::width], warnings)
        return ParsedRows(values, warnings, rows if explain else None)

    def matrix(self, cells: Cells) -> Floats:
        try:
            flat = np.frombuffer(struct.pack(f"{len(cells)}d", *cells))
        except struct.error:  # a null; this is slower, but makes it NaN
            flat = np.array(cells, np.float64)
        return flat.reshape(-1, len(self._names))

    def stored(self, rows: Sequence[str]) -> Floats:
        """The cells of rows that were kept as JSON text."""
        return self.matrix(self.read(f'{{"rows": [{",".join(rows)}]}}'.encode()).cells if rows else [])

    def named(self, row: dict[str, Any] | list[Any]) -> dict[str, Any]:
        return row if isinstance(row, dict) else dict(zip(self._names, self._in_order(0, row), strict=True))

    def features_first(self, row: dict[str, Any]) -> dict[str, Any]:
        return self._blank_row | row

    def check_count(self, count: int, remedy_for_none: str = _BODY_SHAPE) -> None:
        if not count:
            raise InvalidInputError(f"There are no rows. {remedy_for_none}")
        if count > self._max_rows:
            raise TooLargeError(f"{count:,} rows are over the limit of {self._max_rows:,} (ODDSMITH_MAX_BATCH_ROWS).")

    def _read_row_by_row(self, body: bytes) -> tuple[list[tuple[Any, ...]], bool]:
        """The slow way, which can say what is wrong. It also reads names that a Struct cannot have."""
        try:
            document = json.loads(body)  # unlike msgspec it reads NaN, so that we can point to it
        except ValueError as error:
            raise InvalidInputError(f"The body is not valid JSON: {error}. {_BODY_SHAPE}") from None
        if not isinstance(document, dict) or not isinstance(document.get("rows"), list):
            raise InvalidInputError(f"The body has no list of `rows`. {_BODY_SHAPE}")
        if unknown := document.keys() - {"rows", "explain"}:
            raise InvalidInputError(f"The body has the unknown field {listed(sorted(unknown))}. {_BODY_SHAPE}")
        if not isinstance(explain := document.get("explain", False), bool):
            raise InvalidInputError("`explain` must be true or false.")
        self.check_count(len(document["rows"]))
        return [self._checked(index, self._in_order(index, row)) for index, row in enumerate(document["rows"])], explain

    def _in_order(self, index: int, row: object) -> Sequence[Any]:
        if isinstance(row, dict):
            if missing := [f.name for f in self._schema.features if f.name not in row and not f.optional]:
                raise InvalidInputError(
                    f"Row {index} lacks the field {listed(missing)}. Send null for a value that is not known."
                )
            return [row.get(name) for name in self._names]
        if not isinstance(row, list):
            raise InvalidInputError(f"Row {index} is {_as_json(row)}. {_BODY_SHAPE}")
        if len(row) != len(self._names):
            lacking = f" It lacks {listed(self._names[len(row) :])}." if len(row) < len(self._names) else ""
            raise InvalidInputError(
                f"Row {index} has {len(row)} values, but the model has {len(self._names)} features "
                f"({listed(self._names)}).{lacking}"
            )
        return row

    def _checked(self, index: int, values: Sequence[Any]) -> tuple[Any, ...]:
        for feature, value in zip(self._schema.features, values, strict=True):
            try:
                msgspec.convert(value, Number if feature.type == "number" else Scalar)
            except (msgspec.ValidationError, UnicodeError):
                expected = FINITE_NUMBER if feature.type == "number" else "one value"
                raise bad_value(index, feature, value, expected) from None
            if isinstance(value, str) and _LONE_SURROGATE.search(value):
                raise bad_value(index, feature, value, "valid Unicode text")
        return tuple(values)


def read_values(feature: Encoder, values: list[Any], warnings: Warnings, rows: Sequence[int] = ()) -> list[float]:
    """The cells of a feature that is no number. `rows` says where each value stood, if not at its index."""
    cells: list[float] = []
    try:
        cells.extend(map(feature.cell, values))  # on an error, what was read so far gives the row
    except ValueError as expected:
        index = len(cells)
        raise bad_value(rows[index] if rows else index, feature, values[index], str(expected)) from None
    if isinstance(feature, CategoryEncoder) and feature.unseen in cells:
        unseen = dict.fromkeys(value for value, cell in zip(values, cells, strict=True) if cell == feature.unseen)
        message = f"Training never saw {listed(unseen)} in {quoted(feature.name)}, so the model knows nothing about it."
        warnings.append({"code": "unseen_category", "message": message})
    return cells


def typed_value(feature: Encoder, value: Any) -> float | str | None:
    """A JSON value as the feature reads it: a level's text, or else its cell. Raises `ValueError` if it cannot."""
    if feature.type == "number":
        number: float | None = msgspec.convert(value, Number)
        return number
    if math.isnan(cell := feature.cell(msgspec.convert(value, Scalar))):
        return None
    if isinstance(feature, CategoryEncoder):
        return to_text(value) if cell == feature.unseen else feature.levels[int(cell)]
    return cell


def bad_value(index: int, feature: Encoder, value: object, expected: str) -> InvalidInputError:
    return InvalidInputError(
        f"Row {index}, field {quoted(feature.name)}: got {_as_json(value)}, expected {expected} or null."
    )


def _as_json(value: object) -> str:
    if isinstance(value, list | dict):
        return "an array" if isinstance(value, list) else "an object"
    return json.dumps(value)[:80]
