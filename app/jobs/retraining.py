"""From the event log to a challenger: the live version's request again, on its training data and the events since."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from app.core.errors import ConflictError, InvalidInputError, NotFoundError, format_list
from app.decisions.event_columns import extra_columns, id_column, input_columns
from app.decisions.examples import Examples, Record
from app.features.numeric_dates import Notation, find_notation
from app.jobs.training import submit
from app.registry.documents.training_request import TrainingRequest
from app.registry.events import EventFilter
from app.registry.orm import Dataset, ModelVersion
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.scoring.rows import NamedRow
from app.tables.parsing.datetimes import format_instant
from app.tables.parsing.values import to_text, to_value
from app.tables.profile import TEXT_TYPES, Column
from app.tables.profiling import TypedColumn
from app.tables.table import Table
from app.tables.typed_rows import TypedRow
from app.training.classes import find_label
from app.training.estimates import WEIGHT_COLUMN

UNIX_UNITS: dict[Notation | None, int] = {"unix_s": 1, "unix_ms": 1000}
FIXED_FIELDS = ("name", "dataset", "target", "labels", "base_rate")


def repeated_request(live: ModelVersion, overrides: dict[str, Any]) -> dict[str, Any]:
    """The fields of a training request. It names the features, since a column that events lack must not become one."""
    if fixed := [field for field in FIXED_FIELDS if field in overrides]:
        message = f"A retrain cannot change `{fixed[0]}`. Export the events, and train on those."
        raise InvalidInputError(message, code="conflicting_fields", field=fixed[0])
    card = live.card
    if card.positive_label is None:
        raise InvalidInputError("A retrain needs a model of two classes.", code="needs_two_classes")
    fields = card.lineage.request.model_dump(mode="json", exclude={"labels", "base_rate"})
    fields |= {"dataset": _dataset_name(live.name), "positive_label": card.positive_label}
    fields |= {"promote": False, "challenge": True}
    if overrides.get("algorithm", card.algorithm) != fields["algorithm"]:
        fields["params"] = {}
    if features := card.history.raw_features if card.history else card.features:
        excluded = overrides.get("exclude", [])
        if not isinstance(excluded, list) or any(name not in features for name in excluded):
            message = f"`exclude` must be an array of some of the features {format_list(features)}."
            raise InvalidInputError(message, code="unknown_column", field="exclude")
        return fields | {"features": [name for name in features if name not in excluded]} | overrides | {"exclude": []}
    return fields | overrides


def retrain(version: int, request: TrainingRequest, registry: Registry) -> str:
    """Stores the data to train on, and returns the id of the job."""
    live = registry.models.get(f"{request.name}@{version}")
    dataset = _store_training_data(live, request, registry)
    labels = live.card.lineage.request.labels
    if labels and labels.legitimate_after and not registry.policies.legitimate_after(live.name):
        registry.policies.set_legitimate_after(live.name, labels.legitimate_after)  # the new request will not say it
    ref = f"{dataset.name}@{dataset.version}"
    try:
        return submit(request.model_copy(update={"dataset": ref}), registry).id
    except Exception:
        registry.datasets.delete(ref)
        raise


def _dataset_name(model: str) -> str:
    return f"{model[:56]}-retrain"


def _store_training_data(live: ModelVersion, request: TrainingRequest, registry: Registry) -> Dataset:
    """An event replaces the row that has its id, since its label may have changed."""
    try:
        table = registry.datasets.training_table(live.card)
    except NotFoundError:
        message = "The live version's training data was deleted. Export the events, and train on those."
        raise ConflictError(message, code="dataset_deleted") from None
    predictor = registry.files.load(live.file, Predictor)
    key = id_column(predictor)
    ids = table.profile.by_name().get(key)
    has_ids = predictor.history or (ids and not ids.missing)
    window = EventFilter(live.name, min_version=None if has_ids else _first_on_same_upload(live, registry))
    examples = Examples(window, live.card, predictor, registry)
    if examples.shortfall and examples.decided:
        raise ConflictError(examples.shortfall.message, code=examples.shortfall.code)

    trained, unsure = _ids_in(table, key, str(request.target))

    def counts(record: Record) -> bool:
        """Nobody may have posted the labels of the training rows that had none, so age does not make them good."""
        return record.is_example and not (record.is_imported and record.row[key] in unsure)

    replaced = {str(record.row[key]) for record in examples.records() if counts(record)}
    if not (examples.decided or replaced - trained):
        reason = examples.shortfall.message if examples.shortfall else "Decide or import some, and post their labels."
        raise ConflictError(f"There are no events to learn from yet. {reason}", code="no_labelled_events")

    time_column = table.profile.by_name().get(live.report.validation.column or live.report.event_time or "")

    def records() -> Iterator[NamedRow]:
        for record in examples.records():
            if counts(record) or record.row[key] not in trained:
                yield _with_defaults(record, request.weight_column, time_column)

    columns = {c.name: TypedColumn(c.name, c.type, c.decimal, c.date_order, c.zones) for c in table.profile.columns}
    columns |= input_columns(predictor) | examples.columns
    if live.card.lineage.request.base_rate:
        columns[WEIGHT_COLUMN] = TypedColumn(WEIGHT_COLUMN, "number", ".")
    named = [*(request.features or []), *(request.history.entity_columns if request.history else [])]
    if added := [name for name in dict.fromkeys(named) if name not in columns]:
        columns |= extra_columns(added, records(), "features")
    earlier = _earlier_rows(table, columns, replaced, live, predictor)
    return examples.store(_dataset_name(live.name), [*columns.values()], records(), earlier)


def _ids_in(table: Table, key: str, target: str) -> tuple[set[str], set[str]]:
    """Those of all its rows, and of the ones with no label."""
    if key not in table.profile.by_name():
        return set(), set()
    ids, labels = table.series([key, target])
    unlabelled = ids._replace(values=ids.values[np.isnan(labels.values)])
    return set(map(to_text, ids.value_counts())), set(map(to_text, unlabelled.value_counts()))


def _first_on_same_upload(live: ModelVersion, registry: Registry) -> int:
    """A table without ids may hold what earlier versions decided, so only the events from this version on are new."""
    versions = registry.models.versions([(live.name, number) for number in range(1, live.version + 1)])
    uploads = [model for model in versions if model.card.lineage.dataset != _dataset_name(live.name)]
    sha256 = uploads[-1].card.lineage.dataset_sha256 if uploads else None
    return next((model.version for model in uploads if model.card.lineage.dataset_sha256 == sha256), 1)


def _with_defaults(record: Record, weight_column: str | None, time_column: Column | None) -> NamedRow:
    """For the columns that only training needs, and that a backend therefore does not send."""
    row = record.row
    if weight_column and row.get(weight_column) is None:
        row[weight_column] = 1
    if time_column and row.get(time_column.name) is None:
        if time_column.type == "datetime":
            row[time_column.name] = format_instant(record.at)
        elif per_second := UNIX_UNITS.get(find_notation(time_column)):
            row[time_column.name] = record.at * per_second
    return row


def _earlier_rows(
    table: Table, columns: dict[str, TypedColumn], replaced: Collection[str], live: ModelVersion, predictor: Predictor
) -> Iterator[TypedRow]:
    """The table's rows in the new `columns`, which begin with its own."""
    own = table.profile.columns
    positions = {name: position for position, name in enumerate(columns)}
    now_text = [i for i, column in enumerate(own) if column.type not in TEXT_TYPES and columns[column.name].is_text]
    keys = [positions[id_column(predictor)]]
    if not predictor.history:  # a backend's event ids may well be those of the table
        keys += [i for i, c in enumerate(own) if c.type == "id" and c.distinct + c.missing == table.profile.rows]
    weights = _base_rate_weights(table, live, predictor)
    for number, stored in enumerate(table.stored_rows()):
        row = [*stored, *[None] * (len(columns) - len(own))]
        for position in now_text:
            if (value := row[position]) is not None:
                row[position] = to_text(to_value(value, own[position].type))
        if weights:
            row[positions[WEIGHT_COLUMN]] = weights[number]
        is_logged = predictor.history and row[keys[0]] is None  # under a hash, which takes the place of a blank id
        if not (is_logged or any(row[position] in replaced for position in keys)):
            yield row


def _base_rate_weights(table: Table, live: ModelVersion, predictor: Predictor) -> list[float]:
    """Each row's, if the table's negatives were sampled down. The events' were not, so the request cannot say it."""
    request = live.card.lineage.request
    if not request.base_rate:
        return []
    target, *weight = table.series([name for name in (request.target, request.weight_column) if name])
    is_positive = target.map(lambda value: find_label(value, predictor.labels) == predictor.positive)
    weights = weight[0].values if weight else np.ones(len(is_positive))
    odds = weights[is_positive == 1].sum() / weights[is_positive == 0].sum()
    factors: list[float] = np.where(is_positive == 0, odds * (1 / request.base_rate - 1), 1.0).tolist()
    return factors
