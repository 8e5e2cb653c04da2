"""Labelled events as a data set."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import msgspec
from pydantic import Field, JsonValue

from app.core.arrays import MAX_NUMBER
from app.core.errors import InvalidInputError, format_list, quoted
from app.features.encoders import ENCODERS, Encoder
from app.registry.events import EventFilter
from app.registry.names import Name
from app.registry.orm import Dataset
from app.registry.registry import Registry
from app.registry.storage.files import file_sha256
from app.scoring.predictor import Predictor
from app.scoring.rows import NamedRow, typed_value
from app.strict import StrictModel
from app.tables.parsing.datetimes import PLAIN_ISO, format_instant, parse_instant
from app.tables.parsing.numbers import PLAIN_NUMBER
from app.tables.parsing.types import ID_NAME
from app.tables.parsing.values import to_text
from app.tables.profile import FeatureType, Notice
from app.tables.profiling import TypedColumn
from app.tables.typed_rows import TypedRow, write_rows

MAX_EXACT_INTEGER = 10**15 - 1  # a longer one, such as a card number, could lose digits as a float


class ExportRequest(StrictModel):
    dataset: Name
    columns: list[str] = Field([], description="More fields of the events' rows, or `decided_at`, to have as columns.")


def export_events(window: EventFilter, request: ExportRequest, registry: Registry) -> Dataset:
    """Stores the window's events as a new version of a data set.

    Its columns are the event's id, the live version's features, the policy's amount, any that the request adds, and
    the label under the target's name.
    """
    predictor = registry.files.load(registry.models.get(window.model).file, Predictor)
    if not registry.events.count(window):
        raise InvalidInputError("No event in this window is labelled. Post labels first.", code="no_labelled_events")

    id_column = predictor.history.id if predictor.history else "event_id"
    columns = {id_column: TypedColumn(id_column, "id")}
    for feature in predictor.inputs.features:
        spec = feature.column_spec
        if not (predictor.history and feature.name == id_column):
            columns[feature.name] = TypedColumn(
                feature.name, spec.type, spec.decimal or ".", spec.date_order, spec.zones
            )
    policy = registry.policies.in_force(window.model)
    if policy and (amount := policy.rule.amount_column):
        columns.setdefault(amount, TypedColumn(amount, "number", "."))
    if extras := [name for name in request.columns if name not in columns and name != predictor.target]:
        columns |= _extra_columns(extras, _records(window, predictor, registry))
    if history := predictor.history:
        window = replace(window, labelled=None)  # an event without a label is history too
        if arrivals := history.label_time:
            columns[arrivals.name] = TypedColumn(arrivals.name, arrivals.type, ".")
    if target := predictor.target:
        is_text = all(isinstance(label, str) for label in predictor.labels)
        columns[target] = TypedColumn(target, "category" if is_text else _type_of(predictor.labels[0]))

    wrong_types: Counter[str] = Counter()
    rows = _typed_rows(_records(window, predictor, registry), list(columns.values()), predictor, wrong_types)
    with registry.files.scratch() as folder:
        parquet = folder / "table.parquet"
        profile = write_rows(list(columns.values()), rows, parquet, registry.settings)
        for name, count in wrong_types.items():
            message = (
                f"In {count:,} of {profile.rows:,} events, {quoted(name)} is not a {columns[name].type}, "
                "and was exported as missing."
            )
            profile.warnings.append(Notice(code="wrong_type", message=message))
        return registry.datasets.add(request.dataset, parquet, profile, file_sha256(parquet))


def _records(window: EventFilter, predictor: Predictor, registry: Registry) -> Iterator[NamedRow]:
    """Each event's row with its id, time and label. A feature with one of those names keeps its own value."""
    features = set(predictor.inputs.names)
    for event in registry.events.records(window):
        added: NamedRow = {"event_id": event.event_id, "decided_at": format_instant(event.at)}
        if predictor.target:
            added[predictor.target] = event.label
        row = event.row | {name: value for name, value in added.items() if name not in features}
        yield row | {predictor.history.id: event.event_id} if predictor.history else row


def _extra_columns(names: Sequence[str], records: Iterable[NamedRow]) -> dict[str, TypedColumn]:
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
            f"`columns`: no labelled event has the field {format_list(unknown)}.",
            code="unknown_column",
            field="columns",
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


def _typed_rows(
    records: Iterable[NamedRow], columns: Sequence[TypedColumn], predictor: Predictor, wrong_types: Counter[str]
) -> Iterator[TypedRow]:
    """The records as rows of the columns' types.

    An earlier version may have read a field differently, or not at all. A value that does not fit becomes missing, and
    is counted in `wrong_types`.
    """
    encoders = {
        column.name: ENCODERS[column.type](column.name) for column in columns if column.type and column.type != "id"
    }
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
