"""Tries a learner's candidate settings on development rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.calibration import Calibration, calibrate
from app.core.contract import Grid, Learner, Model, Settings, Trainer
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.predictions import Predictions
from app.core.metrics.tasks import make_predictions
from app.core.sample import Sample, Split
from app.core.subsets import stratified_subset

MAX_TRAINING_ROWS_SCORED = 20_000


@dataclass(frozen=True, eq=False)
class TrialResult:
    """A candidate's predictions for development rows and, if asked for, for rows that it was fitted on."""

    development: Predictions | None = None
    training: Predictions | None = None
    calibration: Calibration | None = None

    def calibrated(self, *, may_squash: bool) -> "TrialResult":
        raw = self.development
        if type(raw) is not ClassPredictions:
            return self
        if not (calibration := calibrate(raw.output, raw.y, raw.weights, may_squash=may_squash)):
            return self
        development, training = (
            part and replace(part, output=calibration.apply(part.output)) for part in (raw, self.training)
        )
        return TrialResult(development, training, calibration)

    def score(self, metric: str | None) -> float:
        if not (predictions := self.development):
            return np.nan
        metric = metric or predictions.TUNED_BY
        return self.losses[0] if metric == predictions.LOSS else predictions.metrics()[metric]

    @cached_property
    def losses(self) -> list[float]:
        """On development rows, then on training rows."""
        return [part.loss() if part else np.nan for part in (self.development, self.training)]

    def finish(self, model: Model) -> Model:
        return self.calibration.wrap(model) if self.calibration else model


@dataclass(frozen=True, eq=False)
class Trial:
    learner: Learner[Any]
    settings: Settings
    outcome: TrialResult


def try_grid(
    sample: Sample, grid: Grid, trainer: Trainer[Any], splits: list[Split], probes: list[Ints], rng: Generator
) -> list[Trial]:
    """`probes` are some of each split's training rows, or there are none."""
    held_out, seen = [], []
    for index, (split, split_rng) in enumerate(zip(splits, rng.spawn(len(splits)), strict=True)):
        models = trainer(split, grid.candidates, split_rng)
        held_out.append(models[0].assess_together(models, sample.take(split.test)))
        if probes:
            seen.append(models[0].assess_together(models, sample.take(probes[index])))
    developments = _pooled(held_out, sample, [split.test for split in splits])
    trainings = _pooled(seen, sample, probes) if probes else [None] * len(developments)
    return [
        Trial(grid.learner, settings, TrialResult(development, training))
        for settings, development, training in zip(grid.candidates, developments, trainings, strict=True)
    ]


def sample_training_rows(sample: Sample, splits: list[Split], rng: Generator) -> list[Ints]:
    count = MAX_TRAINING_ROWS_SCORED // len(splits)
    return [train[stratified_subset(sample.take(train), count, rng)] for train, _ in splits]


def best_trial(trials: list[Trial], metric: str | None) -> Trial:
    """An undefined score loses. Ties go to the lower loss, then to the earlier trial."""
    if not (kind := trials[0].outcome.development):
        return trials[0]
    worst, best = kind.RANGES[metric or kind.TUNED_BY]
    scores = [trial.outcome.score(metric) * np.sign(worst - best) for trial in trials]
    return trials[int(np.lexsort(([trial.outcome.losses[0] for trial in trials], scores))[0])]


def _pooled(outputs: list[Floats], sample: Sample, rows: list[Ints]) -> list[Predictions]:
    """Each candidate's predictions over all splits."""
    by_candidate = np.concatenate(outputs, axis=1)
    first = make_predictions(by_candidate[0], sample, np.concatenate(rows))
    return [replace(first, output=output) for output in by_candidate]
