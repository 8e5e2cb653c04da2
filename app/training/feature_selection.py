"""Which columns a model learns from."""

from collections import Counter
from functools import partial

import numpy as np

from app.core.errors import InvalidInputError, format_list, quoted
from app.core.rounding import equal_up_to_rounding
from app.registry.documents.training_request import TrainingRequest
from app.registry.documents.validation import Time
from app.tables.profile import Column, Notice
from app.training.estimates import estimate_columns

_LEFT_OUT_AS = {"id_column": "ids", "row_counter": "row counters", "constant_column": "constant"}


def choose_features(request: TrainingRequest, columns: list[Column]) -> tuple[list[str], list[Notice]]:
    """The features, and warnings about the columns that were left out. With `history`, there may be none.

    A column that the request names for validation is no feature, unless it is a time that `features` names too.
    """
    if request.features is not None:
        _check_named_features(request, request.features)
        return request.features, []

    reserved = {request.target, request.weight_column, request.validation_column, *request.exclude}
    reserved.update(estimate_columns(request.target, (column.name for column in columns)))
    reasons = {
        column.name: _reason_to_leave_out(column, request.target is not None)
        for column in columns
        if column.name not in reserved
    }
    warnings = []
    for code, description in _LEFT_OUT_AS.items():
        if names := [name for name, reason in reasons.items() if reason == code]:
            message = f"Left out as {description}: {format_list(names, 20)}. To use one, name it in `features`."
            warnings.append(Notice(code=code, message=message))
    features = [name for name, reason in reasons.items() if reason is None]
    if not (features or request.history):
        message = " ".join(["No column is left to learn from.", *(warning.message for warning in warnings)])
        raise InvalidInputError(message, code="no_features", field="features")
    return features, warnings


def _check_named_features(request: TrainingRequest, features: list[str]) -> None:
    refusal = partial(InvalidInputError, code="conflicting_fields", field="features")
    if request.exclude:
        raise refusal("Give `features` or `exclude`, not both.")
    roles = {request.weight_column: "weight", request.target: "target"}
    if not isinstance(request.validation, Time):
        roles[request.validation_column] = "validation's column"
    if taken := [name for name in features if name in roles]:
        raise refusal(f"The {roles[taken[0]]} {quoted(taken[0])} cannot also be one of the `features`.")
    if repeated := [name for name, count in Counter(features).items() if count > 1]:
        raise refusal(f"`features` names {format_list(repeated)} twice.")


def _reason_to_leave_out(column: Column, has_target: bool) -> str | None:
    """As a warning's code. Text is scored by its target, and without one it is only a category or an id."""
    is_unscored_text = column.type == "text" and not has_target
    if column.type == "id" or (is_unscored_text and not column.common):
        return "id_column"
    if column.counter:
        return "row_counter"
    is_constant = not column.distinct or (has_one_value(column) and not column.missing)
    return "constant_column" if is_constant else None


def has_one_value(column: Column) -> bool:
    if column.type == "number" and column.distinct and not column.whole:
        return bool(equal_up_to_rounding(np.array([column.min], float), np.array([column.max], float))[0])
    return column.distinct < 2
