"""Numbers as one byte each, so that a tree can choose its splits from histograms."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints, blocks
from app.core.sample import Sample

BINS = 256
SAMPLED_ROWS = 20_000


@dataclass(frozen=True, eq=False)
class Bins:
    """A value's bin is the number of its column's edges that lie below it, so a missing value's is 0.

    Edges follow the quantiles, and repeat where values do: bins that are far apart are then far apart in rank.
    """

    edges: Floats  # (columns, BINS); the first is -inf and the last +inf
    by_column: Ints  # uint8, (columns, rows)
    by_row: Ints  # the same, transposed

    @classmethod
    def of(cls, values_of: Callable[[Ints | slice], Floats], sample: Sample, rng: Generator) -> Self:
        picked = _telling_rows(sample, rng)
        edges = np.array([_edges(column) for column in np.sort(values_of(picked).T, axis=1)])
        by_row, flat = np.empty((len(sample), len(edges)), np.uint8), edges.ravel()
        for rows in blocks(len(sample), 32_768 // len(edges)):  # one binary search, for many values at once
            part = values_of(rows)
            place = np.tile(np.arange(len(edges)) * BINS, (len(part), 1))
            for step in (128, 64, 32, 16, 8, 4, 2, 1):
                place += (part > flat[step - 1 :].take(place)) * step
            by_row[rows] = place
        return cls(edges, np.ascontiguousarray(by_row.T), by_row)


def _telling_rows(sample: Sample, rng: Generator) -> Ints:
    """Rare classes are repeated, since they live in the tails, where plain quantiles are too coarse."""
    rows = rng.permutation(len(sample))
    picked = [rows[:SAMPLED_ROWS]]
    if sample.classes:
        counts, count = np.bincount(sample.y), len(picked[0])
        for rare in np.flatnonzero((counts > 0) & (counts < len(sample) / (2 * len(counts)))):
            picked.append(np.resize(rows[sample.y[rows] == rare], count // len(counts)))
    return np.concatenate(picked)


def _edges(ordered: Floats) -> Floats:
    """Each lies midway between two neighbouring values."""
    known = ordered[: np.searchsorted(ordered, np.inf)]
    edges = np.full(BINS, np.inf)
    blank = max(round((1 - len(known) / len(ordered)) * BINS), 1)
    edges[: min(blank, BINS - 1)] = -np.inf
    if len(known) and (count := BINS - 1 - blank) > 0:
        # Quantiles crowd slightly towards both ends.
        even = (np.arange(count) + 0.5) / count
        values = known[((even + (1 - np.cos(np.pi * even)) / 2) / 2 * len(known)).astype(np.intp)]
        following = np.append(known, np.inf)[np.searchsorted(known, values, side="right")]
        preceding = np.append(-np.inf, known)[np.searchsorted(known, values[-1])]
        # Nothing follows the largest value, so its edges stand before it.
        edges[blank:-1] = np.where(np.isfinite(following), values / 2 + following / 2, preceding / 2 + values / 2)
        edges[blank:-1].sort()
    return edges
