"""Which columns a model learns from."""

from collections import Counter

from app.core.errors import InvalidInputError, listed, quoted
from app.tables.profile import Column, Notice
from app.training.request import TrainingRequest


def choose_features(request: TrainingRequest, columns: list[Column]) -> tuple[list[str], list[Notice]]:
    roles = {
        request.validation_column: "validation's column",
        request.weight_column: "weight",
        request.target: "target",
    }
    if request.features is not None:
        if request.exclude:
            raise InvalidInputError("Give `features` or `exclude`, not both.")
        for name in roles.keys() & set(request.features):
            raise InvalidInputError(f"The {roles[name]} {quoted(name)} cannot also be one of the `features`.")
        if repeated := [name for name, count in Counter(request.features).items() if count > 1]:
            raise InvalidInputError(f"`features` names {listed(repeated)} twice.")
        return request.features, []

    set_aside = {*roles, *request.exclude}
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
    return "constant_column" if column.distinct + bool(column.missing) < 2 else None
