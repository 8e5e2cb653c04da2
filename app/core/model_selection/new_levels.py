"""How the served settings do on levels that training never saw, such as new cards."""

from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints
from app.core.metrics.predictions import Predictions
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.cross_validation import Cores
from app.core.model_selection.search import ModelChoice
from app.core.model_selection.splits import GroupFolds
from app.core.sample import Sample, Split


def predict_new_levels(
    sample: Sample, feature: int, choice: ModelChoice, rng: Generator, cores: Cores
) -> tuple[Ints, Predictions]:
    """Some rows, predicted by fits that saw no row of their level.

    Hiding the level from a fitted model would not do: other columns, such as a card's age, can stand in for it.
    """
    grouped = replace(sample, keys=sample.x[:, feature])
    splits = GroupFolds().development(grouped, rng)
    tasks = list(zip(splits, rng.spawn(len(splits)), strict=True))
    shares = np.array_split(np.arange(len(tasks)), min(cores.count, len(tasks)))
    outputs = cores.run([partial(_predict, sample, choice, [tasks[index] for index in share]) for share in shares])
    rows = np.concatenate([split.test for split in splits])
    return rows, make_predictions(np.concatenate(outputs), sample, rows)


def _predict(sample: Sample, choice: ModelChoice, tasks: list[tuple[Split, Generator]]) -> Floats:
    return np.concatenate(
        [choice.refit(sample.take(train), rng).assess(sample.take(test)) for (train, test), rng in tasks]
    )
