"""What each task predicts. JSON answers, CSV files and the protocols' tensors all take their columns from here."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from app.core.arrays import Floats
from app.scoring.predictor import Predictor
from app.scoring.wire import WireStruct
from app.tables.profile import Value

Array = NDArray[Any]
Label = Annotated[Value, Meta(description="The likeliest class, as the data gave it.")]
Probabilities = Annotated[dict[str, float], Meta(description="By the class's name.")]


class Reason(WireStruct):
    """How much one feature moved the raw score."""

    feature: str
    value: Annotated[Value | None, Meta(description="As it was sent, or as history gave it.")]
    contribution: float
    description: Annotated[str | None, Meta(description="A history feature, in words.")] = None


class Neighbour(WireStruct):
    """A training row that voted."""

    row: Annotated[int, Meta(description="In the training file, from 0.")]
    distance: float


class BasePrediction(WireStruct, kw_only=True):
    """The fields that `"explain": true` adds. A subclass's own fields are its task's columns, and come first."""

    raw_score: Annotated[
        float | None, Meta(description="Log-odds, or the value or distance: `base` plus all reasons.")
    ] = None
    base: Annotated[float | None, Meta(description="The raw score of the model's example row.")] = None
    reasons: Annotated[list[Reason] | None, Meta(description="One for each feature, the largest first.")] = None
    neighbours: Annotated[list[Neighbour] | None, Meta(description="For `knn`: the rows that voted.")] = None


class BinaryPrediction(BasePrediction):
    """From a classifier of two classes."""

    label: Label
    score: Annotated[float, Meta(description="The positive label's probability.")]
    probabilities: Probabilities


class MulticlassPrediction(BasePrediction):
    """From a classifier of more than two classes."""

    label: Label
    probabilities: Probabilities


class RegressionPrediction(BasePrediction):
    """From a regression."""

    value: float
    low: Annotated[float, Meta(description="The prediction interval's lower end. The report gives its level.")]
    high: Annotated[float, Meta(description="Its upper end.")]


class ClusterPrediction(BasePrediction):
    """From a clustering."""

    cluster: int
    distance: Annotated[float, Meta(description="From the cluster's centre, in prepared features: an anomaly score.")]


class ProjectionPrediction(BasePrediction):
    """From a projection."""

    components: list[float]
    reconstruction_error: Annotated[
        float, Meta(description="The distance that the components leave: an anomaly score.")
    ]


class RatingPrediction(BasePrediction):
    """From a rating of players or teams."""

    probability: Annotated[float, Meta(description="That the first side wins.")]


Prediction = (
    BinaryPrediction
    | MulticlassPrediction
    | RegressionPrediction
    | ClusterPrediction
    | ProjectionPrediction
    | RatingPrediction
)


def predict(predictor: Predictor, cells: Floats) -> list[Prediction]:
    """A prediction for each row of `cells`."""
    output = predictor.output(cells)
    labels = predictor.labels
    positive = predictor.positive
    if positive is not None:  # the hottest path: for one row, going through columns takes three times as long
        first, second = predictor.class_names
        return [
            BinaryPrediction(labels[row[1] > row[0]], row[positive], {first: row[0], second: row[1]})
            for row in output.tolist()
        ]
    prediction_type, arrays = _type_and_columns(predictor, output)
    columns = [array.tolist() for array in arrays]
    if prediction_type is MulticlassPrediction:
        names = predictor.class_names
        return [
            MulticlassPrediction(labels[position], dict(zip(names, row, strict=True)))
            for position, row in zip(*columns, strict=True)
        ]
    return list(map(prediction_type, *columns))


def prediction_columns(predictor: Predictor, output: Floats) -> dict[str, Array]:
    """The predictions for `Predictor.output` as an array for each field, with no Python object for each row.

    `label` holds positions in `Predictor.labels`. `probabilities` and `components` are matrices.
    """
    prediction_type, arrays = _type_and_columns(predictor, output)
    return dict(zip(prediction_type.__struct_fields__, arrays, strict=False))


def _type_and_columns(predictor: Predictor, output: Floats) -> tuple[type[Prediction], tuple[Array, ...]]:
    """The task's kind of prediction, and an array for each of its own fields, in their order."""
    match predictor.task:
        case "classification":
            if predictor.positive is None:
                return MulticlassPrediction, (output.argmax(1), output)
            return BinaryPrediction, (output.argmax(1), output[:, predictor.positive], output)
        case "regression":
            value = output[:, -1]
            if predictor.interval is None:  # no row could be held out
                return RegressionPrediction, (value, value + np.nan, value + np.nan)
            scales = output[:, 0] if predictor.interval.root_scale else None
            return RegressionPrediction, (value, *predictor.interval.around(value, scales))
        case "clustering":
            return ClusterPrediction, (output[:, 0].astype(np.int64), output[:, 1])
        case "projection":
            return ProjectionPrediction, (output[:, :-1], output[:, -1])
        case "rating":
            return RatingPrediction, (output[:, 1],)
