"""Grid search for one learner: fits every candidate on each development split, and picks the best."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.calibration import Calibration, calibrate
from app.core.contract import DevelopmentFit, Grid, Learner, Model, Settings, Trainer
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.predictions import Predictions
from app.core.metrics.tasks import make_predictions
from app.core.sample import Sample, Split
from app.core.subsets import stratified_subset

MAX_TRAINING_ROWS_SCORED = 20_000  # bounds the cost of training losses, which only the report uses


@dataclass(frozen=True, eq=False)
class TrialResult:
    """A candidate's predictions, pooled over the development splits. With a `calibration`, they are calibrated."""

    development: Predictions | None = None  # None if there were no development splits
    training: Predictions | None = None  # for rows that it was fitted on, if they were asked for
    calibration: Calibration | None = None

    def calibrated(self, *, may_squash: bool) -> "TrialResult":
        """This result with a calibration fitted on its development rows, or unchanged if none helps."""
        development = self.development
        if type(development) is not ClassPredictions:  # forecasts of games, a subclass, are not calibrated either
            return self
        calibration = calibrate(development.output, development.y, development.weights, may_squash=may_squash)
        if calibration is None:
            return self

        def apply(predictions: Predictions) -> Predictions:
            return replace(predictions, output=calibration.apply(predictions.output))

        return TrialResult(apply(development), apply(self.training) if self.training else None, calibration)

    def score(self, metric: str | None) -> float:
        """The metric on the development rows, or NaN if there are none. None means the task's default metric."""
        if self.development is None:
            return np.nan
        metric = metric or self.development.DEFAULT_METRIC
        return self.losses[0] if metric == self.development.LOSS else self.development.metrics()[metric]

    @cached_property
    def losses(self) -> list[float]:
        """[development loss, training loss], with NaN for one that was not measured."""
        return [predictions.loss() if predictions else np.nan for predictions in (self.development, self.training)]

    def with_calibration(self, model: Model) -> Model:
        """The model with this result's calibration, if it has one."""
        return self.calibration.wrap(model) if self.calibration else model


@dataclass(frozen=True, eq=False)
class Trial:
    """One candidate of one learner, and how it did."""

    learner: Learner[Any]
    settings: Settings
    result: TrialResult
    fits: tuple[DevelopmentFit, ...] = ()  # one for each development split

    @property
    def final_settings(self) -> Settings:
        """The settings for a fit on all rows."""
        adapt = self.learner.adapt_final_fit
        return adapt(self.settings, self.fits) if adapt and self.fits else self.settings


def try_grid(
    sample: Sample, grid: Grid, trainer: Trainer[Any], splits: list[Split], training_rows: list[Ints], rng: Generator
) -> list[Trial]:
    """Returns a trial for each of the grid's candidates.

    `training_rows` holds, for each split, the rows on which to measure the training loss. Leave it empty to skip that.
    """
    development_outputs = []
    training_outputs = []
    fits = []  # (splits, candidates)
    for index, (split, split_rng) in enumerate(zip(splits, rng.spawn(len(splits)), strict=True)):
        models = trainer(split, grid.candidates, split_rng)
        growth = len(sample) / max(len(split.train), 1)  # a forward split trains on no rows
        fits.append([DevelopmentFit(model.fitted_params(), growth) for model in models])
        development_outputs.append(models[0].scoring_outputs_together(models, sample.take(split.test)))
        if training_rows:
            training_outputs.append(models[0].scoring_outputs_together(models, sample.take(training_rows[index])))
    developments = _pool_splits(development_outputs, sample, [split.test for split in splits])
    trainings = _pool_splits(training_outputs, sample, training_rows) if training_rows else [None] * len(developments)
    return [
        Trial(grid.learner, settings, TrialResult(development, training), tuple(candidate_fits))
        for settings, development, training, *candidate_fits in zip(
            grid.candidates, developments, trainings, *fits, strict=True
        )
    ]


def sample_training_rows(sample: Sample, splits: list[Split], rng: Generator) -> list[Ints]:
    """A stratified subset of each split's training rows, on which to measure the training loss."""
    size = MAX_TRAINING_ROWS_SCORED // len(splits)
    return [train[stratified_subset(sample.take(train), size, rng)] for train, _ in splits]


def best_trial(trials: list[Trial], metric: str | None) -> Trial:
    """The trial with the best score. An undefined score loses. Ties go to the lower loss, then to the earlier trial."""
    predictions = trials[0].result.development
    if predictions is None:
        return trials[0]
    worst, best = predictions.RANGES[metric or predictions.DEFAULT_METRIC]
    sign = np.sign(worst - best)  # makes lower better
    scores = [trial.result.score(metric) * sign for trial in trials]
    losses = [trial.result.losses[0] for trial in trials]
    return trials[int(np.lexsort((losses, scores))[0])]


def _pool_splits(outputs: list[Floats], sample: Sample, rows: list[Ints]) -> list[Predictions]:
    """Each candidate's predictions over all splits. Each split's output is shaped (candidates, rows, outputs)."""
    by_candidate = np.concatenate(outputs, axis=1)
    first = make_predictions(by_candidate[0], sample, np.concatenate(rows))
    return [replace(first, output=output) for output in by_candidate]  # all share one copy of the targets and weights
