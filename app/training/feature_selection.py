"""Which columns a model learns from."""

from collections import Counter

import numpy as np

from app.core.errors import InvalidInputError, listed, quoted
from app.core.rounding import are_equal
from app.registry.documents.training_request import TrainingRequest
from app.registry.documents.validation import Time
from app.tables.profile import Column, Notice


def choose_features(request: TrainingRequest, columns: list[Column]) -> tuple[list[str], list[Notice]]:
    """A column that the request names for validation is no feature, unless it is a time that `features` names too."""
    roles = {request.weight_column: "weight", request.target: "target"}
    if not isinstance(request.validation, Time):
        roles[request.validation_column] = "validation's column"
    if request.features is not None:
        if request.exclude:
            raise InvalidInputError("Give `features` or `exclude`, not both.")
        for name in roles.keys() & set(request.features):
            raise InvalidInputError(f"The {roles[name]} {quoted(name)} cannot also be one of the `features`.")
        if repeated := [name for name, count in Counter(request.features).items() if count > 1]:
            raise InvalidInputError(f"`features` names {listed(repeated)} twice.")
        return request.features, []

    set_aside = {*roles, request.validation_column, *request.exclude}
    verdicts = {column.name: _uselessness(column) for column in columns if column.name not in set_aside}
    warnings = [
        Notice(code=code, message=f"Left out as {what}: {listed(names, most=20)}. To use one, name it in `features`.")
        for code, what in [("id_column", "ids"), ("row_counter", "row counters"), ("constant_column", "constant")]
        if (names := [name for name, verdict in verdicts.items() if verdict == code])
    ]
    if not (features := [name for name, verdict in verdicts.items() if verdict is None]):
        raise InvalidInputError(" ".join(["No column is left to learn from.", *(w.message for w in warnings)]))
    return features, warnings


def _uselessness(column: Column) -> str | None:
    if column.type == "id":
        return "id_column"
    if column.counter:
        return "row_counter"
    is_constant = not column.distinct or (has_one_value(column) and not column.missing)
    return "constant_column" if is_constant else None


def has_one_value(column: Column) -> bool:
    if column.type == "number" and column.distinct and not column.whole:
        return bool(are_equal(np.array([column.min], float), np.array([column.max], float))[0])
    return column.distinct < 2
