"""Runs a recipe on each fold to measure it, then on all rows to get the model that is served."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from app.core.arrays import Ints
from app.core.evaluation.classification import ClassPredictions
from app.core.evaluation.intervals import bootstrap
from app.core.evaluation.search import Recipe, Trial, Tuned, tune
from app.core.sample import Sample

Progress = Callable[[float, str], None]


@dataclass(frozen=True)
class Fold:
    train_rows: int
    test_rows: Ints
    chosen: Trial
    predictions: ClassPredictions


@dataclass(frozen=True)
class Evaluation:
    served: Tuned
    folds: list[Fold]
    held_out: ClassPredictions  # the folds' test rows, pooled
    intervals: dict[str, tuple[float, float]]


def cross_validate(
    sample: Sample, recipe: Recipe, seed: int, progress: Progress = lambda share, stage: None
) -> Evaluation:
    split_rng, served_rng, folds_rng, bootstrap_rng = np.random.default_rng(seed).spawn(4)
    splits = recipe.validation.tests(sample, split_rng)
    folds = []
    for index, ((train, test), rng) in enumerate(zip(splits, folds_rng.spawn(len(splits)), strict=True)):
        progress(index / (len(splits) + 1), f"fold {index + 1} of {len(splits)}")
        tuned = tune(sample.take(train), recipe, rng)
        probabilities = tuned.model.predict(sample.x.take(test, axis=0))
        predictions = ClassPredictions(probabilities, sample.y[test], sample.weights[test], sample.positive)
        folds.append(Fold(len(train), test, tuned.chosen, predictions))

    progress(len(splits) / (len(splits) + 1), "fitting on all rows")
    served = tune(sample, recipe, served_rng)
    rows = np.concatenate([fold.test_rows for fold in folds])
    probabilities = np.concatenate([fold.predictions.probabilities for fold in folds])
    held_out = ClassPredictions(probabilities, sample.y[rows], sample.weights[rows], sample.positive)
    return Evaluation(served, folds, held_out, bootstrap(held_out, bootstrap_rng))
