"""From training rows to one model: choose settings and a calibration on development rows, then refit."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.contract import Algorithm, Grid, Learner, Model, Params, Settings, Trainer
from app.core.evaluation.calibration import Calibration, calibrate
from app.core.evaluation.classification import ClassPredictions
from app.core.evaluation.predictions import Predictions
from app.core.evaluation.splits import Split, Stratified, Validation, stratified_subset
from app.core.evaluation.tasks import judge
from app.core.sample import Sample

MOST_TRAINING_ROWS_SCORED = 20_000


@dataclass(frozen=True)
class Recipe:
    """Everything that decides how rows become a model. Each fold and the served model follow the same one."""

    algorithm: Algorithm[Any]
    params: Params = field(default_factory=dict)
    validation: Validation = field(default_factory=Stratified)
    metric: str | None = None  # by default the task's own
    calibrate: bool = True


@dataclass(frozen=True)
class Trial:
    learner: Learner[Any]
    settings: Settings
    calibration: Calibration | None = None
    score: float = np.nan  # the recipe's metric on development rows
    development_loss: float = np.nan
    training_loss: float = np.nan
    is_fallback: bool = False  # there was a choice to make, but no development rows to make it on

    def fit(self, trainer: Trainer[Any], rng: Generator) -> Model:
        [model] = trainer(None, [self.settings], rng)
        return self.calibration.wrap(model) if self.calibration else model


@dataclass(frozen=True)
class Tuned:
    model: Model
    chosen: Trial
    trials: list[Trial]
    developments: list[Predictions]  # each trial's predictions for the development rows, if there were any

    @property
    def development(self) -> Predictions | None:
        return next((p for trial, p in zip(self.trials, self.developments, strict=False) if trial is self.chosen), None)


def tune(sample: Sample, recipe: Recipe, rng: Generator, *, diagnose: bool = False) -> Tuned:
    """`diagnose` also measures what no choice depends on: training losses, and a lone candidate."""
    grids = recipe.algorithm.grids(recipe.params, sample)
    search_rng, fit_rng = rng.spawn(2)
    has_choice = sum(len(grid.candidates) for grid in grids) > 1 or (recipe.calibrate and sample.classes)
    splits = recipe.validation.development(sample, search_rng) if has_choice or diagnose else []
    trainers = {grid.learner.name: grid.learner.trainer(sample) for grid in grids}
    if not splits:
        chosen = Trial(grids[0].learner, grids[0].fallback, is_fallback=bool(has_choice))
        return Tuned(chosen.fit(trainers[chosen.learner.name], fit_rng), chosen, [chosen], [])

    results = []
    for grid in grids:
        predictions = _predict_splits(sample, grid, trainers[grid.learner.name], splits, search_rng, diagnose)
        results += _judge_grid(grid, *predictions, recipe)
    chosen, _ = results[_best(results, recipe)]
    model = chosen.fit(trainers[chosen.learner.name], fit_rng)
    return Tuned(model, chosen, [trial for trial, _ in results], [predictions for _, predictions in results])


def _predict_splits(
    sample: Sample, grid: Grid, trainer: Trainer[Any], splits: list[Split], rng: Generator, diagnose: bool
) -> tuple[list[Predictions], list[Predictions]]:
    """Each candidate's predictions for development rows and, to diagnose, for rows that it was fitted on."""
    held_out: list[tuple[Floats, Ints]] = []
    seen: list[tuple[Floats, Ints]] = []
    for (train, test), fold_rng in zip(splits, rng.spawn(len(splits)), strict=True):
        models = trainer(train, grid.candidates, fold_rng)
        held_out.append((models[0].assess_together(models, sample.take(test)), test))
        if diagnose and sample.other_task is None:
            labels_only = replace(sample, x=sample.x[:, :0]).take(train)
            rows = train[stratified_subset(labels_only, MOST_TRAINING_ROWS_SCORED // len(splits), fold_rng)]
            seen.append((models[0].assess_together(models, sample.take(rows)), rows))
    return _pooled(held_out, sample), _pooled(seen, sample)


def _judge_grid(
    grid: Grid, development: list[Predictions], trained_on: list[Predictions], recipe: Recipe
) -> list[tuple[Trial, Predictions]]:
    def result(index: int, calibration: Calibration | None) -> tuple[Trial, Predictions]:
        def served(raw: Predictions) -> Predictions:
            return replace(raw, output=calibration.apply(raw.output)) if calibration else raw

        predictions = served(development[index])
        loss = predictions.loss()
        metric = recipe.metric or predictions.TUNED_BY
        score = loss if metric == predictions.LOSS else predictions.metrics()[metric]
        training_loss = served(trained_on[index]).loss() if trained_on else np.nan
        return Trial(grid.learner, grid.candidates[index], calibration, score, loss, training_loss), predictions

    results = [result(index, None) for index in range(len(development))]
    if recipe.calibrate and type(development[0]) is ClassPredictions:
        is_smooth = grid.learner.fits_probabilities
        for index in [_best(results, recipe)] if is_smooth else range(len(results)):
            raw = development[index]
            if calibration := calibrate(raw.output, raw.y, raw.weights, may_squash=not is_smooth):
                results[index] = result(index, calibration)
    return results


def _pooled(parts: list[tuple[Floats, Ints]], sample: Sample) -> list[Predictions]:
    """Each candidate's predictions over all splits."""
    if not parts:
        return []
    outputs = np.concatenate([output for output, _ in parts], axis=1)
    first = judge(outputs[0], sample, np.concatenate([rows for _, rows in parts]))
    return [replace(first, output=output) for output in outputs]


def _best(results: list[tuple[Trial, Predictions]], recipe: Recipe) -> int:
    """An undefined score loses. Ties go to the lower loss, then to the earlier trial."""
    kind = results[0][1]
    worst, best = kind.RANGES[recipe.metric or kind.TUNED_BY]
    scores = [trial.score * np.sign(worst - best) for trial, _ in results]
    return int(np.lexsort(([trial.development_loss for trial, _ in results], scores))[0])
