"""Predictions as named arrays, with no Python object for each row."""

import numpy as np

from app.api.protocols.tensors import Array
from app.core.arrays import Floats
from app.core.errors import InvalidInputError, quoted, suggestion
from app.scoring.predictor import Predictor


def outputs(predictor: Predictor, cells: Floats) -> dict[str, Array]:
    output = np.asarray(predictor.output(cells), np.float64)
    match predictor.task:
        case "classification":
            labels = np.array(predictor.labels, object if isinstance(predictor.labels[0], str) else None)
            return {"predict": labels.take(output.argmax(axis=1)), "predict_proba": output}
        case "regression":
            value, (below, above) = output[:, 0], predictor.margins
            return {"predict": value, "low": value + below, "high": value + above}
        case "clustering":
            return {"predict": output[:, 0].astype(np.int64), "distance": output[:, 1]}
        case "projection":
            return {"predict": output[:, :-1], "reconstruction_error": output[:, -1]}
        case "rating":
            return {"predict": output[:, 1], "predict_proba": output}


def chosen(arrays: dict[str, Array], name: str) -> Array:
    if name not in arrays:
        raise InvalidInputError(f"This model has no output {quoted(name)}. {suggestion('', arrays)}")
    return arrays[name]
