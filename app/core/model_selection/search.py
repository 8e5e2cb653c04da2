"""From training rows to one model: choose settings, a blend and a calibration on development rows, then refit.

Each learner's search and each final fit is a task, with a random stream of its own.
"""

import math
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

from numpy.random import Generator

from app.core.arrays import Ints
from app.core.blending import BlendModel, blend_outputs, blend_weights
from app.core.contract import Algorithm, Grid, Model, Params, Settings
from app.core.executor import Deadline, Executor, Result, Task, Workflow, call, gather
from app.core.metrics.predictions import Predictions
from app.core.model_selection.splits import Splitter, StratifiedFolds
from app.core.model_selection.trials import Trial, TrialResult, best_trial, sample_training_rows, try_grid
from app.core.sample import Sample, Split

# The share of the remaining time that a learner may use. The last one may use all of it.
FIRST_TIME_SHARE = 0.3  # the first learner is the cheapest, and must leave time for the stronger ones
LATER_TIME_SHARE = 0.75
# A final fit has more rows than a development split's, so it takes longer. Both are in units of one split's time.
FINAL_FIT_ALLOWANCE = 1.5  # when a learner's time is divided among its fits
FINAL_FIT_RESERVE = 1.3  # when time is held back from later learners, once the splits have been timed
NO_DEADLINE = Deadline(math.inf)


@dataclass(frozen=True)
class SearchConfig:
    """Everything that decides how rows become a model. Each fold and the served model follow the same one."""

    algorithm: Algorithm[Any]
    params: Params = field(default_factory=dict)
    validation: Splitter = field(default_factory=StratifiedFolds)
    metric: str | None = None  # what tuning optimises; None means the task's default
    calibrate: bool = True
    seconds: float = math.inf  # the time budget, for all folds and the served model together
    select: Callable[[Generator, Sample], Ints] | None = None  # the features to keep, given the training rows


@dataclass(frozen=True)
class Member:
    """A learner's best trial, and its part in the blend."""

    trial: Trial
    weight: float  # 0 if the blend leaves it out
    params: Params  # its settings, with what fitting found for those left open


@dataclass(frozen=True)
class ChoiceSummary:
    """The part of a `ModelChoice` that a report shows. It holds no predictions, so each fold can keep one."""

    algorithm: str
    params: dict[str, Any]
    is_untuned: bool
    hit_time_budget: bool


@dataclass(frozen=True)
class ModelChoice:
    """What tuning chose: settings, blend weights and calibrations, but no fitted model."""

    members: list[Member]  # one for each learner that ran
    result: TrialResult  # of the blend, or of the only member that has a weight
    is_untuned: bool = False  # there was a choice to make, but no development rows to make it on
    hit_time_budget: bool = False  # the time budget skipped a learner or stopped a fit

    @property
    def weighted_members(self) -> list[Member]:
        """The members that make up the model."""
        return [member for member in self.members if member.weight]

    @property
    def is_calibrated(self) -> bool:
        return bool(self.result.calibration) or any(member.trial.result.calibration for member in self.weighted_members)

    @property
    def summary(self) -> ChoiceSummary:
        if len(self.weighted_members) > 1:
            return ChoiceSummary("blend", {}, self.is_untuned, self.hit_time_budget)
        [member] = self.weighted_members
        return ChoiceSummary(member.trial.learner.name, dict(member.params), self.is_untuned, self.hit_time_budget)

    def refit(self, sample: Sample, rng: Generator) -> Model:
        """The same settings, weights and calibration, fitted on other rows."""
        fitted: list[Model] = []
        for member in self.weighted_members:
            learner = member.trial.learner
            fitted += learner.trainer(sample)(None, [learner.settings(**member.params)], rng)
        return self.assemble(fitted)

    def assemble(self, fitted: list[Model]) -> Model:
        """Calibrates and blends `fitted`, which holds a model for each member that has a weight."""
        members = self.weighted_members
        models = tuple(
            member.trial.result.with_calibration(model) for member, model in zip(members, fitted, strict=True)
        )
        if len(models) == 1:
            return models[0]
        names = tuple(member.trial.learner.name for member in members)
        weights = tuple(member.weight for member in members)
        return self.result.with_calibration(BlendModel(names, weights, models))


@dataclass(frozen=True)
class TunedModel:
    model: Model
    choice: ModelChoice
    trials: list[Trial]  # every candidate that was tried


class _FinalFit(NamedTuple):
    model: Model
    timed_out: bool


class _TimedTrainer:
    """A trainer with a time limit for each fit, which records whether any fit reached it."""

    def __init__(self, grid: Grid, sample: Sample, seconds_per_fit: float) -> None:
        make_trainer = grid.trainer or grid.learner.trainer
        self._trainer = make_trainer(replace(sample, seconds=seconds_per_fit))
        self._seconds_per_fit = seconds_per_fit
        self.timed_out = False

    def __call__(self, split: Split | None, candidates: Sequence[Any], rng: Generator) -> Sequence[Model]:
        started = monotonic()
        models = self._trainer(split, candidates, rng)
        self.timed_out |= monotonic() - started >= self._seconds_per_fit
        return models

    def fit_all_rows(self, settings: Settings, rng: Generator) -> _FinalFit:
        [model] = self(None, [settings], rng)
        return _FinalFit(model, self.timed_out)


@dataclass(frozen=True)
class _SearchPlan:
    """What the searches of all learners share."""

    config: SearchConfig
    grids: list[Grid]
    splits: list[Split]
    training_rows: list[Ints]  # of each split, to measure the training loss on; empty if that is not wanted
    is_untuned: bool
    grid_rngs: list[Generator]
    blend_rng: Generator


@dataclass(frozen=True)
class _GridSearch:
    """One learner's finished search, with what its final fit needs."""

    grid: Grid
    trials: list[Trial]
    best: Trial
    seconds: float  # that it took
    timed_out: bool
    seconds_per_fit: float
    final_fit_rng: Generator
    final_fit: _FinalFit | None  # a lone learner has no blend to wait for, so its trainer makes this fit at once


def tune(
    sample: Sample, config: SearchConfig, rng: Generator, *, deadline: Deadline = NO_DEADLINE, diagnose: bool = False
) -> TunedModel:
    """Runs `tuning` on all of the sample's rows, in the caller's thread."""
    [tuned] = Executor(sample).run([tuning(None, config, rng, deadline, diagnose=diagnose)])
    return tuned


def tuning(
    rows: Ints | None, config: SearchConfig, rng: Generator, deadline: Deadline, *, diagnose: bool = False
) -> Workflow[TunedModel]:
    """Searches each learner's grid on those rows (None means all), blends the best trials, and refits on the rows.

    `diagnose` also measures what only the report needs: training losses, and development scores even where there is
    nothing to choose.
    """
    plan = yield from call(on_rows(rows, _plan_search, config, rng, diagnose))
    searches = yield from _search_grids(rows, plan, deadline)
    best_trials = [search.best for search in searches]
    weights, result = yield from call(partial(_choose_blend, best_trials, config, plan.blend_rng))
    if searches[0].final_fit:
        fits = [searches[0].final_fit]
    else:
        chosen = [search for search, weight in zip(searches, weights, strict=True) if weight]
        fits = yield from gather(
            on_rows(
                rows, _fit_member, search.grid, search.best.final_settings, search.seconds_per_fit, search.final_fit_rng
            )
            for search in chosen
        )

    models = [fit.model for fit in fits]
    timed_out = any(search.timed_out for search in searches) or any(fit.timed_out for fit in fits)
    hit_time_budget = timed_out or len(searches) < len(plan.grids)
    choice = ModelChoice(_members(best_trials, weights, models), result, plan.is_untuned, hit_time_budget)
    trials = [trial for search in searches for trial in search.trials]
    return TunedModel(choice.assemble(models), choice, trials)


def on_rows(rows: Ints | None, function: Callable[..., Result], *args: object) -> Task[Result]:
    """The task `function(*args, sample)`, on those rows of the sample."""
    task = partial(function, *args)
    return task if rows is None else partial(_run_on_rows, rows, task)


def _run_on_rows(rows: Ints, task: Task[Result], sample: Sample) -> Result:
    return task(sample.take(rows))


def _plan_search(config: SearchConfig, rng: Generator, diagnose: bool, sample: Sample) -> _SearchPlan:
    grids = config.algorithm.grids(config.params, sample)
    split_rng, blend_rng, *grid_rngs = rng.spawn(2 + len(grids))
    has_choice = _has_choice(sample, config, grids)

    splits = config.validation.development_splits(sample, split_rng) if has_choice or diagnose else []
    splits = splits[-config.algorithm.max_development_splits :]
    needs_training_loss = diagnose and splits and not sample.special_task
    training_rows = sample_training_rows(sample, splits, split_rng) if needs_training_loss else []
    return _SearchPlan(config, grids, splits, training_rows, has_choice and not splits, grid_rngs, blend_rng)


def _has_choice(sample: Sample, config: SearchConfig, grids: list[Grid]) -> bool:
    """Whether development rows have anything to decide: a candidate, when to stop, or a calibration."""
    return (
        sum(len(grid.candidates) for grid in grids) > 1
        or any(grid.learner.stops_early for grid in grids)
        or (config.calibrate and sample.classes > 0)
    )


def _search_grids(rows: Ints | None, plan: _SearchPlan, deadline: Deadline) -> Workflow[list[_GridSearch]]:
    """Starts the searches in order, until less time is left than the quickest one took. The first always runs."""
    futures: list[Future[_GridSearch]] = []
    for index in range(len(plan.grids)):
        durations = [future.result().seconds for future in futures if future.done()]
        reserved_seconds = FINAL_FIT_RESERVE * sum(durations) / max(len(plan.splits), 1)  # for their final fits
        seconds_left = deadline.seconds_left() - reserved_seconds
        if futures and seconds_left < min(durations, default=0):
            break
        seconds_per_fit = _time_share(index, len(plan.grids)) * seconds_left / (len(plan.splits) + FINAL_FIT_ALLOWANCE)
        futures.append((yield on_rows(rows, _search_grid, plan, index, seconds_per_fit)))
    yield None
    return [future.result() for future in futures]


def _search_grid(plan: _SearchPlan, index: int, seconds_per_fit: float, sample: Sample) -> _GridSearch:
    started = monotonic()
    grid = plan.grids[index]
    trainer = _TimedTrainer(grid, sample, seconds_per_fit)
    search_rng, final_fit_rng = plan.grid_rngs[index].spawn(2)
    if plan.splits:
        trials = try_grid(sample, grid, trainer, plan.splits, plan.training_rows, search_rng)
        trials = _calibrate_trials(trials, plan.config)
    else:
        trials = [Trial(grid.learner, grid.fallback, TrialResult())]
    best = best_trial(trials, plan.config.metric)
    seconds = monotonic() - started
    final_fit = trainer.fit_all_rows(best.final_settings, final_fit_rng) if len(plan.grids) == 1 else None
    return _GridSearch(grid, trials, best, seconds, trainer.timed_out, seconds_per_fit, final_fit_rng, final_fit)


def _time_share(index: int, n_grids: int) -> float:
    if index == n_grids - 1:
        return 1.0
    return FIRST_TIME_SHARE if index == 0 else LATER_TIME_SHARE


def _calibrate_trials(trials: list[Trial], config: SearchConfig) -> list[Trial]:
    """Calibrates one learner's trials, so that candidates are compared as they would be served.

    The candidates of a learner that minimises log-loss can be compared as they are, so only its best is calibrated.
    """
    if not config.calibrate:
        return trials
    fits_probabilities = trials[0].learner.fits_probabilities
    to_calibrate = [best_trial(trials, config.metric)] if fits_probabilities else trials
    return [
        replace(trial, result=trial.result.calibrated(may_squash=not fits_probabilities))
        if trial in to_calibrate
        else trial
        for trial in trials
    ]


def _choose_blend(
    trials: list[Trial], config: SearchConfig, rng: Generator, sample: Sample
) -> tuple[list[float], TrialResult]:
    """From each learner's best trial, returns a weight for each and the result of their blend."""
    developments = [trial.result.development for trial in trials if trial.result.development]
    if len(trials) == 1 or not developments:  # with nothing to go by, the first learner is the safest
        return [1.0] + [0.0] * (len(trials) - 1), trials[0].result
    weights = blend_weights(developments, rng).tolist()
    if max(weights) == 1:
        return weights, trials[weights.index(1)].result

    def blend(members: list[Predictions]) -> Predictions:
        return replace(members[0], output=blend_outputs(weights, [member.output for member in members]))

    trainings = [trial.result.training for trial in trials if trial.result.training]
    result = TrialResult(blend(developments), blend(trainings) if trainings else None)
    if config.calibrate:
        result = result.calibrated(may_squash=False)
    return weights, result


def _fit_member(grid: Grid, settings: Settings, seconds: float, rng: Generator, sample: Sample) -> _FinalFit:
    return _TimedTrainer(grid, sample, seconds).fit_all_rows(settings, rng)


def _members(trials: list[Trial], weights: list[float], models: list[Model]) -> list[Member]:
    """A member for each learner's best trial. `models` holds the final fits of those that have a weight."""
    fitted_params = (model.fitted_params() for model in models)
    return [
        Member(trial, weight, {**asdict(trial.settings), **(next(fitted_params) if weight else {})})
        for trial, weight in zip(trials, weights, strict=True)
    ]
