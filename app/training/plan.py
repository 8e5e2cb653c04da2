"""Checks a request against its data set's profile, so that a mistake is refused before any job is queued."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields

from app.core.algorithms.catalogue import CATALOGUE
from app.core.contract import Params
from app.core.errors import InvalidInputError, listed, quoted, suggestion
from app.settings import Settings
from app.tables.profile import Column, Notice, Profile, Value
from app.tables.values import spelling
from app.training.params import checked_params
from app.training.request import TrainingRequest

MOST_NUMERIC_CLASSES = 20


@dataclass(frozen=True)
class Plan:
    request: TrainingRequest
    params: Params
    features: list[str]
    warnings: list[Notice]


def make_plan(request: TrainingRequest, profile: Profile, settings: Settings) -> Plan:
    columns = {column.name: column for column in profile.columns}
    mentions = {"target": [request.target], "features": request.features or [], "exclude": request.exclude}
    for field, names in mentions.items():
        if unknown := [name for name in names if name not in columns]:
            raise InvalidInputError(
                f"`{field}`: the data set has no column {listed(unknown)}. {suggestion(unknown[0], columns)}"
            )
    params = checked_params(request.algorithm, request.params)
    _check_search_size(request.algorithm, params, settings)
    _check_target(request, columns[request.target], settings)
    labelled = profile.rows - columns[request.target].missing
    if labelled < (least := max(request.validation.folds, 4)):
        raise InvalidInputError(
            f"{labelled} labelled rows are too few for {request.validation.folds} folds. Upload at least {least}."
        )
    return Plan(request, params, *_features(request, profile.columns))


def find_label(wanted: Value, labels: Sequence[Value]) -> int:
    spellings = [spelling(label) for label in labels]
    if spelling(wanted) not in spellings:
        raise InvalidInputError(f"`positive_label` {quoted(wanted)} is not one of the classes {listed(labels)}.")
    return spellings.index(spelling(wanted))


def _check_search_size(algorithm: str, params: Params, settings: Settings) -> None:
    choices = (params.get(item.name, item.metadata["search"]) for item in fields(CATALOGUE[algorithm].settings))
    size = math.prod(len(choice) for choice in choices if isinstance(choice, list))
    if size > settings.max_candidates:
        raise InvalidInputError(
            f"`params` makes {size:,} combinations; the limit is {settings.max_candidates} (ODDSMITH_MAX_CANDIDATES)."
        )


def _check_target(request: TrainingRequest, target: Column, settings: Settings) -> None:
    name = quoted(target.name)
    if target.type in ("datetime", "id"):
        raise InvalidInputError(f"The target {name} has the type {target.type}, which holds no classes.")
    if target.distinct < 2:
        raise InvalidInputError(f"The target {name} has fewer than two classes, so there is nothing to learn.")
    if (
        request.task is None
        and target.type == "number"
        and not (target.whole and target.distinct <= MOST_NUMERIC_CLASSES)
    ):
        raise InvalidInputError(
            f'The target {name} looks like a quantity. If its values are classes, set "task": "classification".'
        )
    if target.distinct > settings.max_classes:
        raise InvalidInputError(
            f"The target {name} has {target.distinct:,} classes; the limit is {settings.max_classes} "
            "(ODDSMITH_MAX_CLASSES)."
        )
    if request.positive_label is not None:
        if target.distinct > 2:
            raise InvalidInputError(f"`positive_label` needs two classes, but {name} has {target.distinct}.")
        find_label(request.positive_label, [count.value for count in target.common])


def _features(request: TrainingRequest, columns: list[Column]) -> tuple[list[str], list[Notice]]:
    if request.features is not None:
        if request.exclude:
            raise InvalidInputError("Give `features` or `exclude`, not both.")
        if request.target in request.features:
            raise InvalidInputError(f"The target {quoted(request.target)} cannot also be one of the `features`.")
        if repeated := [name for name, count in Counter(request.features).items() if count > 1]:
            raise InvalidInputError(f"`features` names {listed(repeated)} twice.")
        return request.features, []

    set_aside = {request.target, *request.exclude}
    verdicts = {column.name: _uselessness(column) for column in columns if column.name not in set_aside}
    warnings = [
        Notice(
            code=code,
            message=f"Left out as {what}: {listed(names, most=20)}. To use one, name it in `features`.",
        )
        for code, what in [
            ("id_column", "ids"),
            ("row_counter", "row counters"),
            ("constant_column", "constant"),
        ]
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
