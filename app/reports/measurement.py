"""The metrics and curves that a report and an evaluation on other data have in common."""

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

    top_k = data.request.precision_at_k
    if top_k and predictions.positive is not None:
        days, entities = data.days_and_entities(top_k.day, top_k.entity)
        scores = predictions.output[:, predictions.positive]
        is_positive = predictions.y == predictions.positive
        estimate, baseline = precision_at_k(scores, is_positive, days[rows], entities[rows], top_k.k)
        metrics["precision_at_k"] = Metric(**estimate._asdict(), baseline=baseline)
    counts = np.bincount(predictions.y, minlength=predictions.classes)
    by_class = predictions.per_class()
    matrix = confusion(predictions)
    return Measurement(
        metrics=metrics,
        per_class=[
            ClassMetrics(label=label, rows=counts[index], **{name: values[index] for name, values in by_class.items()})
            for index, label in enumerate(data.labels)
        ],
        confusion=(matrix.astype(int) if np.all(matrix % 1 == 0) else matrix).tolist(),
        curves=as_lists(class_curves(predictions)),
    )


def as_lists(curves: dict[str, Curve]) -> dict[str, dict[str, list[float | None]]]:
    return {name: {axis: values.tolist() for axis, values in curve.items()} for name, curve in curves.items()}
