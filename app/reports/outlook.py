"""Two ways in which the rows to come differ from the held-out ones: they are later, or they have new levels."""

import re
from collections.abc import Iterator

from numpy.random import Generator

from app.core.errors import quoted
from app.core.executor import Executor
from app.core.model_selection.cross_validation import CrossValidation
from app.core.model_selection.new_levels import predict_new_levels
from app.core.model_selection.splits import group_ids
from app.features.encoders import CategoryEncoder, Encoder
from app.registry.documents.metrics import Measurement, Metric
from app.registry.documents.report import Ageing, AgeingPeriod, NewLevels
from app.reports.measurement import measure_metrics
from app.scoring.predictor import Predictor
from app.scoring.reasons import importances
from app.tables.profile import Notice
from app.training.data import TrainingData
from app.training.event_time import name_words
from app.training.plan import Plan
from app.training.targets import SUPERVISED_TASKS

MIN_LEVELS = 30
MIN_IMPORTANCE = 0.1
MIN_KEPT_GAIN = 2 / 3  # of the gain over the baseline
MAX_COLUMNS = 2  # each costs up to five more fits
_ENTITY_NAME = re.compile(
    r"\b(card|cc|customer|client|user|account|terminal|merchant|shop|store|device|patient)( (no|nr|num|number|code))?$"
)


def headline_metric(classes: int) -> str:
    """The one metric that stands for a model in a sentence."""
    return {0: "r2", 2: "average_precision"}.get(classes, "accuracy")


def measure_ageing(plan: Plan, data: TrainingData, cv: CrossValidation) -> Ageing | None:
    fold = next((fold for fold in cv.folds if len(fold.ageing_periods) > 1), None)
    if fold is None or plan.task not in SUPERVISED_TASKS:
        return None
    groups = plan.search.validation.groups(data.sample)
    assert groups is not None
    periods = [
        AgeingPeriod(
            min_age=period.min_age,
            max_age=period.max_age,
            rows=len(period.rows),
            metrics=measure_metrics(period.predictions, groups[period.rows]),
        )
        for period in fold.ageing_periods
    ]
    in_seconds = (
        bool(plan.time_notation or plan.history) or data.columns[str(plan.fold_column)].column.type == "datetime"
    )
    return Ageing(train_rows=len(fold.split.train), in_seconds=in_seconds, periods=periods)


def measure_new_levels(
    plan: Plan, data: TrainingData, cv: CrossValidation, predictor: Predictor, rng: Generator, executor: Executor
) -> list[NewLevels]:
    """For the many-level columns that carry the model, where random folds put each level on both sides."""
    if not plan.has_random_folds:
        return []
    features = enumerate(data.schema.features)
    positions = {feature.name: position for position, feature in features if _has_many_levels(feature, data)}
    if not positions:
        return []
    important = [
        name for name, share in importances(predictor).items() if name in positions and share >= MIN_IMPORTANCE
    ]
    results = []
    for name in important[:MAX_COLUMNS]:
        rows, predictions = predict_new_levels(data.sample, positions[name], cv.served.choice, rng, executor)
        groups = group_ids(data.sample.x[rows, positions[name]])
        results.append(NewLevels(column=name, rows=len(rows), metrics=measure_metrics(predictions, groups)))
    return results


def _has_many_levels(feature: Encoder, data: TrainingData) -> bool:
    if isinstance(feature, CategoryEncoder):
        return len(feature.levels) >= MIN_LEVELS
    column = data.columns[feature.name].column  # trees can learn a numbered card by heart, too
    return column.whole and column.distinct >= MIN_LEVELS and bool(_ENTITY_NAME.search(name_words(column.name)))


def new_level_warnings(results: list[NewLevels], measured: Measurement, classes: int) -> Iterator[Notice]:
    """Where the figure is clearly lower, and much of the gain over the baseline is gone."""
    for result in results:
        overall = measured.metrics[headline_metric(classes)]
        new = result.metrics[headline_metric(classes)]
        if new.bounds[1] < overall.bounds[0] and _gain(new) < MIN_KEPT_GAIN * _gain(overall):
            message = (
                f"The model leans on having seen each {quoted(result.column)} before, and does much worse on new "
                "ones. If those are what it will meet, use `group` validation by that column."
            )
            yield Notice(code="new_levels", message=message)


def _gain(metric: Metric) -> float:
    return (metric.value or 0) - (metric.baseline or 0)
