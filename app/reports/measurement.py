"""The figures that a report and an evaluation on other data have in common."""

import numpy as np

from app.core.arrays import Ints
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.curves import Curve, anomaly_curves, class_curves, confusion, residual_curves
from app.core.metrics.intervals import bootstrap
from app.core.metrics.predictions import Predictions
from app.core.metrics.regression import RegressionPredictions
from app.core.metrics.top_k import precision_at_k
from app.core.metrics.unlabelled import ReconstructionPredictions
from app.registry.documents.metrics import ClassMetrics, Measurement, Metric
from app.training.data import TrainingData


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
