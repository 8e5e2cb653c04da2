"""From training rows to one model: choose settings and a calibration on development rows, then refit."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats
from app.core.contract import Grid, Model, Settings
from app.core.evaluation.calibration import CalibratedModel, Calibration, calibrate
from app.core.evaluation.classification import LOWER_IS_BETTER, ClassPredictions
from app.core.evaluation.splits import Split, Stratified
from app.core.sample import Sample


@dataclass(frozen=True)
class Recipe:
    """Everything that decides how rows become a model. Each fold and the served model follow the same one."""

    grids: Sequence[Grid]
    validation: Stratified
    metric: str = "log_loss"
    calibrate: bool = True


@dataclass(frozen=True)
class Trial:
    grid: Grid
    settings: Settings
    development: float = np.nan  # the recipe's metric
    calibration: Calibration | None = None


@dataclass(frozen=True)
class Tuned:
    model: Model
    chosen: Trial
    trials: list[Trial]


def tune(sample: Sample, recipe: Recipe, rng: Generator) -> Tuned:
    first = recipe.grids[0]
    if recipe.calibrate or len(recipe.grids) > 1 or len(first.candidates) > 1:
        splits = recipe.validation.development(sample, rng)
        trials = [trial for grid in recipe.grids for trial in _try_grid(sample, grid, splits, recipe, rng)]
    else:
        trials = [Trial(first, first.candidates[0])]
    chosen = trials[_best(trials, recipe.metric)]
    [model] = chosen.grid.learner.fit(sample, [chosen.settings], rng)
    return Tuned(CalibratedModel(model, chosen.calibration) if chosen.calibration else model, chosen, trials)


def _try_grid(sample: Sample, grid: Grid, splits: list[Split], recipe: Recipe, rng: Generator) -> list[Trial]:
    parts = []
    for train, test in splits:
        models = grid.learner.fit(sample.take(train), grid.candidates, rng)
        parts.append(models[0].predict_together(models, sample.x.take(test, axis=0)))
    predicted = np.concatenate(parts, axis=1)
    rows = np.concatenate([split.test for split in splits])
    y, weights = sample.y[rows], sample.weights[rows]

    def score(probabilities: Floats) -> float:
        return ClassPredictions(probabilities, y, weights, sample.positive).metric(recipe.metric)

    trials = [Trial(grid, settings, score(p)) for settings, p in zip(grid.candidates, predicted, strict=True)]
    if recipe.calibrate:
        for index in [_best(trials, recipe.metric)] if grid.learner.fits_probabilities else range(len(trials)):
            if calibration := calibrate(predicted[index], y, weights):
                development = score(calibration.apply(predicted[index]))
                trials[index] = replace(trials[index], development=development, calibration=calibration)
    return trials


def _best(trials: list[Trial], metric: str) -> int:
    """Ties go to the earlier trial, and an undefined figure loses."""
    losses = np.array([trial.development for trial in trials]) * (1 if metric in LOWER_IS_BETTER else -1)
    return int(np.argmin(np.nan_to_num(losses, nan=np.inf)))
