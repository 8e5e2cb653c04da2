"""A task's columns under the names that KServe's and MLflow's clients know from scikit-learn."""

from app.core.arrays import Floats
from app.core.errors import InvalidInputError, did_you_mean, quoted
from app.scoring.predictions import Array, prediction_columns
from app.scoring.predictor import Predictor


def output_arrays(predictor: Predictor, cells: Floats) -> dict[str, Array]:
    """`predict` is the task's first column. A model of probabilities adds `predict_proba`, others their columns."""
    output = predictor.output(cells)
    columns = prediction_columns(predictor, output)
    first = columns.pop(next(iter(columns)))
    if predictor.task == "classification":
        return {"predict": predictor.label_array.take(first), "predict_proba": output}
    if predictor.task == "rating":
        return {"predict": first, "predict_proba": output}
    return {"predict": first, **columns}


def select_output(arrays: dict[str, Array], name: str, field: str) -> Array:
    """`field` is where the request gave the name."""
    if name not in arrays:
        message = f"This model has no output {quoted(name)}. {did_you_mean('', arrays)}"
        raise InvalidInputError(message, code="unknown_output", field=field)
    return arrays[name]
