"""Stratified and class-balanced sampling of rows. Each function returns row indices."""

import numpy as np
from numpy.random import Generator

from app.core.arrays import Ints
from app.core.sample import Sample


def stratified_order(sample: Sample, rng: Generator) -> Ints:
    """All rows, sorted by class and shuffled within each class."""
    order = rng.permutation(len(sample))
    if not sample.classes:
        return order
    return order[np.argsort(sample.y[order].astype(np.int16), kind="stable")]  # short integers sort by radix


def stratified_subset(sample: Sample, size: int, rng: Generator) -> Ints:
    """Up to `size` random rows, ascending, with each class in about its share of the sample."""
    if size >= len(sample):
        return np.arange(len(sample))
    # Systematic sampling: the middle of each of `size` equal intervals.
    positions = (2 * np.arange(size) + 1) * len(sample) // (2 * size)
    return np.sort(stratified_order(sample, rng)[positions])


def balanced_subsample(sample: Sample, size: int, rng: Generator) -> Ints:
    """Up to about `size` rows in random order. Each class has an equal quota, so a rare one keeps all its rows."""
    rows = rng.permutation(len(sample))
    if not sample.classes or len(rows) <= size:
        return rows[:size]
    class_counts = np.bincount(sample.y)
    quota = size / np.count_nonzero(class_counts)
    return rows.compress(rng.random(len(rows)) * class_counts[sample.y[rows]] < quota)
