"""Finds the derived columns that tell nothing of the target. On a small table, each would add some noise to a model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.algorithms.ensembles.boosting import BoostingSettings, BoostingTrainer
from app.core.arrays import Floats, Ints, ratio
from app.core.learnt.columns import target_matrix
from app.core.sample import Sample

TRIAL = BoostingSettings(trees=40, depth=4, learning_rate=0.3, derive=False)  # a quick, rough model
MAX_ROWS = 20_000  # with more, noise does no harm, and a column that only interacts with others may do good
BINS = 8
Z = 2.5


def find_noise(groups: Sequence[Ints], sample: Sample, rng: Generator) -> Ints:
    """The columns of those groups in which none goes with the target, or with what the other columns leave of it."""
    targets = target_matrix(sample, np.arange(len(sample)))
    doubtful = [] if len(sample) > MAX_ROWS else [own for own in groups if not _tells(sample, own, targets)]
    if doubtful:
        others = sample.x.copy()
        others[:, np.concatenate(doubtful)] = 0
        [model] = BoostingTrainer(sample.with_x(others))(None, [TRIAL], rng)
        residuals = targets - model.predict(others)[:, -targets.shape[1] :]
        doubtful = [own for own in doubtful if not _tells(sample, own, residuals)]
    return np.concatenate([np.arange(0), *doubtful])


def _tells(sample: Sample, columns: Ints, targets: Floats) -> bool:
    """Whether the targets' means differ between some column's bins by more than chance, in a chi-squared test."""
    centred = (targets - np.average(targets, axis=0, weights=sample.weights)) * sample.weights[:, None]
    for column in columns:
        values: NDArray[Any] = np.nan_to_num(sample.x[:, column], nan=-np.inf)
        if not sample.levels[column]:
            values = np.sort(values)[len(values) * np.arange(1, BINS) // BINS].searchsorted(values) + np.isfinite(
                values
            )
        _, bins = np.unique(values, return_inverse=True)
        weights = np.bincount(bins, sample.weights**2)
        sums = np.array([np.bincount(bins, target) for target in centred.T])
        variances = (centred**2).sum(axis=0) / weights.sum()
        statistic = ratio((sums**2 / weights).sum(axis=1), variances, 0.0).sum()
        degrees = (len(weights) - 1) * len(sums)
        if statistic > degrees + Z * np.sqrt(2 * degrees) + 1:
            return True
    return False
