"""The cold start: how the chosen settings do on levels that training never saw, such as new cards."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.executor import Executor
from app.core.metrics.predictions import Predictions
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.search import ModelChoice
from app.core.model_selection.splits import GroupFolds
from app.core.sample import Sample, Split


def predict_new_levels(
    sample: Sample, feature: int, choice: ModelChoice, rng: Generator, executor: Executor
) -> tuple[Ints, Predictions]:
    """Returns some row indices, and their predictions by models that saw no row with their level of `feature`.

    It refits on group folds, because hiding the level from a fitted model is not enough: other columns,
    such as a card's age, can stand in for it.
    """
    grouped = replace(sample, keys=sample.x[:, feature])
    splits = GroupFolds().development_splits(grouped, rng)
    fits = zip(splits, rng.spawn(len(splits)), strict=True)
    outputs = executor.map(partial(_refit_and_predict, choice, split, fit_rng) for split, fit_rng in fits)
    rows = np.concatenate([split.test for split in splits])
    return rows, make_predictions(np.concatenate(outputs), sample, rows)


def _refit_and_predict(choice: ModelChoice, split: Split, rng: Generator, sample: Sample) -> Floats:
    return choice.refit(sample.take(split.train), rng).scoring_output(sample.take(split.test))
