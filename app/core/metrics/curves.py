"""The confusion matrix and the curves of a report."""

import numpy as np

from app.core.arrays import Floats, cross_sums, ratio
from app.core.metrics.classification import CALIBRATION_BINS, ClassPredictions
from app.core.metrics.regression import RegressionPredictions

MAX_POINTS = 200

Curve = dict[str, Floats]


def confusion(predictions: ClassPredictions) -> Floats:
    """A row for each actual class and a column for each predicted one."""
    shape = predictions.classes, predictions.classes
    return cross_sums(predictions.y, predictions.output.argmax(axis=1), predictions.weights, shape)


def residual_curves(predictions: RegressionPredictions) -> dict[str, Curve]:
    """Rows at even steps from the lowest prediction to the highest."""
    order = np.argsort(predictions.output[:, 0])[:: 1 + len(predictions.y) // (2 * MAX_POINTS)]
    return {"residuals": {"predicted": predictions.output[order, 0], "residual": predictions.residuals[order]}}


def anomaly_curves(scores: Floats) -> dict[str, Curve]:
    """The score that each share of the rows stays within, for choosing an alarm's threshold."""
    shares = np.array([0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.99, 0.999, 1.0])
    return {"anomaly": {"share": shares, "score": np.quantile(scores, shares)}}


def class_curves(predictions: ClassPredictions) -> dict[str, Curve]:
    """With more than two classes, ROC and precision-recall pool every (row, class) pair."""
    judged = predictions.judged
    scores = predictions.scores[:, judged].ravel()
    order = predictions.order(judged[0]) if len(judged) == 1 else np.argsort(-scores)
    scores, weights = scores[order], np.repeat(predictions.weights, len(judged))[order]
    is_member = (predictions.y[:, None] == judged).ravel()[order]
    ends = np.flatnonzero(np.diff(scores, append=-1.0))  # tied scores form one step
    caught, false_alarms = np.cumsum(weights * is_member)[ends], np.cumsum(weights * ~is_member)[ends]
    recall, false_rate = ratio(caught, caught[-1]), ratio(false_alarms, false_alarms[-1])

    travelled = np.nan_to_num(recall) + np.nan_to_num(false_rate)
    kept = np.unique(np.searchsorted(travelled, np.linspace(0, travelled[-1], MAX_POINTS)))
    thresholds = scores[ends][kept] if predictions.ranking is None else np.full(len(kept), np.nan)
    return {
        "roc": {
            "threshold": np.append(np.nan, thresholds),
            "false_positive_rate": np.append(0.0, false_rate[kept]),
            "true_positive_rate": np.append(0.0, recall[kept]),
        },
        "precision_recall": {
            "threshold": thresholds,
            "precision": ratio(caught, caught + false_alarms)[kept],
            "recall": recall[kept],
        },
        "calibration": _reliability(predictions),
    }


def _reliability(predictions: ClassPredictions) -> Curve:
    stated, came_true, bins = predictions.confidence()
    rows = np.bincount(bins, minlength=CALIBRATION_BINS)
    weight, predicted, observed = (
        np.bincount(bins, predictions.weights * values, CALIBRATION_BINS)[rows > 0]
        for values in (1.0, stated, came_true)
    )
    return {
        "predicted": ratio(predicted, weight),
        "observed": ratio(observed, weight),
        "rows": rows[rows > 0].astype(np.float64),
    }
