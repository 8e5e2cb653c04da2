"""Signs in the data that a report will flatter the model."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, blocks
from app.core.evaluation.splits import Split
from app.core.sample import Sample

ROWS_INSPECTED = 20_000


def lone_predictive_power(sample: Sample, rng: Generator) -> Floats:
    """For each feature, about the share of the target's variance that it explains by itself.

    As in Chatterjee's coefficient: sort the rows by the feature, and see how much less neighbours' targets
    differ than those of any two rows. It needs no model, and treats numbers, levels and gaps alike.
    """
    rows = rng.permutation(len(sample))
    if sample.classes:  # a rare class keeps its rows when a large table is cut down
        counts = np.bincount(sample.y)
        rows = rows[rng.random(len(rows)) * counts[sample.y[rows]] < ROWS_INSPECTED / np.count_nonzero(counts)]
    rows = rows[: 2 * ROWS_INSPECTED]
    y = sample.y[rows]
    ordered = y[np.argsort(np.nan_to_num(sample.x[rows].T, nan=np.finfo(np.float64).max), axis=1)]
    if sample.classes:
        shares = np.bincount(y) / len(y)
        forced = np.count_nonzero(shares) - 1  # even a perfect feature passes from each class to the next
        differences, by_chance = (np.diff(ordered) != 0).sum(axis=1) - forced, 1 - shares @ shares
    else:
        differences, by_chance = (np.diff(ordered) ** 2).sum(axis=1), 2 * y.var()
    power: Floats = 1 - differences / max(by_chance * len(y), np.finfo(np.float64).tiny)
    return power


def copies_across_folds(sample: Sample, splits: Sequence[Split], rng: Generator) -> int:
    """How many test rows have an exact copy, target included, among their fold's training rows."""
    multipliers = rng.integers(2**63, size=sample.x.shape[1] + 1, dtype=np.uint64) * 2 + 1
    hashes = np.empty(len(sample), np.uint64)
    for rows in blocks(len(sample), 2048):
        bits = np.column_stack([sample.x[rows], sample.y[rows]]).view(np.uint64)
        hashes[rows] = (bits ^ (bits >> 32)) @ multipliers  # round numbers differ only in their high bits
    distinct, kind = np.unique(hashes, return_inverse=True)
    return sum(
        int(np.count_nonzero(np.bincount(kind[train], minlength=len(distinct))[kind[test]])) for train, test in splits
    )
