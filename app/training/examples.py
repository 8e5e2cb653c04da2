"""Reads a stored table as labelled rows: to train on, or to measure a trained model on."""

from dataclasses import dataclass, replace

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.errors import InvalidInputError, listed, quoted
from app.core.evaluation.splits import number_groups
from app.core.sample import Sample
from app.scoring.predictor import Predictor
from app.tables.profile import Notice, Value
from app.tables.schema import Feature, Schema
from app.tables.table import Series, Table
from app.tables.values import spelling
from app.training.plan import Plan, find_label
from app.training.request import MeasuringRequest


@dataclass(frozen=True)
class Examples:
    request: MeasuringRequest
    columns: dict[str, Series]  # of the usable rows
    file_rows: Ints  # where each of those stands in the file
    schema: Schema
    labels: tuple[Value, ...]
    sample: Sample
    warnings: list[Notice]

    def typical_row(self) -> tuple[Value | None, ...]:
        return tuple(_typical(self.columns[feature.name]) for feature in self.schema.features)

    def days_and_entities(self, day: str, entity: str) -> tuple[Floats, Ints]:
        days = self.columns[day]
        per_day = 86_400 if days.column.type == "datetime" else 1
        return days.values // per_day, number_groups(self.columns[entity].values)


def training_examples(table: Table, plan: Plan) -> Examples:
    request = plan.request
    columns, rows, warnings = _usable(table, request, request.target, plan.features, request.validation_column)
    target, features = columns[request.target], [columns[name] for name in plan.features]
    if len(np.unique(target.values)) < 2:
        raise InvalidInputError("The rows with a weight above zero all have the same target.")
    y: Floats | Ints = target.values
    labels: tuple[Value, ...] = ()
    positive = None
    if plan.task == "classification":
        stored, y, counts = np.unique(target.values, return_inverse=True, return_counts=True)
        labels = tuple(map(target.value, stored))
        positive = _positive(request.positive_label, labels, counts)
    schema = Schema(tuple(map(Feature.of, features)))
    sample = Sample(schema.matrix(features), schema.levels, y, np.ones(len(y)), len(labels), positive)
    return Examples(
        request, columns, rows, schema, labels, _dressed(sample, columns, request, request.validation_column), warnings
    )


def evaluation_examples(table: Table, predictor: Predictor, request: MeasuringRequest, group: str | None) -> Examples:
    schema, labels = predictor.schema, predictor.labels
    names = [feature.name for feature in schema.features]
    columns, rows, warnings = _usable(table, request, predictor.target, names, group)
    target = columns[predictor.target]
    if not labels and target.column.type != "number":
        raise InvalidInputError(f"The target {quoted(predictor.target)} must hold numbers.")

    def class_of(value: Value) -> float:
        if (index := find_label(value, labels)) is None:
            raise InvalidInputError(f"The label {quoted(value)} is not one of the model's classes {listed(labels)}.")
        return index

    y = target.mapped(class_of).astype(np.intp) if labels else target.values
    x = schema.matrix([columns[name] for name in names])
    for position, feature in enumerate(schema.features):
        if feature.type == "category" and (unseen := np.count_nonzero(x[:, position] == feature.unseen)):
            message = f"{unseen:,} rows have a value in {quoted(feature.name)} that training never saw."
            warnings.append(Notice(code="unseen_category", message=message))
    sample = Sample(x, schema.levels, y, np.ones(len(y)), len(labels), predictor.positive)
    return Examples(request, columns, rows, schema, labels, _dressed(sample, columns, request, group), warnings)


def _usable(
    table: Table, request: MeasuringRequest, target: str, features: list[str], key: str | None
) -> tuple[dict[str, Series], Ints, list[Notice]]:
    """The columns that are needed, without the rows that have no label or no weight."""
    top = request.precision_at_k
    wanted = [target, *features, key, request.weight_column, *((top.day, top.entity) if top else ())]
    names = [name for name in dict.fromkeys(wanted) if name is not None]
    columns = dict(zip(names, table.series(names), strict=True))
    is_usable = ~np.isnan(columns[target].values)
    if request.weight_column is not None:
        is_usable &= columns[request.weight_column].values > 0
    if not is_usable.any():
        raise InvalidInputError(f"No row has a {quoted(target)} and a weight above zero.")
    if not is_usable.all():
        columns = {name: series._replace(values=series.values[is_usable]) for name, series in columns.items()}
    warnings = []
    if blank := columns[target].column.missing:
        warnings.append(
            Notice(code="missing_labels", message=f"{blank:,} rows have no {quoted(target)} and were left out.")
        )
    return columns, np.flatnonzero(is_usable), warnings


def _dressed(sample: Sample, columns: dict[str, Series], request: MeasuringRequest, key: str | None) -> Sample:
    """The sample with its weights and its keys."""
    weights = sample.weights if request.weight_column is None else columns[request.weight_column].values
    if request.base_rate:
        is_positive = sample.y == sample.positive
        positives, negatives = weights[is_positive].sum(), weights[~is_positive].sum()
        if not (positives and negatives):
            raise InvalidInputError("`base_rate` needs rows of both classes.")
        stands_for = positives * (1 - request.base_rate) / (negatives * request.base_rate)
        weights = np.where(is_positive, weights, weights * stands_for)
    return replace(sample, weights=weights, keys=None if key is None else columns[key].values)


def _positive(wanted: Value | None, labels: tuple[Value, ...], counts: Ints) -> int | None:
    if len(labels) != 2:
        return None
    if wanted is None:
        wanted = next((label for label in labels if spelling(label) in ("1", "true")), None)
    return int(counts[1] <= counts[0]) if wanted is None else find_label(wanted, labels)


def _typical(series: Series) -> Value | None:
    """The commonest level, or a middling value."""
    known = series.values[~np.isnan(series.values)]
    if not len(known):
        return None
    if series.texts:
        return series.value(float(np.bincount(known.astype(np.intp)).argmax()))
    some = np.sort(known[:: 1 + len(known) // 1000])
    return series.value(some[len(some) // 2])
