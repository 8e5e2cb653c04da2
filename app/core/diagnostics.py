"""Signs in the data that a report will flatter the model."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from app.core.arrays import MAX_NUMBER, Floats, Ints, blocks
from app.core.sample import Sample, Split
from app.core.subsets import balanced_subsample

ROWS_INSPECTED = 20_000
GOLDEN_RATIO = 0x9E3779B97F4A7C15  # in 64 bits; its powers are odd and far apart


def single_feature_power(sample: Sample, rng: Generator) -> Floats:
    """For each feature, about the share of the target's variance that it explains by itself.

    As in Chatterjee's coefficient: sort the rows by the feature, and see how much less neighbours' targets
    differ than those of any two rows. It needs no model, and treats numbers, levels and gaps alike.
    """
    rows = balanced_subsample(sample, ROWS_INSPECTED, rng)
    y = sample.y[rows] if sample.classes else np.searchsorted(np.sort(sample.y[rows]), sample.y[rows])
    ordered = y[np.argsort(np.nan_to_num(sample.x[rows].T, nan=np.finfo(np.float64).max), axis=1)]
    if sample.classes:
        shares = np.bincount(y) / len(y)
        forced = np.count_nonzero(shares) - 1  # even a perfect feature passes from each class to the next
        differences, by_chance = (np.diff(ordered) != 0).sum(axis=1) - forced, 1 - shares @ shares
    else:
        differences, by_chance = (np.diff(ordered) ** 2).sum(axis=1), 2 * y.var()
    power: Floats = 1 - differences / max(by_chance * len(y), np.finfo(np.float64).tiny)
    return power


def row_hashes(sample: Sample) -> Ints:
    """Equal for rows with the same features and target, in this sample or another with its schema."""
    hashes = np.empty(len(sample), np.uint64)
    for rows in blocks(len(sample), 2048):
        values = np.column_stack([sample.x[rows], sample.y[rows]])
        bits = np.where(np.isnan(values), np.inf, values).view(np.uint64)
        multipliers = np.full(bits.shape[1], GOLDEN_RATIO, np.uint64).cumprod()
        hashes[rows] = (bits ^ (bits >> 32)) @ multipliers  # round numbers differ only in their high bits
    return hashes


def duplicates_across_folds(hashes: Ints, splits: Sequence[Split]) -> int:
    """How many test rows have an exact copy among their fold's training rows."""
    distinct, kind = np.unique(hashes, return_inverse=True)
    return sum(
        int(np.count_nonzero(np.bincount(kind[train], minlength=len(distinct))[kind[test]])) for train, test in splits
    )


def duplicates_by_chance(sample: Sample, others: int) -> float:
    """The share of rows that would equal one of so many others, were the features independent of each other."""
    some = np.nan_to_num(sample.x[:: 1 + len(sample) // 2000], nan=MAX_NUMBER)
    alike = [np.sum(np.unique(column, return_counts=True)[1] ** 2) / len(some) ** 2 for column in some.T]
    return -math.expm1(-others * math.prod(alike))
