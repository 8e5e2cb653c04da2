"""Labelled events as a data set."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec
from pydantic import Field

from app.core.arrays import MAX_NUMBER
from app.core.errors import InvalidInputError, listed, quoted
from app.features.encoders import ENCODERS, Encoder
from app.registry.events import EventFilter
from app.registry.names import Name
from app.registry.orm import Dataset, Event
from app.registry.registry import Registry
from app.registry.storage.files import file_sha256
from app.scoring.predictor import Predictor
from app.scoring.rows import NamedRow, typed_value
from app.strict import Strict
from app.tables.parsing.datetimes import PLAIN_ISO, format_instant, parse_instant
from app.tables.parsing.numbers import PLAIN
from app.tables.parsing.types import ID_NAME
from app.tables.parsing.values import to_text
from app.tables.profile import FeatureType, Notice
from app.tables.typed_rows import Row, TypedColumn, write_rows

MIN_CODE = 10**15  # a whole number of so many digits, such as a card's, could lose some as a float


class ExportRequest(Strict):
    dataset: Name
    columns: list[str] = Field([], description="More fields of the events' rows, or `decided_at`, to have as columns.")


def export_events(window: EventFilter, request: ExportRequest, registry: Registry) -> Dataset:
    """The event's id, the live version's features, the policy's amount, and the label under the target's name."""
    predictor = registry.files.load(registry.models.get(window.model).file, Predictor)
    if not registry.events.count(window):
        raise InvalidInputError("No event in this window is labelled. Post labels first.")

    columns = {"event_id": TypedColumn("event_id", "id")}
    for feature in predictor.schema.features:
        spec = feature.column_spec
        columns[feature.name] = TypedColumn(feature.name, spec.type, spec.decimal or ".", spec.date_order, spec.zones)
    if (policy := registry.policies.in_force(window.model)) and (amount := policy.rule.amount_column):
        columns.setdefault(amount, TypedColumn(amount, "number", "."))
    if extras := [name for name in request.columns if name not in columns and name != predictor.target]:
        columns |= _extra_columns(extras, _records(window, predictor, registry))
    if target := predictor.target:
        is_text = all(isinstance(label, str) for label in predictor.labels)
        columns[target] = TypedColumn(target, "category" if is_text else _type_of(predictor.labels[0]))

    misfits: Counter[str] = Counter()
    rows = _typed_rows(_records(window, predictor, registry), list(columns.values()), predictor, misfits)
    with registry.files.scratch() as folder:
        parquet = folder / "table.parquet"
        profile = write_rows(list(columns.values()), rows, parquet, registry.settings)
        for name, count in misfits.items():
            message = (
                f"In {count:,} of {profile.rows:,} events, {quoted(name)} is not a {columns[name].type}, "
                "and was exported as missing."
            )
            profile.warnings.append(Notice(code="wrong_type", message=message))
        return registry.datasets.add(request.dataset, parquet, profile, file_sha256(parquet))


def _records(window: EventFilter, predictor: Predictor, registry: Registry) -> Iterator[NamedRow]:
    """Each event's row with its id, time and label. Only a feature keeps one of those names for itself."""
    features = set(predictor.schema.names)
    columns = Event.event_id, Event.at, Event.row, Event.label
    for event_id, at, row, label in registry.events.scan(window, *columns, oldest_first=True):
        own = {"event_id": event_id, "decided_at": format_instant(at), predictor.target: label}
        yield msgspec.json.decode(row) | {name: value for name, value in own.items() if name not in features}


def _extra_columns(names: Sequence[str], records: Iterable[NamedRow]) -> dict[str, TypedColumn]:
    """A field has the type that all its values share, and otherwise is text."""
    found: dict[str, set[FeatureType]] = {}
    wanted = set(names)
    for record in records:
        for name in wanted & record.keys():
            types = found.setdefault(name, set())
            if record[name] not in (None, ""):
                types.add(_type_of(record[name]))
    if unknown := [name for name in names if name not in found]:
        raise InvalidInputError(f"`columns`: no labelled event has the field {listed(unknown)}.")

    columns = {}
    for name in names:
        kind = found[name].pop() if len(found[name]) == 1 else "category"
        is_text = kind == "category" or (kind == "number" and ID_NAME.search(name))
        columns[name] = TypedColumn(name, None if is_text else kind, ".")
    return columns


def _type_of(value: Any) -> FeatureType:
    match value:
        case bool():
            return "boolean"
        case int() if abs(value) < MIN_CODE:
            return "number"
        case float() if abs(value) <= MAX_NUMBER:
            return "number"
        case str() if re.fullmatch(PLAIN_ISO, value) and parse_instant(value, "ymd") is not None:
            return "datetime"
    return "category"


def _typed_rows(
    records: Iterable[NamedRow], columns: Sequence[TypedColumn], predictor: Predictor, misfits: Counter[str]
) -> Iterator[Row]:
    """An earlier version may have read a field differently, or not at all. `misfits` counts such values."""
    features = {c.name: ENCODERS[c.type](c.name) for c in columns if c.type and c.type != "id"}
    features |= {feature.name: feature for feature in predictor.schema.features}
    for record in records:
        row = []
        for column in columns:
            try:
                row.append(_stored(record.get(column.name), column, features.get(column.name)))
            except ValueError:
                row.append(None)
                misfits[column.name] += 1
        yield row


def _stored(value: Any, column: TypedColumn, feature: Encoder | None) -> float | str | None:
    if value in (None, ""):
        return None
    if column.type == "id":
        return str(value)
    if feature is None:
        return msgspec.json.encode(value).decode() if isinstance(value, list | dict) else to_text(value) or None
    if feature.type == "number" and isinstance(value, str) and re.fullmatch(PLAIN, value):  # a label, or once a level
        value = float(value)
    return typed_value(feature, value)
