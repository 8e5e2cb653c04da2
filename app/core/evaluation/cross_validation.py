"""Runs a recipe on each fold to measure it, then on all rows to get the model that is served."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

import numpy as np

from app.core.arrays import Ints
from app.core.evaluation.classification import ClassPredictions
from app.core.evaluation.predictions import Predictions
from app.core.evaluation.regression import PredictionInterval, ValuePredictions
from app.core.evaluation.search import Choice, Recipe, Tuned, tune
from app.core.evaluation.splits import Timed
from app.core.evaluation.tasks import judge
from app.core.sample import Sample, Split

Progress = Callable[[float, str], None]


@dataclass(frozen=True)
class Fold:
    split: Split
    choice: Choice
    predictions: Predictions


@dataclass(frozen=True)
class Evaluation:
    served: Tuned
    folds: list[Fold]
    # The folds' test rows, pooled in the sample's order. There are none if nothing was held out.
    rows: Ints
    fold_of: Ints
    held_out: Predictions | None

    def prediction_interval(self, level: float) -> PredictionInterval | None:
        """For regression: from the test rows' residuals, or the development rows' if none were tested."""
        held_out = self.held_out or self.served.choice.outcome.development
        return held_out.interval(level) if isinstance(held_out, ValuePredictions) else None


def cross_validate(
    sample: Sample, recipe: Recipe, seed: int, progress: Progress = lambda share, stage: None
) -> Evaluation:
    split_rng, served_rng, folds_rng = np.random.default_rng(seed).spawn(3)
    splits = recipe.validation.tests(sample, split_rng)
    folds, deadline = [], monotonic() + recipe.seconds

    def share_of_time(rows: int, rows_after: float) -> float:
        return (now := monotonic()) + (deadline - now) * rows / (rows + rows_after)

    for index, (split, rng) in enumerate(zip(splits, folds_rng.spawn(len(splits)), strict=True)):
        progress(index / (len(splits) + 1), f"fold {index + 1} of {len(splits)}")
        later = sum(len(other.train) for other in splits[index + 1 :]) + 1.3 * len(sample)
        tuned = tune(sample.take(split.train), recipe, rng, deadline=share_of_time(len(split.train) + 1, later))
        output = tuned.model.assess(sample.take(split.test))
        folds.append(Fold(split, tuned.choice, judge(output, sample, split.test)))

    progress(len(splits) / (len(splits) + 1), "fitting on all rows")
    served = tune(sample, recipe, served_rng, deadline=deadline, diagnose=True)
    if not folds:
        return Evaluation(served, folds, np.arange(0), np.arange(0), None)
    rows = np.concatenate([split.test for split in splits])
    order = np.argsort(rows)
    fold_of = np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])
    output = np.concatenate([fold.predictions.output for fold in folds])
    held_out = judge(output[order], sample, rows[order])
    if isinstance(recipe.validation, Timed) and isinstance(held_out, ClassPredictions):
        held_out = held_out.ranked_within(fold_of[order])
    return Evaluation(served, folds, rows[order], fold_of[order], held_out)
