"""Turns a request and its data set's profile into a plan, so that a mistake is refused before any job is queued."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from app.core.algorithms.catalogue import CATALOGUE
from app.core.algorithms.pca import PcaSettings
from app.core.algorithms.staged import PcaPipeline
from app.core.contract import Algorithm
from app.core.errors import InvalidInputError, did_you_mean, format_list, quoted
from app.core.metrics.tasks import PREDICTIONS_BY_TASK, UNSUPERVISED_TASKS
from app.core.model_selection.search import SearchConfig
from app.core.model_selection.splits import InSample, Splitter, StratifiedFolds
from app.core.sample import Task
from app.features.numeric_dates import Notation, find_notation
from app.registry.documents.training_request import PcaStep, TrainingRequest
from app.registry.documents.validation import Holdout, KFold, Time, Validation
from app.settings import Settings
from app.tables.profile import Column, Notice, Profile
from app.training.checks import check_evaluation_request, check_fields_name_columns, evaluation_columns
from app.training.event_time import date_columns, find_event_time
from app.training.feature_selection import choose_features
from app.training.games import Games
from app.training.history.plan import HistoryPlan, log_span, plan_history, unused_history_warning
from app.training.params import check_search_size, checked_params
from app.training.size import check_size
from app.training.targets import SUPERVISED_TASKS, check_classes, infer_task

AUTO_SECONDS = 60
# The shares of `time_budget` that the search gets. The rest is for reading the table and writing the report.
SEARCH_SHARE = 0.85
SEARCH_SHARE_WITH_LEARNING_CURVE = 0.4


@dataclass(frozen=True)
class Plan:
    request: TrainingRequest
    task: Task
    search: SearchConfig
    features: list[str]
    validation: Validation  # as it was asked for, or as it was chosen
    warnings: list[Notice] = field(default_factory=list)
    event_time: str | None = None  # the table's, whether or not the folds go by it
    time_notation: Notation | None = None  # set if the folds go by an event time that holds dates as numbers
    games: Games | None = None
    history: HistoryPlan | None = None

    @property
    def fold_column(self) -> str | None:
        """The column of groups, times or folds that validation goes by."""
        column: str | None = getattr(self.validation, "column", None)
        return column

    @property
    def has_random_folds(self) -> bool:
        return isinstance(self.validation, KFold | Holdout) and self.task in SUPERVISED_TASKS

    def with_random_folds(self) -> Self:
        search = replace(self.search, validation=StratifiedFolds())
        return replace(self, search=search, validation=KFold(), event_time=None)


def make_plan(request: TrainingRequest, profile: Profile, settings: Settings) -> Plan:
    columns = profile.by_name()
    _check_column_roles(request, columns)
    params = checked_params(request.algorithm, request.params)
    check_search_size(request.algorithm, params, settings)
    target = None if request.target is None else columns[request.target]
    task = infer_task(request, target)
    classes = check_classes(request, target, settings) if target and task == "classification" else 0
    check_evaluation_request(request, columns, classes)
    _check_metric(request, task)
    if request.history:
        return _plan_with_history(request, plan_history(request, request.history, profile, classes), profile, settings)
    if task == "rating":
        games = Games(request, columns)
        search = SearchConfig(CATALOGUE[request.algorithm], params, games.splitter, request.metric, calibrate=False)
        return Plan(request, task, search, games.features, request.validation or KFold(), games=games)

    other_columns = [column for column in profile.columns if column.name not in (request.target, request.weight_column)]
    event_time = find_event_time(other_columns, profile.rows)
    validation = _choose_validation(request, task, event_time)
    rows = profile.rows - (target.missing if target else 0)
    folds = getattr(validation, "folds", 0)
    _check_enough_rows(rows, folds)

    notation = None
    if isinstance(validation, Time) and event_time and request.validation_column is None:
        notation = find_notation(columns[event_time])
        if notation:  # its numbers will be read as dates, so a `gap` has a unit
            columns[event_time] = columns[event_time].model_copy(update={"type": "datetime"})
    splitter: Splitter = validation.build(columns)
    if task in UNSUPERVISED_TASKS:
        splitter = InSample(splitter)

    features, warnings = choose_features(request, profile.columns)
    check_size(request, rows, len(features), folds, settings)
    if request.validation is None and task in SUPERVISED_TASKS and event_time is None:
        warnings += _unused_dates_warning(other_columns)
    if classes == 2:
        warnings += unused_history_warning(other_columns, profile.rows)
    search = SearchConfig(_algorithm(request), params, splitter, request.metric, request.calibrate, _seconds(request))
    return Plan(request, task, search, features, validation, warnings, event_time, notation)


def _plan_with_history(request: TrainingRequest, history: HistoryPlan, profile: Profile, settings: Settings) -> Plan:
    validation, splitter = history.validation(request.validation)
    reserved = [*history.keys, history.request.label_time]
    features, warnings = choose_features(request, [column for column in profile.columns if column.name not in reserved])
    history.check_features(features)
    columns = profile.by_name()
    rows = profile.rows - columns[str(request.target)].missing
    _check_enough_rows(rows, splitter.folds)
    candidates, _ = history.candidates(log_span(history, columns))
    check_size(request, rows, len(features) + len(candidates), splitter.folds, settings)
    params = checked_params(request.algorithm, request.params)
    search = SearchConfig(_algorithm(request), params, splitter, request.metric, request.calibrate, _seconds(request))
    warnings += history.warnings()
    return Plan(request, "classification", search, features, validation, warnings, history.time, history=history)


def _check_column_roles(request: TrainingRequest, columns: Mapping[str, Column]) -> None:
    named: dict[str, list[str | None]] = {
        "target": [request.target],
        "features": [*(request.features or [])],
        "exclude": [*request.exclude],
        "validation.column": [request.validation_column],
    }
    check_fields_name_columns(named | evaluation_columns(request), columns)
    if request.target is not None and request.target in (request.validation_column, request.weight_column):
        raise InvalidInputError(
            f"The target {quoted(request.target)} cannot also weight the rows or split them.",
            code="conflicting_fields",
            field="target",
        )
    if request.precision_at_k and isinstance(request.validation, Holdout):
        raise InvalidInputError(
            "`precision_at_k` needs whole days, which `holdout` does not test. Use `time` folds.",
            code="conflicting_fields",
            field="precision_at_k",
        )


def _check_metric(request: TrainingRequest, task: Task) -> None:
    metrics = PREDICTIONS_BY_TASK[task].RANGES
    if request.metric and request.metric not in metrics:
        message = f"`metric` {request.metric!r} does not measure {task}. {did_you_mean('', metrics)}"
        raise InvalidInputError(message, code="wrong_task", field="metric")


def _check_enough_rows(rows: int, folds: int) -> None:
    min_rows = max(folds, 2)
    if rows < min_rows:
        message = f"{rows} usable rows are too few for this `validation`. Upload at least {min_rows}."
        raise InvalidInputError(message, code="too_few_rows", field="validation")


def _choose_validation(request: TrainingRequest, task: Task, event_time: str | None) -> Validation:
    """Random folds flatter a model that will meet later rows, so they are the default only where there is no time."""
    requested = request.validation
    if isinstance(requested, Time) and requested.column is None:
        return requested.model_copy(update={"column": event_time})
    if requested is None and event_time and task in SUPERVISED_TASKS:
        return Time(method="time", column=event_time)
    return requested or KFold()


def _unused_dates_warning(columns: list[Column]) -> list[Notice]:
    if not (names := [column.name for column in date_columns(columns)]):
        return []
    message = (
        f"The folds are random, because {format_list(names)} did not look like the time of each row. "
        "If it is, use `time` validation by that column: random folds may flatter the model."
    )
    return [Notice(code="no_event_time", message=message)]


def _algorithm(request: TrainingRequest) -> Algorithm[Any]:
    algorithm = CATALOGUE[request.algorithm]
    if isinstance(request.pca, PcaStep):
        return PcaPipeline.of(algorithm, PcaSettings(**dict(request.pca)))
    return PcaPipeline.of(algorithm, PcaSettings(request.pca)) if request.pca else algorithm


def _seconds(request: TrainingRequest) -> float:
    budget = request.time_budget or (AUTO_SECONDS if request.algorithm == "auto" else math.inf)
    return budget * (SEARCH_SHARE_WITH_LEARNING_CURVE if request.learning_curve else SEARCH_SHARE)
