"""The confusion matrix and the curves of a report."""

import numpy as np

from app.core.arrays import Floats, ratio, weighted_crosstab
from app.core.metrics.classification import CALIBRATION_BINS, ClassPredictions
from app.core.metrics.regression import RegressionPredictions

MAX_POINTS = 200  # bounds a curve's size in the report

Curve = dict[str, Floats]  # named coordinates, each shaped (points,)


def confusion(predictions: ClassPredictions) -> Floats:
    """A row for each actual class and a column for each predicted one."""
    shape = predictions.classes, predictions.classes
    return weighted_crosstab(predictions.y, predictions.output.argmax(axis=1), predictions.weights, shape)


def residual_curves(predictions: RegressionPredictions) -> dict[str, Curve]:
    """A residual plot, of rows taken at even intervals from the lowest prediction to the highest."""
    order = np.argsort(predictions.output[:, 0])[:: 1 + len(predictions.y) // (2 * MAX_POINTS)]
    return {"residuals": {"predicted": predictions.output[order, 0], "residual": predictions.residuals[order]}}


def anomaly_curves(scores: Floats) -> dict[str, Curve]:
    """Quantiles of the anomaly scores, for choosing an alarm's threshold."""
    shares = np.array([0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 1.0])
    return {"anomaly": {"share": shares, "score": np.quantile(scores, shares)}}


def class_curves(predictions: ClassPredictions) -> dict[str, Curve]:
    """The ROC, precision-recall and calibration curves.

    With more than two classes, the first two are micro averages: they pool every (row, class) pair.
    """
    labels = predictions.scored_classes
    scores = predictions.scores[:, labels].ravel()
    order = predictions.descending_order(labels[0]) if len(labels) == 1 else np.argsort(-scores)
    scores = scores[order]
    weights = np.repeat(predictions.weights, len(labels))[order]
    is_positive = (predictions.y[:, None] == labels).ravel()[order]
    ends = np.flatnonzero(np.diff(scores, append=-1.0))  # tied scores form one point
    true_positives = np.cumsum(weights * is_positive)[ends]
    false_positives = np.cumsum(weights * ~is_positive)[ends]
    recall = ratio(true_positives, true_positives[-1])
    false_positive_rate = ratio(false_positives, false_positives[-1])

    # Keep points that are evenly spaced along the ROC curve.
    distance = np.nan_to_num(recall) + np.nan_to_num(false_positive_rate)
    kept = np.unique(np.searchsorted(distance, np.linspace(0, distance[-1], MAX_POINTS)))
    # Percentiles within folds are no probabilities, so they cannot serve as thresholds.
    thresholds = scores[ends][kept] if predictions.ranking is None else np.full(len(kept), np.nan)
    return {
        "roc": {
            "threshold": np.append(np.nan, thresholds),
            "false_positive_rate": np.append(0.0, false_positive_rate[kept]),
            "true_positive_rate": np.append(0.0, recall[kept]),
        },
        "precision_recall": {
            "threshold": thresholds,
            "precision": ratio(true_positives, true_positives + false_positives)[kept],
            "recall": recall[kept],
        },
        "calibration": _calibration_curve(predictions),
    }


def _calibration_curve(predictions: ClassPredictions) -> Curve:
    """A reliability diagram: the mean probability and the observed rate in each bin that has rows."""
    probability, observed, bins = predictions.calibration_inputs()
    counts = np.bincount(bins, minlength=CALIBRATION_BINS)
    bin_weights = np.bincount(bins, predictions.weights, CALIBRATION_BINS)

    def bin_means(values: Floats) -> Floats:
        return ratio(np.bincount(bins, predictions.weights * values, CALIBRATION_BINS), bin_weights)[counts > 0]

    return {
        "predicted": bin_means(probability),
        "observed": bin_means(observed),
        "rows": counts[counts > 0].astype(np.float64),
    }
