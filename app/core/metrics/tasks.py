"""Which kind of `Predictions` measures which task."""

from app.core.arrays import Floats, Ints
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.games import Forecasts
from app.core.metrics.predictions import Predictions
from app.core.metrics.regression import ValuePredictions
from app.core.metrics.unlabelled import Approximations, Assignments
from app.core.sample import Sample, Task

MEASURED_BY: dict[Task, type[Predictions]] = {
    "classification": ClassPredictions,
    "regression": ValuePredictions,
    "clustering": Assignments,
    "projection": Approximations,
    "rating": Forecasts,
}
UNLABELLED: tuple[Task, ...] = ("clustering", "projection")


def judge(output: Floats, sample: Sample, rows: Ints | slice = slice(None)) -> Predictions:
    """A model's output for those rows of the sample, beside their truth."""
    y, weights = sample.y[rows], sample.weights[rows]
    match sample.task:
        case "classification":
            return ClassPredictions(output, y, weights, sample.positive)
        case "rating":
            return Forecasts.of(output, y[:, 0], weights)
    return MEASURED_BY[sample.task](output, y, weights)
