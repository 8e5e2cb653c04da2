"""Two ways in which the rows to come differ from the held-out ones: they are later, or they have new levels."""

from collections.abc import Iterator

from numpy.random import Generator

from app.core.errors import quoted
from app.core.model_selection.cross_validation import Cores, CrossValidation
from app.core.model_selection.new_levels import predict_new_levels
from app.core.model_selection.splits import group_ids
from app.features.encoders import CategoryEncoder
from app.registry.documents.metrics import Measurement
from app.registry.documents.report import Ageing, AgeingPeriod, NewLevels
from app.reports.measurement import measure_metrics
from app.scoring.predictor import Predictor
from app.scoring.reasons import importances
from app.tables.profile import Notice
from app.training.data import TrainingData
from app.training.plan import Plan

MIN_LEVELS = 30
MIN_IMPORTANCE = 0.1
MIN_KEPT_GAIN = 2 / 3
MAX_COLUMNS = 2  # each costs up to five more fits


def headline_metric(classes: int) -> str:
    """The one figure that stands for a model in a sentence."""
    return {0: "r2", 2: "average_precision"}.get(classes, "accuracy")


def measure_ageing(plan: Plan, data: TrainingData, evaluation: CrossValidation) -> Ageing | None:
    fold = next((fold for fold in evaluation.folds if len(fold.later) > 1), None)
    if fold is None or plan.task not in ("classification", "regression"):
        return None
    groups = plan.recipe.validation.groups(data.sample)
    assert groups is not None
    periods = [
        AgeingPeriod(
            min_age=period.min_age,
            max_age=period.max_age,
            rows=len(period.rows),
            metrics=measure_metrics(period.predictions, groups[period.rows]),
        )
        for period in fold.later
    ]
    in_seconds = data.columns[str(plan.key)].column.type == "datetime"
    return Ageing(train_rows=len(fold.split.train), in_seconds=in_seconds, periods=periods)


def measure_new_levels(
    plan: Plan, data: TrainingData, evaluation: CrossValidation, predictor: Predictor, rng: Generator, cores: Cores
) -> list[NewLevels]:
    """For the many-level columns that carry the model, where random folds put each level on both sides."""
    crowded = {
        feature.name: index
        for index, feature in enumerate(data.schema.features)
        if isinstance(feature, CategoryEncoder) and len(feature.levels) >= MIN_LEVELS
    }
    if not (crowded and plan.is_split_at_random):
        return []
    carrying = [name for name, share in importances(predictor).items() if name in crowded and share >= MIN_IMPORTANCE]
    sample, results = data.sample, []
    for name in carrying[:MAX_COLUMNS]:
        rows, predictions = predict_new_levels(sample, crowded[name], evaluation.served.choice, rng, cores)
        groups = group_ids(sample.x[rows, crowded[name]])
        results.append(NewLevels(column=name, rows=len(rows), metrics=measure_metrics(predictions, groups)))
    return results


def new_level_warnings(results: list[NewLevels], measured: Measurement, classes: int) -> Iterator[Notice]:
    """Where the figure is clearly lower, and much of the gain over the baseline is gone."""
    for result in results:
        known, new = (metrics[headline_metric(classes)] for metrics in (measured.metrics, result.metrics))
        known_gain, new_gain = ((metric.value or 0) - (metric.baseline or 0) for metric in (known, new))
        if new.ends[1] < known.ends[0] and new_gain < MIN_KEPT_GAIN * known_gain:
            message = (
                f"The model leans on having seen each {quoted(result.column)} before, and does much worse on new "
                "ones. If those are what it will meet, use `group` validation by that column."
            )
            yield Notice(code="new_levels", message=message)
