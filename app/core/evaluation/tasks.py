"""Which kind of `Predictions` measures which task."""

from app.core.arrays import Floats, Ints
from app.core.contract import Task
from app.core.evaluation.classification import ClassPredictions
from app.core.evaluation.predictions import Predictions
from app.core.evaluation.regression import ValuePredictions
from app.core.sample import Sample

MEASURED_BY: dict[Task, type[Predictions]] = {"classification": ClassPredictions, "regression": ValuePredictions}


def judge(output: Floats, sample: Sample, rows: Ints | slice = slice(None)) -> Predictions:
    """A model's output for those rows of the sample, beside their truth."""
    if sample.classes:
        return ClassPredictions(output, sample.y[rows], sample.weights[rows], sample.positive)
    return ValuePredictions(output, sample.y[rows], sample.weights[rows])
