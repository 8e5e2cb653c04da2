"""Quantile binning: each value becomes one byte, so that a tree can choose its splits from histograms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints, blocks
from app.core.sample import Sample

BINS = 256  # what one byte can number
MAX_QUANTILE_ROWS = 20_000  # bounds the sort that finds the edges
BLOCK_SIZE = 32_768  # values binned at once, to stay in the CPU's cache


@dataclass(frozen=True, eq=False)
class Bins:
    """The training rows, binned. A value's bin is the number of its column's edges below it; a missing value's is 0.

    Edges follow the quantiles, and repeat where values do. Bins that are far apart are therefore far apart in rank.
    """

    edges: Floats  # (columns, BINS); the first is -inf and the last +inf
    by_column: Ints  # (columns, rows), uint8
    by_row: Ints  # (rows, columns), uint8

    @classmethod
    def of(cls, read_rows: Callable[[Ints | slice], Floats], sample: Sample, rng: Generator) -> Self:
        """`read_rows` takes row numbers of `sample` and returns their values, shaped (rows, columns)."""
        sorted_columns = np.sort(read_rows(_quantile_rows(sample, rng)).T, axis=1)
        edges = np.array([_bin_edges(column) for column in sorted_columns])
        flat_edges = edges.ravel()
        by_row = np.empty((len(sample), len(edges)), np.uint8)
        for rows in blocks(len(sample), BLOCK_SIZE // len(edges)):
            # A branchless binary search, for all of the block's values at once.
            values = read_rows(rows)
            positions = np.tile(np.arange(len(edges)) * BINS, (len(values), 1))
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                positions += (values > flat_edges[step - 1 :].take(positions)) * step
            by_row[rows] = positions  # the cast to a byte drops the column's offset
        return cls(edges, np.ascontiguousarray(by_row.T), by_row)


def _quantile_rows(sample: Sample, rng: Generator) -> Ints:
    """A random sample of rows to take the quantiles from.

    Rare classes (under half of an even share) are oversampled. They live in the tails, where plain quantiles are
    too coarse.
    """
    shuffled = rng.permutation(len(sample))
    parts = [shuffled[:MAX_QUANTILE_ROWS]]
    if sample.classes:
        class_counts = np.bincount(sample.y)
        is_rare = (class_counts > 0) & (class_counts < len(sample) / (2 * len(class_counts)))
        rows_per_class = len(parts[0]) // len(class_counts)
        for rare_class in np.flatnonzero(is_rare):
            parts.append(np.resize(shuffled[sample.y[shuffled] == rare_class], rows_per_class))
    return np.concatenate(parts)


def _bin_edges(sorted_values: Floats) -> Floats:
    """The `BINS` edges of one column, whose NaNs come last. A finite edge is midway between two adjacent values."""
    known = sorted_values[: np.searchsorted(sorted_values, np.inf)]
    edges = np.full(BINS, np.inf)
    # Missing values take up their share of the edges, as if they were the lowest values.
    missing_edges = max(round((1 - len(known) / len(sorted_values)) * BINS), 1)
    edges[: min(missing_edges, BINS - 1)] = -np.inf
    known_edges = BINS - 1 - missing_edges
    if len(known) and known_edges > 0:
        # The mean of even spacing and Chebyshev spacing, so that the tails get finer bins.
        even = (np.arange(known_edges) + 0.5) / known_edges
        quantiles = (even + (1 - np.cos(np.pi * even)) / 2) / 2
        values = known[(quantiles * len(known)).astype(np.intp)]
        following = np.append(known, np.inf)[np.searchsorted(known, values, side="right")]
        preceding = np.append(-np.inf, known)[np.searchsorted(known, values[-1])]
        # Nothing follows the largest value, so its edges stand before it.
        edges[missing_edges:-1] = np.where(
            np.isfinite(following), values / 2 + following / 2, preceding / 2 + values / 2
        )
        edges[missing_edges:-1].sort()
    return edges
