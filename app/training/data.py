"""Reads a stored table as labelled rows: to train on, or to measure a trained model on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from app.core.arrays import Bools, Floats, Ints
from app.core.diagnostics import row_hashes
from app.core.errors import InvalidInputError, format_list, quoted
from app.core.model_selection.preparing import Preparation
from app.core.model_selection.splits import group_ids
from app.core.rounding import merge_rounded
from app.core.sample import Sample, Task
from app.features.encoders import CategoryEncoder, Encoder, NumberEncoder, NumericDateEncoder, fit_encoder
from app.features.history.history import History
from app.features.numeric_dates import DAY, to_seconds
from app.features.schema import Schema
from app.features.text import TextEncoder
from app.registry.documents.training_request import EvaluationRequest
from app.registry.documents.validation import Time
from app.scoring.predictor import Predictor
from app.tables.parsing.values import to_text
from app.tables.profile import Column, Notice, Value
from app.tables.table import Series, Table
from app.training.checks import evaluation_columns
from app.training.classes import Classes, choose_classes, find_label
from app.training.encoding import derived_columns, enrich, is_enriched, with_fitted
from app.training.estimates import WEIGHT_COLUMN, estimate_columns, weighted_rows
from app.training.games import Games
from app.training.history.fitting import WarmUp, fit_history, fit_schema, with_inputs
from app.training.history.log import Log, ValuesOf, input_cells
from app.training.plan import Plan
from app.training.targets import SUPERVISED_TASKS

Columns = dict[str, Series]


@dataclass(frozen=True)
class TrainingData:
    request: EvaluationRequest
    columns: Columns  # of the usable rows
    file_rows: Ints  # where each of those stands in the file
    schema: Schema
    labels: tuple[Value, ...]
    sample: Sample
    warnings: list[Notice]
    history: History | None = None
    warm_up: WarmUp | None = None  # in training with history
    later_by: str | None = None  # in training: the column of times, if the model is to meet later rows

    @cached_property
    def hashes(self) -> Ints:
        """A row is known by what it holds itself, and an event by its time too. History and what is learnt vary."""
        if not (self.history or is_enriched(self.schema)):  # as released versions have them stored
            return row_hashes(self.sample)
        count = len(self.schema.features) - len(self.history.feature_names if self.history else ())
        own = [_identity(feature, self.columns[feature.name]) for feature in self.schema.features[:count]]
        times = [self.sample.keys] if self.history and self.sample.keys is not None else []
        return row_hashes(self.sample.with_x(np.column_stack([*own, *times])))

    @property
    def limits(self) -> dict[str, float]:
        """The features that are capped in `sample`, and so must be in the served model."""
        return self.warm_up.limits(self.history) if self.history and self.warm_up else {}

    def prepared(self, preparation: Preparation) -> Self:
        """As the served model saw it: with what was learnt, and without the history features that were dropped."""
        schema = with_fitted(self.schema, preparation, self.later_by)
        if (selected := preparation.columns) is not None:
            schema = replace(
                schema, features=tuple(schema.features[i] for i in selected[selected < len(schema.features)])
            )
        history = self.history
        if history:
            history = replace(history, feature_names=tuple(n for n in history.feature_names if n in schema.names))
            texts = {feature.name: feature for feature in schema.features if isinstance(feature, TextEncoder)}
            history = replace(history, inputs=Schema(tuple(texts.get(f.name, f) for f in history.inputs.features)))
        return replace(self, schema=schema, sample=preparation.apply(self.sample), history=history)

    def days_and_entities(self, day: str, entity: str) -> tuple[Floats, Ints]:
        days = self.columns[day]
        per_day = DAY if days.column.type == "datetime" else 1
        return days.values // per_day, group_ids(self.columns[entity].values)


class _UsableRows(NamedTuple):
    """The rows that have a label and a weight above zero."""

    columns: Columns
    file_rows: Ints
    warnings: list[Notice]
    all_rows: Columns  # the same columns, whole

    def in_log(self, log: Log, values_of: ValuesOf, is_warm: Bools | bool = True) -> Self:
        """Only those that are events, with a column for each history feature."""
        kept = np.flatnonzero((log.is_event & is_warm)[self.file_rows])
        rows = self.file_rows[kept]
        if not len(rows):
            message = "No labelled row has a time and comes after the start of the log, which only warms history up."
            raise InvalidInputError(message, code="too_few_rows")
        columns = _take(self.columns, kept) | log.features(rows, values_of)
        return type(self)(columns, rows, [*self.warnings, *log.warnings()], self.all_rows)


def load_training_data(table: Table, plan: Plan, live_classes: Classes | None) -> TrainingData:
    """`live_classes` are those of the name's live version, if it has one."""
    request = plan.request
    fold_column = None if plan.games else plan.fold_column
    names = [*plan.features, fold_column]
    if plan.history:
        names += plan.history.columns_to_read(table.profile)
    usable = _read(table, request, request.target, names, plan.games)
    classes = Classes((), None)
    if plan.task == "classification":
        counts = usable.columns[str(request.target)].value_counts()
        classes = choose_classes(counts, request.positive_label, live_classes)

    history = warm_up = None
    if plan.history:
        history, warm_up = fit_history(plan.history, plan.features, usable.all_rows, usable.file_rows)
        log = Log.of(history, usable.all_rows, _is_positive(usable.all_rows[str(request.target)], classes), alone=True)
        usable = usable.in_log(log, History.table_values, is_warm=log.events.times >= warm_up.end)
        for name, limit in warm_up.limits(history).items():
            usable.columns[name].values.clip(max=limit, out=usable.columns[name].values)
    columns, file_rows, warnings = usable.columns, usable.file_rows, usable.warnings
    del usable  # and with it the rows that are not trained on

    for name in plan.features:
        series = columns[name]
        if series.column.type == "number" and not series.column.whole:
            columns[name] = series._replace(values=merge_rounded(series.values))
    schema = _fit_schema(plan, columns, history)
    later_by = plan.fold_column if isinstance(plan.validation, Time) else None
    if plan.task in SUPERVISED_TASKS:
        keys_as_features = history.event_columns if history else []
        plain = {name: _as_category(columns[name]) for name in keys_as_features if name in schema.names}
        schema = enrich(schema, columns | plain, [*map(to_text, classes.labels)], later_by, is_log=bool(history))
    if history:
        history = with_inputs(history, schema, list(table.profile.by_name()))

    y = _targets(plan.task, columns, request.target, classes, plan.games)
    if plan.task in SUPERVISED_TASKS and y.min() == y.max():
        which = "after the log's warm-up" if history else "with a weight above zero"
        message = f"The rows {which} all have the same target."
        raise InvalidInputError(message, code="constant_target", field="target")
    warnings += _merged_spellings_warning(schema, columns, request.target, classes)

    keys = _fold_keys(columns, fold_column, history)
    if keys is not None and plan.time_notation:
        keys = to_seconds(keys, plan.time_notation)
    sample = _make_sample(plan.task, schema, columns, y, classes, request, keys)
    sample = replace(sample, derived=derived_columns(schema, columns, later_by))
    return TrainingData(
        request, columns, file_rows, schema, classes.labels, sample, warnings, history, warm_up, later_by
    )


def load_evaluation_data(
    table: Table,
    predictor: Predictor,
    request: EvaluationRequest,
    fold_column: str | None,
    games: Games | None,
    values_of: ValuesOf,
) -> TrainingData:
    schema = predictor.schema
    history = predictor.history
    classes = Classes(predictor.labels, predictor.positive)
    names = [*predictor.inputs.names, fold_column, history.label_time.name if history and history.label_time else None]
    present = table.profile.by_name()
    usable = _read(table, request, predictor.target, [name for name in names if name in present], games)
    if history:
        is_fraud = _is_positive(usable.all_rows[str(predictor.target)], classes)
        usable = usable.in_log(Log.of(history, usable.all_rows, is_fraud, alone=False), values_of)
    columns, file_rows, warnings, _ = usable
    y = _targets(predictor.task, columns, predictor.target, classes, games)
    keys = _fold_keys(columns, fold_column, history)
    sample = _make_sample(predictor.task, schema, columns, y, classes, request, keys)
    warnings += _unseen_level_warnings(schema, sample)
    return TrainingData(request, columns, file_rows, schema, classes.labels, sample, warnings, history)


def _read(
    table: Table, request: EvaluationRequest, target: str | None, names: Sequence[str | None], games: Games | None
) -> _UsableRows:
    """Those columns, and the ones that the request and the target need. Games come in the order of play."""
    outcomes = [] if target is None else [target]
    others = [name for group in evaluation_columns(request).values() for name in group]
    if games:
        outcomes = games.outcomes
        others += games.other_columns
    estimates = [] if games or target is None else estimate_columns(target, table.profile.by_name())
    needed = [name for name in dict.fromkeys([*outcomes, *names, *others, *estimates]) if name is not None]
    columns = dict(zip(needed, table.series(needed), strict=True))

    usable, file_rows = _with_estimates(columns, str(target)) if estimates else (columns, np.arange(table.profile.rows))
    is_usable = np.ones(len(file_rows), dtype=bool)
    for name in outcomes:
        is_usable &= ~np.isnan(usable[name].values)
    estimated = int(np.count_nonzero(np.diff(file_rows) == 0))
    warnings = list(_label_warnings(table.profile.rows, int(is_usable.sum()) - estimated, estimated, outcomes))
    if request.weight_column is not None:
        is_usable &= usable[request.weight_column].values > 0
    rows = np.flatnonzero(is_usable)
    if not len(rows):
        raise InvalidInputError("No row has both a label and a weight above zero.", code="too_few_rows")

    if games:
        rows = rows[games.order(_take(usable, rows))]
    usable = _take(usable, rows) if games or not is_usable.all() else dict(usable)
    return _UsableRows(usable, file_rows[rows], warnings, columns)


def _with_estimates(columns: Columns, target: str) -> tuple[Columns, Ints]:
    """The columns of the rows that have a label or an estimate, and those rows."""
    rows, sources, weights = weighted_rows(columns, target)
    weight_column = Column(name=WEIGHT_COLUMN, type="number", missing=0, distinct=len(rows))
    changed = _take({target: columns[target]}, sources) | {WEIGHT_COLUMN: Series(weight_column, weights, ())}
    return _take(columns, rows) | changed, rows


def _label_warnings(rows: int, usable: int, estimated: int, outcomes: list[str]) -> Iterator[Notice]:
    if rows > usable:
        message = f"{rows - usable:,} rows have no {format_list(outcomes)} and were left out."
        yield Notice(code="missing_labels", message=message)
    if estimated:
        message = (
            f"{estimated:,} of {usable:,} rows were blocked and have no label, so they count by the score that they "
            "were given. The figures lean on that, and favour the model that gave it."
        )
        yield Notice(code="estimated_labels", message=message)


def _as_category(series: Series) -> Series:
    """A key of history is read as one, whatever its text looks like."""
    is_text = series.column.type == "text"
    return series._replace(column=series.column.model_copy(update={"type": "category"})) if is_text else series


def _identity(feature: Encoder, series: Series) -> Floats:
    """Numbers that tell a column's values apart, and that nothing learnt can change."""
    if isinstance(feature, TextEncoder):
        return series.map(lambda text: crc32(to_text(text).encode()))
    return feature.cells(series)


def _take(columns: Columns, rows: Ints) -> Columns:
    return {name: series._replace(values=series.values[rows]) for name, series in columns.items()}


def _fit_schema(plan: Plan, columns: Columns, history: History | None) -> Schema:
    if plan.games:
        return plan.games.schema(columns)
    if history:
        return fit_schema(history, plan.features, columns)
    encoders: dict[str, Encoder] = {name: fit_encoder(columns[name]) for name in plan.features}
    if plan.time_notation and plan.event_time in encoders:
        decimal = columns[plan.event_time].column.decimal
        encoders[plan.event_time] = NumericDateEncoder(plan.event_time, decimal, plan.time_notation)
    return Schema(tuple(encoders.values()))


def _targets(task: Task, columns: Columns, target: str | None, classes: Classes, games: Games | None) -> NDArray[Any]:
    """As `Sample.y`."""
    if games:
        return games.results_and_margins(columns)
    if target is None:
        return np.zeros(len(next(iter(columns.values())).values))
    if task == "classification":
        return _class_numbers(columns[target], classes.labels)
    if columns[target].column.type != "number":
        raise InvalidInputError(f"The target {quoted(target)} must hold numbers.", code="wrong_type")
    return columns[target].values


def _is_positive(target: Series, classes: Classes) -> Bools:
    """A row with no label is not."""
    is_positive: Bools = target.map(lambda value: find_label(value, classes.labels) == classes.positive) == 1
    return is_positive


def _class_numbers(target: Series, labels: tuple[Value, ...]) -> Ints:
    def class_number(value: Value) -> float:
        if (index := find_label(value, labels)) is None:
            message = f"The label {quoted(value)} is not one of the model's classes {format_list(labels)}."
            raise InvalidInputError(message, code="unknown_label")
        return index

    return target.map(class_number).astype(np.intp)


def _fold_keys(columns: Columns, name: str | None, history: History | None) -> Floats | None:
    """Two spellings of one card must not land in two folds."""
    if history:
        return history.seconds(input_cells(history, history.time, columns))
    if name is None:
        return None
    series = columns[name]
    return fit_encoder(series).cells(series) if series.column.type in ("category", "text") else series.values


def _make_sample(
    task: Task,
    schema: Schema,
    columns: Columns,
    y: NDArray[Any],
    classes: Classes,
    request: EvaluationRequest,
    keys: Floats | None,
) -> Sample:
    weights = np.ones(len(y)) if request.weight_column is None else columns[request.weight_column].values
    if WEIGHT_COLUMN in columns and request.weight_column != WEIGHT_COLUMN:
        weights = weights * columns[WEIGHT_COLUMN].values
    if request.base_rate:
        weights = _reweight_negatives(weights, y == classes.positive, request.base_rate)
    x = schema.transform(schema.cells([columns[name] for name in schema.names]))
    for position, feature in enumerate(schema.features):
        if type(feature) is NumberEncoder:  # its values are in the matrix now, and need not be held twice
            columns[feature.name] = columns[feature.name]._replace(values=x[:, position])
    special_task = None if task in SUPERVISED_TASKS else task
    return Sample(x, schema.levels, y, weights, len(classes.labels), classes.positive, keys, special_task)


def _reweight_negatives(weights: Floats, is_positive: NDArray[np.bool_], base_rate: float) -> Floats:
    """So that positives hold the share `base_rate` of the weight."""
    positives = weights[is_positive].sum()
    negatives = weights[~is_positive].sum()
    if not (positives and negatives):
        raise InvalidInputError("`base_rate` needs rows of both classes.", code="needs_two_classes", field="base_rate")
    factor = positives * (1 - base_rate) / (negatives * base_rate)
    return np.where(is_positive, weights, weights * factor)


def _merged_spellings_warning(schema: Schema, columns: Columns, target: str | None, classes: Classes) -> list[Notice]:
    counts = {feature.name: len(feature.levels) for feature in schema.features if isinstance(feature, CategoryEncoder)}
    if target is not None and classes.labels:
        counts[target] = len(classes.labels)
    merged = [name for name, count in counts.items() if count < len(columns[name].value_counts())]
    message = (
        f"In {format_list(merged)}, spellings that differ only in case, or as Yes and true do, count as one value. "
        "To keep a feature's apart, upload it with the type `id` and name it in `features`."
    )
    return [Notice(code="merged_spellings", message=message)] if merged else []


def _unseen_level_warnings(schema: Schema, sample: Sample) -> list[Notice]:
    warnings = []
    for position, feature in enumerate(schema.features):
        if not isinstance(feature, CategoryEncoder):
            continue
        if unseen := np.count_nonzero(sample.x[:, position] == feature.unseen):
            message = f"{unseen:,} rows have a value in {quoted(feature.name)} that training never saw."
            warnings.append(Notice(code="unseen_category", message=message))
    return warnings
