"""The figures that a report and an evaluation on other data have in common."""

import math
from typing import Annotated

import numpy as np
from pydantic import AfterValidator, BaseModel, Field

from app.core.arrays import Ints
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.curves import Curve, anomaly_curves, class_curves, confusion, residual_curves
from app.core.metrics.intervals import bootstrap
from app.core.metrics.predictions import Predictions
from app.core.metrics.regression import RegressionPredictions
from app.core.metrics.top_k import precision_at_k
from app.core.metrics.unlabelled import ReconstructionPredictions
from app.tables.profile import Value
from app.training.data import TrainingData

MetricValue = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]


class Interval(BaseModel):
    value: MetricValue = Field(description="Null where it is undefined.")
    low: MetricValue = Field(description="The 95% interval's lower end.")
    high: MetricValue

    @property
    def ends(self) -> tuple[float, float]:
        return math.nan if self.low is None else self.low, math.nan if self.high is None else self.high


class Metric(Interval):
    baseline: MetricValue = Field(description="What always answering the classes' shares, or the mean, scores.")
    across_folds: Interval | None = Field(
        None, description="The folds' mean, with a normal-theory interval that is never narrower than the bootstrap's."
    )


class ClassMetrics(BaseModel):
    label: Value
    rows: int
    precision: MetricValue
    recall: MetricValue
    f1: MetricValue
    roc_auc: MetricValue
    average_precision: MetricValue


class Measurement(BaseModel):
    metrics: dict[str, Metric] = Field({}, description="Over all measured rows, with bootstrap intervals.")
    per_class: list[ClassMetrics] = []
    confusion: list[list[int | float]] = Field([], description="Actual classes down, predicted across.")
    curves: dict[str, dict[str, list[MetricValue]]] = {}


def measure_metrics(predictions: Predictions, groups: Ints | None) -> dict[str, Metric]:
    baseline = predictions.baseline().metrics()
    # These are zero by definition, whatever rounding has left.
    baseline |= dict.fromkeys(baseline.keys() & {"r2", "kappa", "calibration_error", "explained_variance"}, 0.0)
    estimates = bootstrap(predictions, groups)
    return {name: Metric(**estimate._asdict(), baseline=baseline[name]) for name, estimate in estimates.items()}


def measure(predictions: Predictions, data: TrainingData, rows: Ints, groups: Ints | None) -> Measurement:
    """`predictions` are about those `rows` of the data; `groups` are of all the data."""
    metrics = measure_metrics(predictions, None if groups is None else groups[rows])
    if isinstance(predictions, RegressionPredictions):
        return Measurement(metrics=metrics, curves=as_lists(residual_curves(predictions)))
    if isinstance(predictions, ReconstructionPredictions):
        return Measurement(metrics=metrics, curves=as_lists(anomaly_curves(predictions.distances)))
    assert isinstance(predictions, ClassPredictions)

    if (top := data.request.precision_at_k) and (positive := predictions.positive) is not None:
        days, entities = data.days_and_entities(top.day, top.entity)
        estimate, by_chance = precision_at_k(
            predictions.output[:, positive], predictions.y == positive, days[rows], entities[rows], top.k
        )
        metrics["precision_at_k"] = Metric(**estimate._asdict(), baseline=by_chance)
    counts, figures = np.bincount(predictions.y, minlength=predictions.classes), predictions.per_class()
    cells = confusion(predictions)
    return Measurement(
        metrics=metrics,
        per_class=[
            ClassMetrics(label=label, rows=counts[index], **{name: values[index] for name, values in figures.items()})
            for index, label in enumerate(data.labels)
        ],
        confusion=(cells.astype(int) if np.all(cells % 1 == 0) else cells).tolist(),
        curves=as_lists(class_curves(predictions)),
    )


def as_lists(curves: dict[str, Curve]) -> dict[str, dict[str, list[float | None]]]:
    return {name: {axis: values.tolist() for axis, values in curve.items()} for name, curve in curves.items()}
