"""Checks a request against its data set's profile, so that a mistake is refused before any job is queued."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields

from app.core.algorithms.catalogue import CATALOGUE
from app.core.algorithms.pca import PcaSettings
from app.core.algorithms.staged import Projected
from app.core.contract import Params
from app.core.errors import InvalidInputError, listed, quoted, suggestion
from app.core.metrics.tasks import PREDICTIONS_BY_TASK, UNSUPERVISED_TASKS
from app.core.model_selection.search import SearchConfig
from app.core.model_selection.splits import InSample
from app.core.sample import Task
from app.registry.documents.training_request import EvaluationRequest, PcaStep, TrainingRequest
from app.registry.documents.validation import Holdout, KFold, Time, Validation
from app.settings import Settings
from app.tables.profile import Column, Notice, Profile
from app.training.event_time import find_event_time
from app.training.feature_selection import choose_features
from app.training.games import Games
from app.training.params import checked_params
from app.training.size import check_size
from app.training.targets import check_classes, task_of

AUTO_SECONDS = 60
TUNING_SHARE = 0.85  # of `time_budget`; the rest is for reading the table and writing the report


@dataclass(frozen=True)
class Plan:
    request: TrainingRequest
    task: Task
    recipe: SearchConfig
    features: list[str]
    warnings: list[Notice]
    validation: Validation  # as it was asked for, or as it was chosen
    event_time: str | None = None
    games: Games | None = None

    @property
    def key(self) -> str | None:
        """The column that the folds go by."""
        column: str | None = getattr(self.validation, "column", None)
        return column

    @property
    def is_split_at_random(self) -> bool:
        return isinstance(self.validation, KFold | Holdout) and self.task in ("classification", "regression")


def make_plan(request: TrainingRequest, profile: Profile, settings: Settings) -> Plan:
    columns = profile.by_name()
    check_columns("target", [request.target], columns)
    check_columns("features", request.features or [], columns)
    check_columns("exclude", request.exclude, columns)
    check_columns("validation.column", [request.validation_column], columns)
    if request.target is not None and request.target in (request.validation_column, request.weight_column):
        raise InvalidInputError(f"The target {quoted(request.target)} cannot also weight the rows or split them.")
    if request.precision_at_k and isinstance(request.validation, Holdout):
        raise InvalidInputError("`precision_at_k` needs whole days, which `holdout` does not test. Use `time` folds.")
    algorithm, params = CATALOGUE[request.algorithm], checked_params(request.algorithm, request.params)
    _check_search_size(request.algorithm, params, settings)
    target = None if request.target is None else columns[request.target]
    task = task_of(request, target)
    classes = check_classes(request, target, settings) if target and task == "classification" else 0
    check_evaluation_request(request, columns, classes)
    if request.metric and request.metric not in (metrics := PREDICTIONS_BY_TASK[task].RANGES):
        raise InvalidInputError(f"`metric` {request.metric!r} does not measure {task}. {suggestion('', metrics)}")
    others = [column for column in profile.columns if column.name not in (request.target, request.weight_column)]
    event_time = find_event_time(others, profile.rows)
    chosen = _choose_validation(request, task, event_time)
    if task == "rating":
        games = Games(request, columns)
        recipe = SearchConfig(algorithm, params, games.validation, request.metric, calibrate=False)
        return Plan(request, task, recipe, games.features, [], chosen, games=games)

    usable, folds = profile.rows - (target.missing if target else 0), getattr(chosen, "folds", 0)
    if usable < (least := max(folds, 2)):
        raise InvalidInputError(f"{usable} usable rows are too few for this `validation`. Upload at least {least}.")
    validation = chosen.build(columns)
    if task in UNSUPERVISED_TASKS:
        validation = InSample(validation)
    if step := request.pca:
        algorithm = Projected.of(
            algorithm, PcaSettings(**dict(step)) if isinstance(step, PcaStep) else PcaSettings(step)
        )
    budget = request.time_budget or (AUTO_SECONDS if request.algorithm == "auto" else math.inf)
    seconds = budget * (0.4 if request.learning_curve else TUNING_SHARE)
    recipe = SearchConfig(algorithm, params, validation, request.metric, request.calibrate, seconds)
    features, warnings = choose_features(request, profile.columns)
    check_size(request, usable, len(features), folds, settings)
    return Plan(request, task, recipe, features, warnings, chosen, event_time)


def _choose_validation(request: TrainingRequest, task: Task, event_time: str | None) -> Validation:
    """Random folds flatter a model that will meet later rows, so they are the default only where there is no time."""
    asked = request.validation
    if isinstance(asked, Time) and asked.column is None:
        return asked.model_copy(update={"column": event_time})
    if asked is None and event_time and task in ("classification", "regression"):
        return Time(method="time", column=event_time)
    return asked or KFold()


def check_columns(field: str, names: Sequence[str | None], columns: dict[str, Column]) -> None:
    if unknown := [name for name in names if name is not None and name not in columns]:
        raise InvalidInputError(
            f"`{field}`: the data set has no column {listed(unknown)}. {suggestion(unknown[0], columns)}"
        )


def check_evaluation_request(request: EvaluationRequest, columns: dict[str, Column], classes: int) -> None:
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
