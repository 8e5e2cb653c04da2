"""Whether a request that repeats an event's id also repeats its row."""

from typing import Any

from app.core.errors import ConflictError, format_list, quoted
from app.features.encoders import Encoder
from app.features.schema import Schema
from app.scoring.rows import NamedRow, Row, typed_value


def check_same_row(event_id: str, stored: NamedRow, row: Row, schema: Schema | None) -> None:
    """Raises `ConflictError` unless `row` means the same as the event's stored row.

    `schema` is that of the version that decided the event, or None if that version was deleted. Features are compared
    as that version reads them, and other fields as JSON. An absent field is null.
    """
    if isinstance(row, list):
        names = schema.names if schema else list(stored)  # a row is stored with its features first, in their order
        if len(row) != len(names):
            raise _conflict(event_id, f"whose values were {format_list(names)}")
        row = dict(zip(names, row, strict=True))
    features = {feature.name: feature for feature in schema.features} if schema else {}
    changed = [name for name in stored | row if not _same_value(features.get(name), stored.get(name), row.get(name))]
    if changed:
        raise _conflict(event_id, f"which differs in {format_list(changed)}")


def same_json(one: Any, other: Any) -> bool:
    """Unlike `==`, this tells true from 1. The order of keys means nothing, and 3 is 3.0."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same_json(value, other[key]) for key, value in one.items())
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same_json, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def _same_value(feature: Encoder | None, one: Any, other: Any) -> bool:
    if feature is None:
        return same_json(one, other)
    try:
        return typed_value(feature, one) == typed_value(feature, other)
    except ValueError:
        return False


def _conflict(event_id: str, difference: str) -> ConflictError:
    message = f"Event {quoted(event_id)} was decided with another row, {difference}. Use a new id for a new payment."
    return ConflictError(message, code="event_conflict", field="event_id")
