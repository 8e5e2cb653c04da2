"""From a request's tensors to cells."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from app.api.protocols.tensors import InputTensor
from app.core.arrays import MAX_NUMBER, Floats
from app.core.errors import InvalidInputError, format_list, quoted
from app.features.encoders import CategoryEncoder, Encoder, NumberEncoder
from app.features.schema import Schema
from app.scoring.predictions import Array
from app.scoring.rows import FINITE_NUMBER, Scalar, read_column, value_error
from app.tables.profile import Notice

# Clients pass each element of a BYTES tensor through Python's `str`.
_PYTHON_LITERALS = {"True": True, "False": False} | dict.fromkeys(["None", "nan", "<NA>", "NaT", ""])


def feature_tensors(schema: Schema, tensors: list[InputTensor]) -> list[InputTensor]:
    """The one tensor of all features, or else those that are named after one. Checks their shapes."""
    names = schema.names
    first = tensors[0]
    remedy = f"Send one tensor of the shape [rows, {len(names)}], or one for each feature: {format_list(names)}."
    if _is_one_table(schema, tensors):
        return tensors
    if len(tensors) == 1 and first.name not in names:
        raise first.error(f"has the shape {quoted(first.shape)}. {remedy}")

    sent = {tensor.name for tensor in tensors}
    known = set(names)
    unknown = sorted(sent - known)
    # Beside an unknown name, an optional feature was more likely misspelt than left out.
    if missing := [f.name for f in schema.features if f.name not in sent and (unknown or not f.optional)]:
        hint = f"The model has no feature {format_list(unknown)}." if unknown else remedy
        raise InvalidInputError(f"The inputs lack {format_list(missing)}. {hint}", code="missing_field")
    columns = [tensor for tensor in tensors if tensor.name in known]
    for tensor in columns:
        if not tensor.shape or tensor.shape[1:] not in ([], [1]):
            raise tensor.error(f"has the shape {quoted(tensor.shape)}, but a feature's is [rows] or [rows, 1].")
        rows = columns[0].shape[0]
        if tensor.shape[0] != rows:
            raise tensor.error(f"has {tensor.shape[0]:,} rows, but {quoted(columns[0].name)} has {rows:,}.")
    return columns


def read_cells(
    schema: Schema, tensors: list[InputTensor], binary: dict[str, memoryview], warnings: list[Notice]
) -> Floats:
    """The (rows, features) matrix of cells. `tensors` are as `feature_tensors` returned them."""
    features = schema.features
    first = tensors[0]
    arrays = {tensor.name: (tensor.array(binary[tensor.name]), tensor.dtype) for tensor in tensors}
    if _is_one_table(schema, tensors):
        table, dtype = arrays[first.name]
        is_numeric = _is_numeric(table)
        cells = _to_float64(table) if is_numeric else np.empty(table.shape)
        for position, feature in enumerate(features):
            if not (is_numeric and isinstance(feature, NumberEncoder)):
                cells[:, position] = _column_cells(feature, table[:, position], dtype, warnings)
    else:
        cells = np.full((first.shape[0], len(features)), np.nan)
        for position, feature in enumerate(features):
            if feature.name in arrays:
                table, dtype = arrays[feature.name]
                cells[:, position] = _column_cells(feature, table[:, 0], dtype, warnings)

    if np.fmax.reduce(cells, axis=None) > MAX_NUMBER or np.fmin.reduce(cells, axis=None) < -MAX_NUMBER:
        row, position = np.argwhere(np.abs(cells) > MAX_NUMBER)[0].tolist()
        raise value_error(row, features[position], cells[row, position], FINITE_NUMBER)
    return cells


def _is_one_table(schema: Schema, tensors: list[InputTensor]) -> bool:
    return len(tensors) == 1 and tensors[0].shape[1:] == [len(schema.features)]


def _is_numeric(values: Array) -> bool:
    return values.dtype.kind in "fiu"


def _to_float64(numbers: Array) -> Floats:
    with np.errstate(invalid="ignore"):  # multiplying quiets a signalling NaN, which every later step would warn of
        converted: Floats = np.multiply(numbers, 1.0, dtype=np.float64)
    return converted


def _column_cells(
    feature: Encoder, values: Array, dtype: np.dtype[Any], warnings: list[Notice]
) -> Floats | list[float]:
    """`dtype` is the one that the tensor declared. Values that came as JSON are held in a wider one."""
    if isinstance(feature, NumberEncoder):
        if _is_numeric(values):
            return _to_float64(values)
        return [_parse_number(row, feature, value) for row, value in enumerate(values.tolist())]
    if values.dtype == object:
        sent = values.tolist()
        levels = feature.levels if isinstance(feature, CategoryEncoder) else ()
        originals = {text: _undo_str(text) for text in set(sent).difference(levels) if isinstance(text, str)}
        return read_column(feature, [originals.get(value, value) for value in sent], warnings)

    # Each distinct number is read once.
    is_float = dtype.kind == "f"
    numbers = _to_float64(values) if is_float else values
    unique, first_indices, inverse = np.unique(numbers, return_index=True, return_inverse=True)
    distinct = unique.tolist()
    first_rows = first_indices.tolist()
    if is_float:
        distinct = [_intended_value(row, feature, n, dtype) for row, n in zip(first_rows, distinct, strict=True)]
    return np.array(read_column(feature, distinct, warnings, first_rows), float)[inverse]


def _parse_number(row: int, feature: Encoder, value: Scalar) -> float:
    value = _PYTHON_LITERALS.get(value, value) if isinstance(value, str) else value
    if not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return math.nan if value is None else float(value)
    raise value_error(row, feature, value, FINITE_NUMBER)


def _undo_str(text: str) -> Scalar:
    """The value that Python's `str` would have written as this text."""
    with suppress(ValueError):
        if math.isfinite(number := float(text)) and str(number) == text:
            return number
    return _PYTHON_LITERALS.get(text, text)


def _intended_value(row: int, feature: Encoder, number: float, dtype: np.dtype[Any]) -> float | None:
    """The value that the caller meant: FP32 holds the level 0.1 as 0.10000000149, and cannot tell long codes apart."""
    if math.isnan(number):
        return None
    if feature.type != "category":
        return number
    max_exact = 2 ** (np.finfo(dtype).nmant + 1)
    if abs(number) >= max_exact:
        raise value_error(row, feature, number, f"INT64 or BYTES for a code of {max_exact:,} or more,")
    narrow = dtype.type(number)
    return float(str(narrow)) if float(narrow) == number else number
