"""Checks for leakage, which makes a report too optimistic: features that give the target away, and duplicate rows."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from app.core.arrays import MAX_NUMBER, Floats, Ints, blocks
from app.core.sample import Sample, Split
from app.core.subsets import balanced_subsample

MAX_ROWS_SORTED = 20_000  # bounds the cost of sorting by every feature
MAX_ROWS_COUNTED = 2000  # bounds the cost of counting every feature's distinct values
HASH_BLOCK_ROWS = 2048  # bounds the working copies of the rows
HASH_MULTIPLIER = 0x9E3779B97F4A7C15  # 2 ** 64 over the golden ratio: its powers are odd and far apart


def univariate_scores(sample: Sample, rng: Generator) -> Floats:
    """For each feature, about the share of the target's variance that it explains by itself.

    As in Chatterjee's rank correlation: sort the rows by the feature, and see how much less adjacent rows' targets
    differ than those of any two rows. It needs no model, and treats numbers, levels and missing values alike.
    """
    rows = balanced_subsample(sample, MAX_ROWS_SORTED, rng)
    y = sample.y[rows]
    if not sample.classes:
        y = np.searchsorted(np.sort(y), y)  # ranks
    order = np.argsort(np.nan_to_num(sample.x[rows].T, nan=np.finfo(np.float64).max), axis=1)
    jumps = np.diff(y[order])  # (features, rows - 1)
    if sample.classes:
        class_shares = np.bincount(y) / len(y)
        min_changes = np.count_nonzero(class_shares) - 1  # even a perfect feature passes from each class to the next
        observed = (jumps != 0).sum(axis=1) - min_changes
        expected_per_row = 1 - class_shares @ class_shares
    else:
        observed = (jumps**2).sum(axis=1)
        expected_per_row = 2 * y.var()
    power: Floats = 1 - observed / max(expected_per_row * len(y), np.finfo(np.float64).tiny)
    return power


def row_hashes(sample: Sample) -> Ints:
    """A 64-bit polynomial hash of each row's features and target. Samples with one schema can be compared by it."""
    hashes = np.empty(len(sample), np.uint64)
    for rows in blocks(len(sample), HASH_BLOCK_ROWS):
        values = np.column_stack([sample.x[rows], sample.y[rows]])
        bits = np.where(np.isnan(values), np.inf, values).view(np.uint64)  # NaN has many bit patterns
        multipliers = np.full(bits.shape[1], HASH_MULTIPLIER, np.uint64).cumprod()
        hashes[rows] = (bits ^ (bits >> 32)) @ multipliers  # round numbers differ only in their high bits
    return hashes


def duplicates_across_folds(hashes: Ints, splits: Sequence[Split]) -> int:
    """How many test rows have an exact copy among their fold's training rows."""
    distinct, codes = np.unique(hashes, return_inverse=True)
    duplicates = 0
    for train, test in splits:
        copies_in_training = np.bincount(codes[train], minlength=len(distinct))
        duplicates += int(np.count_nonzero(copies_in_training[codes[test]]))
    return duplicates


def duplicates_by_chance(sample: Sample, n_other_rows: int) -> float:
    """The share of rows expected to have a copy among so many other rows, if the features were independent."""
    x = np.nan_to_num(sample.x[:: 1 + len(sample) // MAX_ROWS_COUNTED], nan=MAX_NUMBER)
    match_probabilities = [np.sum(np.unique(column, return_counts=True)[1] ** 2) / len(x) ** 2 for column in x.T]
    return -math.expm1(-n_other_rows * math.prod(match_probabilities))  # Poisson: the chance of at least one match
