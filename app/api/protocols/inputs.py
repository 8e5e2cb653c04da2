"""From a request's tensors to cells."""

import math
from contextlib import suppress
from typing import Any

import numpy as np

from app.api.protocols.tensors import Array, Tensor
from app.core.arrays import MAX_NUMBER, Floats
from app.core.errors import InvalidInputError, listed, quoted
from app.features.encoders import CategoryEncoder, Encoder
from app.features.schema import Schema
from app.scoring.rows import FINITE_NUMBER, Scalar, Warnings, bad_value, read_values

# Clients pass each element of a BYTES tensor through Python's `str`.
_PYTHON_WORDS = {"True": True, "False": False} | dict.fromkeys(["None", "nan", "<NA>", "NaT", ""])


def feature_tensors(schema: Schema, tensors: list[Tensor]) -> list[Tensor]:
    """The one tensor of all features, or else those that are named after one. Checks their shapes."""
    names, first = schema.names, tensors[0]
    remedy = f"Send one tensor of the shape [rows, {len(names)}], or one for each feature: {listed(names)}."
    if _is_one_table(schema, tensors):
        return tensors
    if len(tensors) == 1 and first.name not in names:
        raise first.error(f"has the shape {quoted(first.shape)}. {remedy}")

    sent, known = {tensor.name for tensor in tensors}, set(names)
    unknown = sorted(sent - known)
    # Beside an unknown name, an optional feature was more likely misspelt than left out.
    if lacking := [f.name for f in schema.features if f.name not in sent and (unknown or not f.optional)]:
        hint = f"The model has no feature {listed(unknown)}." if unknown else remedy
        raise InvalidInputError(f"The inputs lack {listed(lacking)}. {hint}")
    columns = [tensor for tensor in tensors if tensor.name in known]
    for tensor in columns:
        if not tensor.shape or tensor.shape[1:] not in ([], [1]):
            raise tensor.error(f"has the shape {quoted(tensor.shape)}, but a feature's is [rows] or [rows, 1].")
        if tensor.shape[0] != (rows := columns[0].shape[0]):
            raise tensor.error(f"has {tensor.shape[0]:,} rows, but {quoted(columns[0].name)} has {rows:,}.")
    return columns


def read_cells(schema: Schema, tensors: list[Tensor], binary: dict[str, memoryview], warnings: Warnings) -> Floats:
    """`tensors` are as `feature_tensors` returned them."""
    features, first = schema.features, tensors[0]
    arrays = {tensor.name: (tensor.array(binary[tensor.name]), tensor.dtype) for tensor in tensors}
    if _is_one_table(schema, tensors):
        table, dtype = arrays[first.name]
        is_numeric = _is_numeric(table)
        cells = _widened(table) if is_numeric else np.empty(table.shape)
        for position, feature in enumerate(features):
            if feature.type != "number" or not is_numeric:
                cells[:, position] = _column(feature, table[:, position], dtype, warnings)
    else:
        cells = np.full((first.shape[0], len(features)), np.nan)
        for position, feature in enumerate(features):
            if feature.name in arrays:
                table, dtype = arrays[feature.name]
                cells[:, position] = _column(feature, table[:, 0], dtype, warnings)

    if np.fmax.reduce(cells, axis=None) > MAX_NUMBER or np.fmin.reduce(cells, axis=None) < -MAX_NUMBER:
        row, position = np.argwhere(np.abs(cells) > MAX_NUMBER)[0].tolist()
        raise bad_value(row, features[position], cells[row, position], FINITE_NUMBER)
    return cells


def _is_one_table(schema: Schema, tensors: list[Tensor]) -> bool:
    return len(tensors) == 1 and tensors[0].shape[1:] == [len(schema.features)]


def _is_numeric(values: Array) -> bool:
    return values.dtype.kind in "fiu"


def _widened(numbers: Array) -> Floats:
    with np.errstate(invalid="ignore"):  # multiplying quiets a signalling NaN, which every later step would warn of
        widened: Floats = np.multiply(numbers, 1.0, dtype=np.float64)
    return widened


def _column(feature: Encoder, values: Array, dtype: np.dtype[Any], warnings: Warnings) -> Floats | list[float]:
    if feature.type == "number":
        if _is_numeric(values):
            return _widened(values)
        return [_number(row, feature, value) for row, value in enumerate(values.tolist())]
    if values.dtype == object:
        sent = values.tolist()
        levels = feature.levels if isinstance(feature, CategoryEncoder) else ()
        meant = {text: _before_str(text) for text in set(sent).difference(levels) if isinstance(text, str)}
        return read_values(feature, [meant.get(value, value) for value in sent], warnings)

    is_float = dtype.kind == "f"
    distinct, rows, places = np.unique(_widened(values) if is_float else values, return_index=True, return_inverse=True)
    codes, first_rows = distinct.tolist(), rows.tolist()
    if is_float:
        codes = [_code(row, feature, code, dtype) for row, code in zip(first_rows, codes, strict=True)]
    return np.array(read_values(feature, codes, warnings, first_rows), float)[places]


def _number(row: int, feature: Encoder, value: Scalar) -> float:
    value = _PYTHON_WORDS.get(value, value) if isinstance(value, str) else value
    if not isinstance(value, bool):
        with suppress(ValueError, OverflowError):
            return math.nan if value is None else float(value)
    raise bad_value(row, feature, value, FINITE_NUMBER)


def _before_str(text: str) -> Scalar:
    with suppress(ValueError):
        if math.isfinite(number := float(text)) and str(number) == text:
            return number
    return _PYTHON_WORDS.get(text, text)


def _code(row: int, feature: Encoder, number: float, dtype: np.dtype[Any]) -> float | None:
    """The code that was meant: FP32 holds 0.1 as 0.10000000149, and cannot tell long codes apart."""
    if math.isnan(number):
        return None
    if feature.type != "category":
        return number
    if abs(number) >= (exact := 2 ** (np.finfo(dtype).nmant + 1)):
        raise bad_value(row, feature, number, f"INT64 or BYTES for a code of {exact:,} or more,")
    narrow = dtype.type(number)
    return float(str(narrow)) if float(narrow) == number else number
