"""From training rows to one model: choose settings, a blend and a calibration on development rows, then refit."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from time import monotonic
from typing import Any

from numpy.random import Generator

from app.core.blending import BlendModel, blend_weights, mix
from app.core.contract import Algorithm, Grid, Model, Params
from app.core.metrics.predictions import Predictions
from app.core.model_selection.splits import Splitter, StratifiedFolds
from app.core.model_selection.trials import Trial, TrialResult, best_trial, sample_training_rows, try_grid
from app.core.sample import Sample, Split

# Of the time that is left, a learner may use this share, unless it is the last.
FIRST_SHARE, LATER_SHARE = 0.3, 0.75


@dataclass(frozen=True)
class SearchConfig:
    """Everything that decides how rows become a model. Each fold and the served model follow the same one."""

    algorithm: Algorithm[Any]
    params: Params = field(default_factory=dict)
    validation: Splitter = field(default_factory=StratifiedFolds)
    metric: str | None = None  # by default the task's own
    calibrate: bool = True
    seconds: float = math.inf  # for all folds and the served model together


@dataclass(frozen=True)
class Member:
    trial: Trial
    weight: float
    params: Params  # its settings, with what fitting found for those left open


@dataclass(frozen=True)
class ChoiceSummary:
    """What a report tells of a choice."""

    algorithm: str
    params: dict[str, Any]
    is_untuned: bool
    is_cut_short: bool


@dataclass(frozen=True)
class ModelChoice:
    """The best trial of each learner that ran, of which those with a weight make up the model."""

    members: list[Member]
    outcome: TrialResult
    is_untuned: bool = False  # there was a choice to make, but no development rows to make it on
    is_cut_short: bool = False

    @property
    def served(self) -> list[Member]:
        return [member for member in self.members if member.weight]

    @property
    def is_calibrated(self) -> bool:
        return any(outcome.calibration for outcome in (self.outcome, *(member.trial.outcome for member in self.served)))

    @property
    def summary(self) -> ChoiceSummary:
        first, *others = self.served
        algorithm, params = ("blend", {}) if others else (first.trial.learner.name, dict(first.params))
        return ChoiceSummary(algorithm, params, self.is_untuned, self.is_cut_short)

    def refit(self, sample: Sample, rng: Generator) -> Model:
        """The same settings, weights and calibration, fitted on other rows."""
        fitted: list[Model] = []
        for member in self.served:
            learner = member.trial.learner
            fitted += learner.trainer(sample)(None, [learner.settings(**member.params)], rng)
        return self.assemble(fitted)

    def assemble(self, fitted: list[Model]) -> Model:
        """The model to serve, from a fit of each member that has a weight."""
        models = tuple(member.trial.outcome.finish(model) for member, model in zip(self.served, fitted, strict=True))
        names, weights = zip(*((member.trial.learner.name, member.weight) for member in self.served), strict=True)
        return models[0] if len(models) == 1 else self.outcome.finish(BlendModel(names, weights, models))


@dataclass(frozen=True)
class TunedModel:
    model: Model
    choice: ModelChoice
    trials: list[Trial]


def tune(
    sample: Sample, recipe: SearchConfig, rng: Generator, *, deadline: float = math.inf, diagnose: bool = False
) -> TunedModel:
    """`diagnose` also measures what no choice depends on: training losses, and a lone candidate."""
    grids = recipe.algorithm.grids(recipe.params, sample)
    split_rng, blend_rng, *grid_rngs = rng.spawn(2 + len(grids))
    has_choice = sum(len(grid.candidates) + grid.learner.stops_early for grid in grids) > 1
    has_choice |= recipe.calibrate and sample.classes > 0
    splits = recipe.validation.development(sample, split_rng) if has_choice or diagnose else []
    splits = splits[-recipe.algorithm.max_development_splits :]
    probes = sample_training_rows(sample, splits, split_rng) if splits and diagnose and not sample.other_task else []

    # A learner's final fit takes about as long as one more split, so that much time is set aside for it.
    trials: list[Trial] = []
    winners: dict[Trial, tuple[_Timed, Generator]] = {}
    quickest, set_aside = math.inf, 0.0
    for grid, grid_rng in zip(grids, grid_rngs, strict=True):
        seconds_left = deadline - (started := monotonic()) - set_aside
        if winners and seconds_left < quickest:
            break
        share = 1.0 if grid is grids[-1] else LATER_SHARE if winners else FIRST_SHARE
        trainer = _Timed(grid, replace(sample, seconds=share * seconds_left / (len(splits) + 1.5)))
        search_rng, fit_rng = grid_rng.spawn(2)
        own = (
            _judged(try_grid(sample, grid, trainer, splits, probes, search_rng), recipe) if splits else [_untried(grid)]
        )
        trials += own
        winners[best_trial(own, recipe.metric)] = trainer, fit_rng
        quickest = min(quickest, taken := monotonic() - started)
        set_aside += 1.3 * taken / max(len(splits), 1)

    weights, outcome = _weigh(list(winners), recipe, blend_rng)
    members, models = [], list[Model]()
    for (trial, (trainer, fit_rng)), weight in zip(winners.items(), weights, strict=True):
        fitted = trainer(None, [trial.settings], fit_rng) if weight else []
        members.append(Member(trial, weight, {**asdict(trial.settings), **(fitted[0].found() if fitted else {})}))
        models += fitted
    is_cut_short = len(winners) < len(grids) or any(trainer.ran_out for trainer, _ in winners.values())
    choice = ModelChoice(members, outcome, has_choice and not splits, is_cut_short)
    return TunedModel(choice.assemble(models), choice, trials)


class _Timed:
    """A trainer that notes whether a fit used all the time that it had."""

    def __init__(self, grid: Grid, sample: Sample) -> None:
        self._trainer, self._seconds, self.ran_out = grid.learner.trainer(sample), sample.seconds, False

    def __call__(self, split: Split | None, candidates: Sequence[Any], rng: Generator) -> Sequence[Model]:
        started = monotonic()
        models = self._trainer(split, candidates, rng)
        self.ran_out |= monotonic() - started >= self._seconds
        return models


def _untried(grid: Grid) -> Trial:
    return Trial(grid.learner, grid.fallback, TrialResult())


def _judged(trials: list[Trial], recipe: SearchConfig) -> list[Trial]:
    """Candidates are compared as they would be served, so calibrated."""
    if not recipe.calibrate:
        return trials
    is_smooth = trials[0].learner.fits_probabilities
    wanted = [best_trial(trials, recipe.metric)] if is_smooth else trials
    return [
        replace(trial, outcome=trial.outcome.calibrated(may_squash=not is_smooth)) if trial in wanted else trial
        for trial in trials
    ]


def _weigh(winners: list[Trial], recipe: SearchConfig, rng: Generator) -> tuple[list[float], TrialResult]:
    developments = [trial.outcome.development for trial in winners if trial.outcome.development]
    if len(winners) == 1 or not developments:  # with nothing to go by, the first is the safest
        return [1.0] + [0.0] * (len(winners) - 1), winners[0].outcome
    weights = blend_weights(developments, rng).tolist()
    if max(weights) == 1:
        return weights, winners[weights.index(1)].outcome

    def mixed(parts: list[Predictions]) -> Predictions | None:
        return replace(parts[0], output=mix(weights, [part.output for part in parts])) if parts else None

    outcome = TrialResult(
        mixed(developments), mixed([trial.outcome.training for trial in winners if trial.outcome.training])
    )
    return weights, outcome.calibrated(may_squash=False) if recipe.calibrate else outcome
