"""From training rows to one model: choose settings, a blend and a calibration on development rows, then refit."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from time import monotonic
from typing import Any

from numpy.random import Generator

from app.core.arrays import Ints
from app.core.blending import BlendModel, blend_outputs, blend_weights
from app.core.contract import Algorithm, Grid, Model, Params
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


@dataclass(frozen=True)
class SearchConfig:
    """Everything that decides how rows become a model. Each fold and the served model follow the same one."""

    algorithm: Algorithm[Any]
    params: Params = field(default_factory=dict)
    validation: Splitter = field(default_factory=StratifiedFolds)
    metric: str | None = None  # what tuning optimises; None means the task's default
    calibrate: bool = True
    seconds: float = math.inf  # the time budget, for all folds and the served model together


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


class _TimedTrainer:
    """A trainer with a time limit for each fit, which records whether any fit reached it."""

    def __init__(self, grid: Grid, sample: Sample, seconds_per_fit: float) -> None:
        self._trainer = grid.learner.trainer(replace(sample, seconds=seconds_per_fit))
        self._seconds_per_fit = seconds_per_fit
        self.timed_out = False

    def __call__(self, split: Split | None, candidates: Sequence[Any], rng: Generator) -> Sequence[Model]:
        started = monotonic()
        models = self._trainer(split, candidates, rng)
        self.timed_out |= monotonic() - started >= self._seconds_per_fit
        return models


@dataclass(frozen=True)
class _GridSearch:
    """One learner's finished search, with what its final fit needs."""

    trials: list[Trial]
    best: Trial
    trainer: _TimedTrainer
    final_fit_rng: Generator


def tune(
    sample: Sample, config: SearchConfig, rng: Generator, *, deadline: float = math.inf, diagnose: bool = False
) -> TunedModel:
    """Searches each learner's grid, blends the best trials, and fits the result on all of the sample's rows.

    `deadline` is a time of `monotonic()`. `diagnose` also measures what only the report needs: training losses, and
    development scores even where there is nothing to choose.
    """
    grids = config.algorithm.grids(config.params, sample)
    split_rng, blend_rng, *grid_rngs = rng.spawn(2 + len(grids))
    has_choice = _has_choice(sample, config, grids)

    splits = config.validation.development_splits(sample, split_rng) if has_choice or diagnose else []
    splits = splits[-config.algorithm.max_development_splits :]
    needs_training_loss = diagnose and splits and not sample.special_task
    training_rows = sample_training_rows(sample, splits, split_rng) if needs_training_loss else []

    searches = _search_grids(sample, config, grids, grid_rngs, splits, training_rows, deadline)
    weights, result = _choose_blend([search.best for search in searches], config, blend_rng)
    members, models = _fit_members(searches, weights)

    hit_time_budget = len(searches) < len(grids) or any(search.trainer.timed_out for search in searches)
    choice = ModelChoice(members, result, is_untuned=has_choice and not splits, hit_time_budget=hit_time_budget)
    trials = [trial for search in searches for trial in search.trials]
    return TunedModel(choice.assemble(models), choice, trials)


def _has_choice(sample: Sample, config: SearchConfig, grids: list[Grid]) -> bool:
    """Whether development rows have anything to decide: a candidate, when to stop, or a calibration."""
    return (
        sum(len(grid.candidates) for grid in grids) > 1
        or any(grid.learner.stops_early for grid in grids)
        or (config.calibrate and sample.classes > 0)
    )


def _search_grids(
    sample: Sample,
    config: SearchConfig,
    grids: list[Grid],
    rngs: list[Generator],
    splits: list[Split],
    training_rows: list[Ints],
    deadline: float,
) -> list[_GridSearch]:
    """Searches the grids in order, until less time is left than the quickest one took. The first always runs."""
    searches: list[_GridSearch] = []
    quickest_seconds = math.inf
    reserved_seconds = 0.0  # for the final fits of the learners so far
    for index, (grid, rng) in enumerate(zip(grids, rngs, strict=True)):
        started = monotonic()
        seconds_left = deadline - started - reserved_seconds
        if searches and seconds_left < quickest_seconds:
            break
        seconds_per_fit = _time_share(index, len(grids)) * seconds_left / (len(splits) + FINAL_FIT_ALLOWANCE)
        trainer = _TimedTrainer(grid, sample, seconds_per_fit)
        search_rng, final_fit_rng = rng.spawn(2)
        if splits:
            trials = _calibrate_trials(try_grid(sample, grid, trainer, splits, training_rows, search_rng), config)
        else:
            trials = [Trial(grid.learner, grid.fallback, TrialResult())]
        searches.append(_GridSearch(trials, best_trial(trials, config.metric), trainer, final_fit_rng))

        elapsed = monotonic() - started
        quickest_seconds = min(quickest_seconds, elapsed)
        reserved_seconds += FINAL_FIT_RESERVE * elapsed / max(len(splits), 1)
    return searches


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


def _choose_blend(trials: list[Trial], config: SearchConfig, rng: Generator) -> tuple[list[float], TrialResult]:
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


def _fit_members(searches: list[_GridSearch], weights: list[float]) -> tuple[list[Member], list[Model]]:
    """Returns a member for each search, and a model fitted on all rows for each member that has a weight."""
    members = []
    models = []
    for search, weight in zip(searches, weights, strict=True):
        params = asdict(search.best.settings)
        if weight:
            [model] = search.trainer(None, [search.best.settings], search.final_fit_rng)
            params.update(model.fitted_params())
            models.append(model)
        members.append(Member(search.best, weight, params))
    return members, models
