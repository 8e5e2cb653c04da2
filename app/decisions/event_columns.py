"""From events' JSON rows to the typed columns of a data set."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec
from pydantic import JsonValue

from app.core.arrays import MAX_NUMBER
from app.core.errors import InvalidInputError, format_list
from app.features.encoders import ENCODERS, Encoder
from app.scoring.predictor import Predictor
from app.scoring.rows import NamedRow, typed_value
from app.tables.parsing.datetimes import PLAIN_ISO, parse_instant
from app.tables.parsing.numbers import PLAIN_NUMBER
from app.tables.parsing.types import ID_NAME
from app.tables.parsing.values import to_text
from app.tables.profile import FeatureType
from app.tables.profiling import TypedColumn
from app.tables.typed_rows import TypedRow

MAX_EXACT_INTEGER = 10**15 - 1  # a longer one, such as a card number, could lose digits as a float


def id_column(predictor: Predictor) -> str:
    return predictor.history.id if predictor.history else "event_id"


def input_columns(predictor: Predictor) -> dict[str, TypedColumn]:
    """The event's id, and what the model reads of a row."""
    key = id_column(predictor)
    columns = {key: TypedColumn(key, "id")}
    for feature in predictor.inputs.features:
        spec = feature.column_spec
        if not (predictor.history and feature.name == key):
            columns[feature.name] = TypedColumn(
                feature.name, spec.type, spec.decimal or ".", spec.date_order, spec.zones
            )
    return columns


def target_column(predictor: Predictor) -> TypedColumn:
    is_text = all(isinstance(label, str) for label in predictor.labels)
    return TypedColumn(str(predictor.target), "category" if is_text else _type_of(predictor.labels[0]))


def extra_columns(names: Sequence[str], records: Iterable[NamedRow], field: str) -> dict[str, TypedColumn]:
    """A field has the type that all its values share, and otherwise is text."""
    types_seen: dict[str, set[FeatureType]] = {}
    requested = set(names)
    for record in records:
        for name in requested & record.keys():
            types = types_seen.setdefault(name, set())
            if record[name] not in (None, ""):
                types.add(_type_of(record[name]))
    if unknown := [name for name in names if name not in types_seen]:
        raise InvalidInputError(
            f"`{field}`: no labelled event has the field {format_list(unknown)}.", code="unknown_column", field=field
        )

    columns = {}
    for name in names:
        column_type = types_seen[name].pop() if len(types_seen[name]) == 1 else "category"
        is_text = column_type == "category" or (column_type == "number" and ID_NAME.search(name))
        columns[name] = TypedColumn(name, None if is_text else column_type, ".")
    return columns


def _type_of(value: object) -> FeatureType:
    match value:
        case bool():
            return "boolean"
        case int() if abs(value) <= MAX_EXACT_INTEGER:
            return "number"
        case float() if abs(value) <= MAX_NUMBER:
            return "number"
        case str() if re.fullmatch(PLAIN_ISO, value) and parse_instant(value, "ymd") is not None:
            return "datetime"
    return "category"


def typed_rows(
    records: Iterable[NamedRow], columns: Sequence[TypedColumn], predictor: Predictor, wrong_types: Counter[str]
) -> Iterator[TypedRow]:
    """The records as rows of the columns' types.

    An earlier version may have read a field differently, or not at all. A value that does not fit becomes missing, and
    is counted in `wrong_types`.
    """
    encoders = {column.name: ENCODERS[column.type](column.name) for column in columns if column.type in ENCODERS}
    encoders |= {feature.name: feature for feature in predictor.inputs.features}
    for record in records:
        row = []
        for column in columns:
            try:
                row.append(_convert(record.get(column.name), column, encoders.get(column.name)))
            except ValueError:
                row.append(None)
                wrong_types[column.name] += 1
        yield row


def _convert(value: JsonValue, column: TypedColumn, encoder: Encoder | None) -> float | str | None:
    """Raises `ValueError` if the value is not of the encoder's type. Without an encoder, it becomes text."""
    if value in (None, ""):
        return None
    if column.type == "id":
        return str(value)
    if encoder is None:
        if isinstance(value, list | dict):
            return msgspec.json.encode(value).decode()
        return to_text(value) or None
    # Labels are stored as text, and an earlier version may have read this field as a category.
    if encoder.type == "number" and isinstance(value, str) and re.fullmatch(PLAIN_NUMBER, value):
        value = float(value)
    return typed_value(encoder, value)
