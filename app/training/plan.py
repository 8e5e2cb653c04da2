"""Checks a request against its data set's profile, so that a mistake is refused before any job is queued."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields

from app.core.algorithms.catalogue import CATALOGUE
from app.core.algorithms.pca import PcaSettings
from app.core.algorithms.staged import Projected
from app.core.contract import Params
from app.core.errors import InvalidInputError, listed, quoted, suggestion
from app.core.evaluation.search import Recipe
from app.core.evaluation.splits import InSample
from app.core.evaluation.tasks import MEASURED_BY, UNLABELLED
from app.core.sample import Task
from app.settings import Settings
from app.tables.profile import Column, Notice, Profile, Value
from app.tables.values import spelling
from app.training.games import Games
from app.training.params import checked_params
from app.training.request import MeasuringRequest, PcaStep, TrainingRequest

MOST_NUMERIC_CLASSES = 20
AUTO_SECONDS = 60
TUNING_SHARE = 0.85  # of `time_budget`; the rest is for reading the table and writing the report


@dataclass(frozen=True)
class Plan:
    request: TrainingRequest
    task: Task
    recipe: Recipe
    features: list[str]
    warnings: list[Notice]
    games: Games | None = None


def make_plan(request: TrainingRequest, profile: Profile, settings: Settings) -> Plan:
    columns = {column.name: column for column in profile.columns}
    check_columns("target", [request.target], columns)
    check_columns("features", request.features or [], columns)
    check_columns("exclude", request.exclude, columns)
    check_columns("validation.column", [request.validation_column], columns)
    if request.target is not None and request.target in (request.validation_column, request.weight_column):
        raise InvalidInputError(f"The target {quoted(request.target)} cannot also weight the rows or split them.")
    if request.precision_at_k and request.folding.method == "holdout":
        raise InvalidInputError("`precision_at_k` needs whole days, which `holdout` does not test. Use `time` folds.")
    algorithm, params = CATALOGUE[request.algorithm], checked_params(request.algorithm, request.params)
    _check_search_size(request.algorithm, params, settings)
    target = None if request.target is None else columns[request.target]
    task = _task(request, target)
    if target and task == "classification":
        _check_classes(request, target, settings)
    check_measuring(request, columns, classes=target.distinct if target and task == "classification" else 0)
    if request.metric and request.metric not in (metrics := MEASURED_BY[task].RANGES):
        raise InvalidInputError(f"`metric` {request.metric!r} does not measure {task}. {suggestion('', metrics)}")
    if task == "rating":
        games = Games(request, columns)
        return Plan(
            request, task, Recipe(algorithm, params, games.validation, request.metric, False), games.features, [], games
        )

    usable, least = profile.rows - (target.missing if target else 0), max(getattr(request.folding, "folds", 0), 2)
    if usable < least:
        raise InvalidInputError(f"{usable} usable rows are too few for this `validation`. Upload at least {least}.")
    validation = request.folding.build(columns)
    if task in UNLABELLED:
        validation = InSample(validation)
    if step := request.pca:
        algorithm = Projected.of(
            algorithm, PcaSettings(**dict(step)) if isinstance(step, PcaStep) else PcaSettings(step)
        )
    budget = request.time_budget or (AUTO_SECONDS if request.algorithm == "auto" else math.inf)
    seconds = budget * (0.4 if request.learning_curve else TUNING_SHARE)
    recipe = Recipe(algorithm, params, validation, request.metric, request.calibrate, seconds)
    return Plan(request, task, recipe, *_features(request, profile.columns))


def check_columns(field: str, names: Sequence[str | None], columns: dict[str, Column]) -> None:
    if unknown := [name for name in names if name is not None and name not in columns]:
        raise InvalidInputError(
            f"`{field}`: the data set has no column {listed(unknown)}. {suggestion(unknown[0], columns)}"
        )


def check_measuring(request: MeasuringRequest, columns: dict[str, Column], classes: int) -> None:
    check_columns("weight_column", [request.weight_column], columns)
    if request.weight_column is not None:
        weight = columns[request.weight_column]
        if weight.type != "number" or weight.missing or float(weight.min or 0) < 0 or not weight.max:
            raise InvalidInputError(
                f"`weight_column` {quoted(weight.name)} must hold numbers, none blank or negative and not all zero."
            )
    if request.precision_at_k:
        check_columns("precision_at_k", [request.precision_at_k.day, request.precision_at_k.entity], columns)
        if (day := columns[request.precision_at_k.day]).type != "datetime" and not day.whole:
            raise InvalidInputError(f"`precision_at_k.day` {quoted(day.name)} must hold dates or whole day numbers.")
    for field in ("base_rate", "precision_at_k", "positive_label"):
        if classes != 2 and getattr(request, field, None) is not None:
            raise InvalidInputError(f"`{field}` needs a target with two classes.")


def find_label(wanted: Value, labels: Sequence[Value]) -> int | None:
    """The class that a value names: 1 and "1" are one class, and so are true and "True"."""
    spellings = [spelling(label) for label in labels]
    text = spelling(wanted).lower() if isinstance(labels[0], bool) else spelling(wanted)
    return spellings.index(text) if text in spellings else None


def _check_search_size(algorithm: str, params: Params, settings: Settings) -> None:
    choices = (params.get(item.name, item.metadata["search"]) for item in fields(CATALOGUE[algorithm].settings))
    size = math.prod(len(choice) for choice in choices if isinstance(choice, list))
    if size > settings.max_candidates:
        raise InvalidInputError(
            f"`params` makes {size:,} combinations; the limit is {settings.max_candidates} (ODDSMITH_MAX_CANDIDATES)."
        )


def _task(request: TrainingRequest, target: Column | None) -> Task:
    tasks = CATALOGUE[request.algorithm].tasks
    if tasks[0] in ("classification", "regression"):
        if target is None:
            raise InvalidInputError("Name the `target` column to predict. With no labels, use `kmeans` or `pca`.")
        return _supervised_task(request, target)
    if request.task not in (None, *tasks) or request.learning_curve or request.pca:
        raise InvalidInputError(f"`{request.algorithm}` does {tasks[0]}, with no `learning_curve` or `pca` step.")
    if target and tasks[0] in UNLABELLED:
        raise InvalidInputError(f"`{request.algorithm}` takes no `target`. To leave a column out, use `exclude`.")
    return tasks[0]


def _supervised_task(request: TrainingRequest, target: Column) -> Task:
    name, tasks = quoted(target.name), CATALOGUE[request.algorithm].tasks
    if target.type in ("datetime", "id"):
        raise InvalidInputError(f"The target {name} has the type {target.type}, which cannot be predicted.")
    if target.distinct < 2:
        raise InvalidInputError(f"The target {name} has fewer than two classes or values: there is nothing to learn.")
    is_quantity = target.type == "number" and not (target.whole and target.distinct <= MOST_NUMERIC_CLASSES)
    task = request.task or ("regression" if is_quantity else "classification")
    if request.task is None and len(tasks) == 1 and (target.whole or not is_quantity):
        task = tasks[0]
    if task not in tasks:
        able = [other for other, algorithm in CATALOGUE.items() if task in algorithm.tasks]
        raise InvalidInputError(
            f"Predicting {name} is {task}, which `{request.algorithm}` does not do. "
            f"Set `task`, or use one of {listed(able, most=20)}."
        )
    if task == "regression" and target.type != "number":
        raise InvalidInputError(f"Regression needs a number as its target, but {name} has the type {target.type}.")
    return task


def _check_classes(request: TrainingRequest, target: Column, settings: Settings) -> None:
    count = f"The target {quoted(target.name)} has {target.distinct:,} classes"
    if target.distinct > settings.max_classes:
        raise InvalidInputError(f"{count}; the limit is {settings.max_classes} (ODDSMITH_MAX_CLASSES).")
    if target.distinct > (most := CATALOGUE[request.algorithm].most_classes or target.distinct):
        raise InvalidInputError(
            f'{count}, but `{request.algorithm}` takes {most}. If it is a quantity, set "task": "regression".'
        )
    labels = [entry.value for entry in target.common]
    if request.positive_label is not None and len(labels) == 2 and find_label(request.positive_label, labels) is None:
        raise InvalidInputError(
            f"`positive_label` {quoted(request.positive_label)} is not one of the classes {listed(labels)}."
        )


def _features(request: TrainingRequest, columns: list[Column]) -> tuple[list[str], list[Notice]]:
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
