"""Reads a stored table as labelled rows: to train on, or to measure a trained model on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints
from app.core.errors import InvalidInputError, listed, quoted
from app.core.evaluation.splits import number_groups
from app.core.evaluation.suspicions import row_hashes
from app.core.sample import Sample, Task
from app.scoring.predictor import Predictor
from app.tables.profile import Notice, Value
from app.tables.schema import Feature, Schema
from app.tables.table import Series, Table
from app.tables.values import spelling
from app.training.games import Games
from app.training.plan import Plan
from app.training.request import MeasuringRequest
from app.training.targets import find_label


@dataclass(frozen=True)
class Examples:
    request: MeasuringRequest
    columns: dict[str, Series]  # of the usable rows
    file_rows: Ints  # where each of those stands in the file
    schema: Schema
    labels: tuple[Value, ...]
    sample: Sample
    warnings: list[Notice]

    @cached_property
    def hashes(self) -> Ints:
        return row_hashes(self.sample)

    def days_and_entities(self, day: str, entity: str) -> tuple[Floats, Ints]:
        days = self.columns[day]
        per_day = 86_400 if days.column.type == "datetime" else 1
        return days.values // per_day, number_groups(self.columns[entity].values)


def training_examples(table: Table, plan: Plan) -> Examples:
    request, games = plan.request, plan.games
    key = None if games else request.validation_column
    columns, rows, warnings = _usable(table, request, request.target, plan.features, key, games)
    schema = games.schema(columns) if games else Schema(tuple(Feature.of(columns[name]) for name in plan.features))
    labels: tuple[Value, ...] = ()
    positive, y = None, _truth(plan.task, columns, request.target, games)
    if plan.task in ("classification", "regression") and y.min() == y.max():
        raise InvalidInputError("The rows with a weight above zero all have the same target.")
    if plan.task == "classification":
        stored, y, counts = np.unique(y, return_inverse=True, return_counts=True)
        labels = tuple(map(columns[str(request.target)].value, stored))
        positive = _positive(request.positive_label, labels, counts)
    sample = _sample(plan.task, schema, columns, y, len(labels), positive, request, key)
    return Examples(request, columns, rows, schema, labels, sample, warnings)


def evaluation_examples(
    table: Table, predictor: Predictor, request: MeasuringRequest, group: str | None, games: Games | None
) -> Examples:
    schema, labels = predictor.schema, predictor.labels
    names = schema.names
    columns, rows, warnings = _usable(table, request, predictor.target, names, group, games)

    def class_of(value: Value) -> float:
        if (index := find_label(value, labels)) is None:
            raise InvalidInputError(f"The label {quoted(value)} is not one of the model's classes {listed(labels)}.")
        return index

    if labels:
        y = columns[str(predictor.target)].mapped(class_of).astype(np.intp)
    else:
        y = _truth(predictor.task, columns, predictor.target, games)
    sample = _sample(predictor.task, schema, columns, y, len(labels), predictor.positive, request, group)
    for position, feature in enumerate(schema.features):
        if feature.type == "category" and (unseen := np.count_nonzero(sample.x[:, position] == feature.unseen)):
            message = f"{unseen:,} rows have a value in {quoted(feature.name)} that training never saw."
            warnings.append(Notice(code="unseen_category", message=message))
    return Examples(request, columns, rows, schema, labels, sample, warnings)


def _usable(
    table: Table,
    request: MeasuringRequest,
    target: str | None,
    features: list[str],
    key: str | None,
    games: Games | None,
) -> tuple[dict[str, Series], Ints, list[Notice]]:
    """The columns that are needed, without the rows that have no label or no weight."""
    top, outcomes = request.precision_at_k, games.outcomes if games else [] if target is None else [target]
    others = [
        key,
        request.weight_column,
        *((top.day, top.entity) if top else ()),
        *(games.other_columns if games else ()),
    ]
    names = [name for name in dict.fromkeys([*outcomes, *features, *others]) if name is not None]
    columns = dict(zip(names, table.series(names), strict=True))
    is_usable, warnings = np.ones(table.profile.rows, dtype=bool), []
    for name in outcomes:
        is_usable &= ~np.isnan(columns[name].values)
    if blank := np.count_nonzero(~is_usable):
        warnings.append(
            Notice(code="missing_labels", message=f"{blank:,} rows have no {listed(outcomes)} and were left out.")
        )
    if request.weight_column is not None:
        is_usable &= columns[request.weight_column].values > 0
    if not len(rows := np.flatnonzero(is_usable)):
        raise InvalidInputError("No row has both a label and a weight above zero.")

    def of_rows(wanted: Ints) -> dict[str, Series]:
        return {name: series._replace(values=series.values[wanted]) for name, series in columns.items()}

    if games:
        rows = rows[games.order(of_rows(rows))]
    return of_rows(rows) if games or not is_usable.all() else columns, rows, warnings


def _truth(task: Task, columns: dict[str, Series], target: str | None, games: Games | None) -> NDArray[Any]:
    if games:
        return games.results_and_margins(columns)
    if target is None:
        return np.zeros(len(next(iter(columns.values())).values))
    if task == "regression" and columns[target].column.type != "number":
        raise InvalidInputError(f"The target {quoted(target)} must hold numbers.")
    return columns[target].values


def _sample(
    task: Task,
    schema: Schema,
    columns: dict[str, Series],
    y: NDArray[Any],
    classes: int,
    positive: int | None,
    request: MeasuringRequest,
    key: str | None,
) -> Sample:
    weights = np.ones(len(y)) if request.weight_column is None else columns[request.weight_column].values
    if request.base_rate:
        positives, negatives = weights[y == positive].sum(), weights[y != positive].sum()
        if not (positives and negatives):
            raise InvalidInputError("`base_rate` needs rows of both classes.")
        stands_for = positives * (1 - request.base_rate) / (negatives * request.base_rate)
        weights = np.where(y == positive, weights, weights * stands_for)
    x = schema.expand(schema.cells([columns[name] for name in schema.names]))
    for position, feature in enumerate(schema.features):
        if feature.type == "number":  # its values are in the matrix now, and need not be held twice
            columns[feature.name] = columns[feature.name]._replace(values=x[:, position])
    keys = None if key is None else columns[key].values
    other_task = None if task in ("classification", "regression") else task
    return Sample(x, schema.levels, y, weights, classes, positive, keys, other_task)


def _positive(wanted: Value | None, labels: tuple[Value, ...], counts: Ints) -> int | None:
    if len(labels) != 2:
        return None
    if wanted is None:
        wanted = next((label for label in labels if spelling(label) in ("1", "true")), None)
    return int(counts[1] <= counts[0]) if wanted is None else find_label(wanted, labels)
