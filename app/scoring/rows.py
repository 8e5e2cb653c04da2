"""From the JSON rows of a scoring request to cells.

msgspec decodes a well-formed body straight into typed rows. Any other body is read again, one value at a time, to
name each field that is at fault.
"""

import json
import math
import re
import struct
from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import chain
from operator import iadd
from typing import Annotated, Any

import msgspec
import numpy as np
from msgspec import Meta
from msgspec.structs import astuple

from app.core.arrays import MAX_NUMBER, Floats
from app.core.errors import FieldError, InvalidInputError, TooLargeError, format_list, quoted
from app.features.encoders import CategoryEncoder, Encoder, KeyEncoder, NumberEncoder
from app.features.schema import Schema
from app.scoring.ranges import NumberRange, RangeCheck
from app.scoring.request_errors import body_errors, load_object, raise_all
from app.scoring.wire import WireStruct, encode_json
from app.tables.parsing.values import to_text
from app.tables.profile import Notice

Number = Annotated[float, Meta(ge=-MAX_NUMBER, le=MAX_NUMBER)] | None
Scalar = str | int | float | bool | None
NamedRow = dict[str, Any]  # as the caller sent it, extra fields included
Row = NamedRow | list[Any]  # a list is in the model's feature order
Cells = list[float | None]  # row after row

FINITE_NUMBER = f"a finite number below {MAX_NUMBER:g}"
_ROWS_PATH = "rows.{index}"
_REMEDY = 'Send {"rows": [...]}, where each row is an object, or an array in the model\'s feature order.'
_LONE_SURROGATE = re.compile(r"[\ud800-\udfff]")  # `json` reads one, but no answer could hold it
_ILLEGAL_IN_STRUCT_NAMES = re.compile(r'["\\\x00-\x1f]')


class PredictRequest(WireStruct, forbid_unknown_fields=True):
    """Rows to score."""

    rows: Annotated[
        list[Row],
        Meta(
            min_length=1,
            description="Objects, or arrays in the model's feature order. Null is a missing value; "
            "extra fields are ignored.",
        ),
    ]
    explain: Annotated[bool, Meta(description="Adds `reasons`, `base` and `raw_score` to each prediction.")] = False


class ParsedRows(msgspec.Struct, gc=False):
    cells: Cells
    warnings: list[Notice]
    to_explain: list[tuple[Any, ...]] | None  # the values as they were sent, if reasons were asked for


class RowReader:
    """Reads rows for one model.

    A `path` says where the rows stand in the request, for errors: with `rows.{index}`, they name `rows.3.amount`.
    """

    def __init__(self, schema: Schema, max_rows: int, ranges: Sequence[NumberRange] = ()) -> None:
        self._features = schema.features
        self._names = schema.names
        self._max_rows = max_rows
        self._null_row = dict.fromkeys(self._names)
        # A decoded number is its own cell.
        self._to_encode = [(i, f) for i, f in enumerate(schema.features) if not isinstance(f, NumberEncoder)]
        self._schema = schema
        self._range_check = RangeCheck(schema, ranges)
        # It refuses numbers that are out of range, so a request that it takes needs no further check.
        self._decoder = _request_decoder(schema, self._range_check)

    @cached_property
    def _decoder_of_any_numbers(self) -> msgspec.json.Decoder[Any]:
        return _request_decoder(self._schema, RangeCheck(self._schema, ()))

    def read(self, body: bytes, path: str = _ROWS_PATH) -> ParsedRows:
        """`body` is a `PredictRequest` as JSON."""
        is_in_range = True
        try:
            try:
                request = self._decoder.decode(body)
            except msgspec.DecodeError:
                is_in_range = False
                request = self._decoder_of_any_numbers.decode(body)
            rows = [row if type(row) is tuple else astuple(row) for row in request.rows]
            explain = request.explain
        except (msgspec.DecodeError, UnicodeError):
            is_in_range = False
            rows, explain = self._read_value_by_value(body, path)
        if not 0 < len(rows) <= self._max_rows:
            self.check_count(len(rows), field="rows")

        cells: Cells = reduce(iadd, rows, [])
        width = len(self._names)
        warnings: list[Notice] = []
        try:
            for position, feature in self._to_encode:
                cells[position::width] = read_column(feature, cells[position::width], warnings)
        except InvalidInputError:
            raise_all(self.row_errors(rows, path))
            raise
        if not is_in_range:
            warnings += self._range_check.warnings(self._range_check.count(self.matrix(cells)))
        return ParsedRows(cells, warnings, rows if explain else None)

    def read_rows(self, rows: Sequence[Row], path: str) -> ParsedRows:
        """For rows that came in another kind of request."""
        return self.read(encode_json({"rows": rows}), path)

    def read_stored(self, rows: Sequence[str]) -> Floats:
        """The matrix of cells for rows that were stored as JSON text."""
        return self.matrix(self.read(f'{{"rows": [{",".join(rows)}]}}'.encode()).cells if rows else [])

    def matrix(self, cells: Cells) -> Floats:
        """Shaped (rows, features)."""
        try:
            flat = np.frombuffer(struct.pack(f"{len(cells)}d", *cells))
        except struct.error:  # there is a None; this is slower, but makes it NaN
            flat = np.array(cells, np.float64)
        return flat.reshape(-1, len(self._names))

    def with_names(self, row: Row) -> NamedRow:
        """An array must have a value for each feature."""
        return row if isinstance(row, dict) else dict(zip(self._names, row, strict=True))

    def features_first(self, row: NamedRow) -> NamedRow:
        """The row with every feature, in the model's order, and then its extra fields."""
        return self._null_row | row

    def check_count(self, count: int, remedy_if_empty: str = _REMEDY, field: str | None = None) -> None:
        if not count:
            raise InvalidInputError(f"There are no rows. {remedy_if_empty}", code="no_rows", field=field)
        if count > self._max_rows:
            message = f"{count:,} rows are over the limit of {self._max_rows:,} (ODDSMITH_MAX_BATCH_ROWS)."
            raise TooLargeError(message, code="too_many_rows", field=field)

    def row_errors(self, rows: Sequence[object], path: str) -> Iterator[InvalidInputError]:
        """An error for each fault in these rows, in their order."""
        for index, row in enumerate(rows):
            row_path = path.format(index=index)
            if isinstance(row, dict):
                if missing := [f.name for f in self._features if f.name not in row and not f.optional]:
                    yield _missing_fields_error(index, missing, row_path)
                yield from self._value_errors(index, self._values(row), row_path)
            elif not isinstance(row, list | tuple):
                yield InvalidInputError(
                    f"Row {index} is {_describe(row)}. {_REMEDY}", code="wrong_type", field=row_path
                )
            elif len(row) != len(self._names):
                yield self._length_error(index, len(row), row_path)
            else:
                yield from self._value_errors(index, row, row_path)

    def _read_value_by_value(self, body: bytes, path: str) -> tuple[list[tuple[Any, ...]], bool]:
        """The rows and `explain`, or an error that lists every fault. Also reads names that a Struct cannot have."""
        document = load_object(body, _REMEDY)
        rows = document.get("rows")
        if isinstance(rows, list) and rows:
            self.check_count(len(rows), field="rows")
            raise_all(chain(body_errors(document, PredictRequest, _REMEDY, skip=["rows"]), self.row_errors(rows, path)))
        else:
            raise_all(body_errors(document, PredictRequest, _REMEDY))
        return list(map(self._values, document["rows"])), document.get("explain", False)

    def _values(self, row: Row) -> tuple[Any, ...]:
        return tuple(map(row.get, self._names) if isinstance(row, dict) else row)

    def _value_errors(self, index: int, values: Sequence[Any], row_path: str) -> Iterator[InvalidInputError]:
        for feature, value in zip(self._features, values, strict=True):
            try:
                read_cell(feature, value)
            except ValueError as expected:
                yield value_error(index, feature, value, str(expected), field=f"{row_path}.{feature.name}")

    def _length_error(self, index: int, length: int, row_path: str) -> InvalidInputError:
        names = self._names
        message = f"Row {index} has {length} values, but the model has {len(names)} features ({format_list(names)})."
        if length < len(names):
            message += f" It lacks {format_list(names[length:])}."
        return InvalidInputError(message, code="wrong_length", field=row_path)


def read_column(
    feature: Encoder, values: list[Any], warnings: list[Notice], row_indices: Sequence[int] = ()
) -> list[float]:
    """The cells of one feature's JSON values. Appends a warning if training never saw some of them.

    `row_indices` gives each value's row, for errors, where that is not the value's own index.
    """
    cells: list[float] = []
    try:
        cells.extend(map(feature.cell, values))
    except ValueError as expected:
        index = len(cells)  # `extend` keeps the cells before the bad value
        raise value_error(row_indices[index] if row_indices else index, feature, values[index], str(expected)) from None
    if isinstance(feature, CategoryEncoder) and feature.unseen in cells:
        unseen = dict.fromkeys(value for value, cell in zip(values, cells, strict=True) if cell == feature.unseen)
        message = (
            f"Training never saw {format_list(unseen)} in {quoted(feature.name)}, so the model knows nothing about it."
        )
        warnings.append(Notice(code="unseen_category", message=message))
    return cells


def typed_value(feature: Encoder, value: Any) -> float | str | None:
    """A JSON value as the feature reads it: a level's text, or else its cell. Raises `ValueError` if it cannot."""
    cell = read_cell(feature, value)
    if math.isnan(cell):
        return None
    if isinstance(feature, KeyEncoder) or feature.type == "text":
        return to_text(value)
    if isinstance(feature, CategoryEncoder):
        return to_text(value) if cell == feature.unseen else feature.levels[int(cell)]
    return float(cell)


def is_number_or_null(value: Any) -> bool:
    """Whether a JSON value fits the type `Number`."""
    return value is None or (type(value) in (int, float) and abs(value) <= MAX_NUMBER)


def value_error(
    index: int, feature: Encoder, value: object, expected: str, field: str | None = None
) -> InvalidInputError:
    message = f"Row {index}, field {quoted(feature.name)}: got {_describe(value)}, expected {expected} or null."
    return InvalidInputError(message, code="wrong_type", field=field)


def _request_decoder(schema: Schema, limits: RangeCheck) -> msgspec.json.Decoder[Any]:
    """Decodes a `PredictRequest` whose rows are tuples or Structs with a typed field for each feature."""
    lows, highs = np.clip([limits.lows, limits.highs], -MAX_NUMBER, MAX_NUMBER).tolist()
    types: list[Any] = [
        Annotated[float, Meta(ge=low, le=high)] | None if isinstance(feature, NumberEncoder) else Scalar
        for feature, low, high in zip(schema.features, lows, highs, strict=True)
    ]
    row_type: Any = tuple.__class_getitem__(tuple(types))
    if not any(map(_ILLEGAL_IN_STRUCT_NAMES.search, schema.names)):
        names = {f"f{index}": name for index, name in enumerate(schema.names)}
        defaults = [None if feature.optional else msgspec.NODEFAULT for feature in schema.features]
        row_type |= msgspec.defstruct(
            "TypedRow", zip(names, types, defaults, strict=True), rename=names, kw_only=True, gc=False
        )
    fields = [("rows", list.__class_getitem__(row_type))]
    return msgspec.json.Decoder(msgspec.defstruct("TypedRequest", fields, bases=(PredictRequest,)))


def read_cell(feature: Encoder, value: Any) -> float:
    """`Encoder.cell` for any JSON value, with the checks that the typed decoder makes."""
    if isinstance(feature, NumberEncoder):
        if not is_number_or_null(value):
            raise ValueError(FINITE_NUMBER)
    elif isinstance(value, list | dict):
        raise ValueError("one value")
    elif isinstance(value, str) and _LONE_SURROGATE.search(value):
        raise ValueError("valid Unicode text")
    return feature.cell(value)


def _missing_fields_error(index: int, names: list[str], row_path: str) -> InvalidInputError:
    def message(lacking: list[str]) -> str:
        return f"Row {index} lacks the field {format_list(lacking)}. Send null for a value that is not known."

    errors = [FieldError(f"{row_path}.{name}", message([name])) for name in names]
    return InvalidInputError(message(names), code="missing_field", errors=errors)


def _describe(value: object) -> str:
    """A JSON value, short enough for a message."""
    if isinstance(value, list):
        return "an array"
    if isinstance(value, dict):
        return "an object"
    return json.dumps(value)[:80]
