"""Ways to pick rows that respect the classes."""

import numpy as np
from numpy.random import Generator

from app.core.arrays import Ints
from app.core.sample import Sample


def stratified_order(sample: Sample, rng: Generator) -> Ints:
    """The rows class by class, and at random within each."""
    order = rng.permutation(len(sample))
    if not sample.classes:
        return order
    return order[np.argsort(sample.y[order].astype(np.int16), kind="stable")]  # short integers sort by radix


def stratified_subset(sample: Sample, count: int, rng: Generator) -> Ints:
    if count >= len(sample):
        return np.arange(len(sample))
    return np.sort(stratified_order(sample, rng)[(2 * np.arange(count) + 1) * len(sample) // (2 * count)])


def balanced_subsample(sample: Sample, count: int, rng: Generator) -> Ints:
    """Up to about `count` rows in random order. A rare class keeps its rows when a large table is cut down."""
    rows = rng.permutation(len(sample))
    if not sample.classes or len(rows) <= count:
        return rows[:count]
    counts = np.bincount(sample.y)
    return rows.compress(rng.random(len(rows)) * counts[sample.y[rows]] < count / np.count_nonzero(counts))
