"""Reads a stored table as labelled rows: to train on, or to measure a trained model on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints
from app.core.diagnostics import row_hashes
from app.core.errors import InvalidInputError, listed, quoted
from app.core.model_selection.splits import group_ids
from app.core.rounding import merge_rounded
from app.core.sample import Sample, Task
from app.features.encoders import CategoryEncoder, fit_encoder
from app.features.schema import Schema
from app.registry.documents.training_request import EvaluationRequest
from app.scoring.predictor import Predictor
from app.tables.profile import Notice, Value
from app.tables.table import Series, Table
from app.training.classes import Classes, find_label, settle_classes
from app.training.games import Games
from app.training.plan import Plan


@dataclass(frozen=True)
class TrainingData:
    request: EvaluationRequest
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
        return days.values // per_day, group_ids(self.columns[entity].values)


def load_training_data(table: Table, plan: Plan, live: Classes | None) -> TrainingData:
    request, games = plan.request, plan.games
    key = None if games else plan.key
    columns, rows, warnings = _usable(table, request, request.target, plan.features, key, games)
    for name in plan.features:
        if columns[name].column.type == "number" and not columns[name].column.whole:
            columns[name] = columns[name]._replace(values=merge_rounded(columns[name].values))
    schema = games.schema(columns) if games else Schema(tuple(fit_encoder(columns[name]) for name in plan.features))
    classes, y = Classes((), None), _truth(plan.task, columns, request.target, games)
    if plan.task == "classification":
        target = columns[str(request.target)]
        classes = settle_classes(target.counts(), request.positive_label, live)
        y = _class_numbers(target, classes.labels)
    if plan.task in ("classification", "regression") and y.min() == y.max():
        raise InvalidInputError("The rows with a weight above zero all have the same target.")
    levels = {feature.name: len(feature.levels) for feature in schema.features if isinstance(feature, CategoryEncoder)}
    levels |= {str(request.target): len(classes.labels)} if classes.labels else {}
    if merged := [name for name, count in levels.items() if count < len(columns[name].counts())]:
        message = (
            f"In {listed(merged)}, spellings that differ only in case, or as Yes and true do, count as one value. "
            "To keep a feature's apart, upload it with the type `id` and name it in `features`."
        )
        warnings.append(Notice(code="merged_spellings", message=message))
    sample = _sample(plan.task, schema, columns, y, len(classes.labels), classes.positive, request, key)
    return TrainingData(request, columns, rows, schema, classes.labels, sample, warnings)


def load_evaluation_data(
    table: Table, predictor: Predictor, request: EvaluationRequest, group: str | None, games: Games | None
) -> TrainingData:
    schema, labels = predictor.schema, predictor.labels
    names = schema.names
    columns, rows, warnings = _usable(table, request, predictor.target, names, group, games)
    if labels:
        y = _class_numbers(columns[str(predictor.target)], labels)
    else:
        y = _truth(predictor.task, columns, predictor.target, games)
    sample = _sample(predictor.task, schema, columns, y, len(labels), predictor.positive, request, group)
    for position, feature in enumerate(schema.features):
        if isinstance(feature, CategoryEncoder) and (
            unseen := np.count_nonzero(sample.x[:, position] == feature.unseen)
        ):
            message = f"{unseen:,} rows have a value in {quoted(feature.name)} that training never saw."
            warnings.append(Notice(code="unseen_category", message=message))
    return TrainingData(request, columns, rows, schema, labels, sample, warnings)


def _usable(
    table: Table,
    request: EvaluationRequest,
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
    request: EvaluationRequest,
    key: str | None,
) -> Sample:
    weights = np.ones(len(y)) if request.weight_column is None else columns[request.weight_column].values
    if request.base_rate:
        positives, negatives = weights[y == positive].sum(), weights[y != positive].sum()
        if not (positives and negatives):
            raise InvalidInputError("`base_rate` needs rows of both classes.")
        stands_for = positives * (1 - request.base_rate) / (negatives * request.base_rate)
        weights = np.where(y == positive, weights, weights * stands_for)
    x = schema.transform(schema.cells([columns[name] for name in schema.names]))
    for position, feature in enumerate(schema.features):
        if feature.type == "number":  # its values are in the matrix now, and need not be held twice
            columns[feature.name] = columns[feature.name]._replace(values=x[:, position])
    keys = None if key is None else _keys(columns[key])
    other_task = None if task in ("classification", "regression") else task
    return Sample(x, schema.levels, y, weights, classes, positive, keys, other_task)


def _keys(series: Series) -> Floats:
    """Two spellings of one card must not land in two folds."""
    return fit_encoder(series).cells(series) if series.column.type == "category" else series.values


def _class_numbers(target: Series, labels: tuple[Value, ...]) -> Ints:
    def class_of(value: Value) -> float:
        if (index := find_label(value, labels)) is None:
            raise InvalidInputError(f"The label {quoted(value)} is not one of the model's classes {listed(labels)}.")
        return index

    return target.mapped(class_of).astype(np.intp)
