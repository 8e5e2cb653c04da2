"""Which kind of `Predictions` measures which task."""

from app.core.arrays import Floats, Ints
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.games import GamePredictions
from app.core.metrics.predictions import Predictions
from app.core.metrics.regression import RegressionPredictions
from app.core.metrics.unlabelled import ClusterPredictions, ReconstructionPredictions
from app.core.sample import Sample, Task

PREDICTIONS_BY_TASK: dict[Task, type[Predictions]] = {
    "classification": ClassPredictions,
    "regression": RegressionPredictions,
    "clustering": ClusterPredictions,
    "projection": ReconstructionPredictions,
    "rating": GamePredictions,
}
UNSUPERVISED_TASKS: tuple[Task, ...] = ("clustering", "projection")


def make_predictions(output: Floats, sample: Sample, rows: Ints | slice = slice(None)) -> Predictions:
    """Pairs a model's output for those rows of the sample with their targets and weights."""
    y = sample.y[rows]
    weights = sample.weights[rows]
    match sample.task:
        case "classification":
            return ClassPredictions(output, y, weights, sample.positive)
        case "rating":
            return GamePredictions.of(output, y[:, 0], weights)
    return PREDICTIONS_BY_TASK[sample.task](output, y, weights)
