"""Checks a request against its data set's profile, so that a mistake is refused before any job is queued."""

import math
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
from app.tables.profile import Column, Notice, Profile
from app.training.features import choose_features
from app.training.games import Games
from app.training.params import checked_params
from app.training.request import MeasuringRequest, PcaStep, TrainingRequest
from app.training.size import check_size
from app.training.targets import check_classes, task_of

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
    columns = profile.by_name()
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
    task = task_of(request, target)
    if target and task == "classification":
        check_classes(request, target, settings)
    check_measuring(request, columns, classes=target.distinct if target and task == "classification" else 0)
    if request.metric and request.metric not in (metrics := MEASURED_BY[task].RANGES):
        raise InvalidInputError(f"`metric` {request.metric!r} does not measure {task}. {suggestion('', metrics)}")
    if task == "rating":
        games = Games(request, columns)
        recipe = Recipe(algorithm, params, games.validation, request.metric, calibrate=False)
        return Plan(request, task, recipe, games.features, [], games)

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
    features, warnings = choose_features(request, profile.columns)
    check_size(request, usable, len(features), settings)
    return Plan(request, task, recipe, features, warnings)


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


def _check_search_size(algorithm: str, params: Params, settings: Settings) -> None:
    choices = (params.get(item.name, item.metadata["search"]) for item in fields(CATALOGUE[algorithm].settings))
    size = math.prod(len(choice) for choice in choices if isinstance(choice, list))
    if size > settings.max_candidates:
        raise InvalidInputError(
            f"`params` makes {size:,} combinations; the limit is {settings.max_candidates} (ODDSMITH_MAX_CANDIDATES)."
        )
