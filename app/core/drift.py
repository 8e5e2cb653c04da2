"""How far a column's distribution has moved since training, by the population stability index over fixed bins.

PSI = sum of (actual - expected) * log(actual / expected), where `expected` is a bin's share of the training rows and
`actual` its share of the live rows.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.stored import Stored

# Only a category's most common levels get bins of their own, because each further bin adds noise to the index.
MAX_LEVELS = 15
MIN_LEVEL_PERCENT = 1
MIN_SHARE = 1e-3  # for an empty bin, whose logarithm would be infinite
PSI_THRESHOLD = 0.2  # the usual rule of thumb for a significant shift
MIN_ROWS = 200  # with fewer live rows the bins are too thin to flag drift

BinKind = Literal["deciles", "levels", "presence"]  # "presence" tells only missing from not missing


class Drift(NamedTuple):
    psi: float
    drifted: bool
    missing_rate: float
    training_missing_rate: float


@dataclass(frozen=True, eq=False)
class Histogram(Stored, tag="histogram"):
    """A column's distribution in training, over 2 * len(edges) + 2 bins.

    Bin 2i + 1 holds the values that equal `edges[i]`, so a value that most rows share is told from those on either
    side of it. The even bins hold the numbers between edges, or bin 0 all of a category's other levels. The last bin
    holds the missing values.
    """

    edges: Floats  # ascending: a number's deciles, or the codes of a category's common levels
    is_category: bool
    # (2, bins): with and without the row weights. Weights may undo a sampling or only stress some rows, so live rows
    # may follow either, and the one with the lower PSI counts.
    shares: Floats
    rows: int

    @classmethod
    def of(cls, values: Floats, weights: Floats, kind: BinKind) -> Self:
        is_category = kind == "levels"
        edges = _bin_edges(values, kind)
        bins = _bin_indices(values, edges, is_category)
        n_bins = 2 * len(edges) + 2
        weighted = np.bincount(bins, weights, n_bins) / weights.sum()
        unweighted = np.bincount(bins, minlength=n_bins) / len(values)
        return cls(edges, is_category, np.array([weighted, unweighted]), len(values))

    def drift(self, values: Floats) -> Drift:
        """Compares live values with the training rows'."""
        if not len(values):
            return Drift(np.nan, False, np.nan, float(self.shares[0, -1]))
        bins = _bin_indices(values, self.edges, self.is_category)
        actual = np.bincount(bins, minlength=self.shares.shape[1]) / len(values)
        floor = max(MIN_SHARE, 0.5 / min(len(values), self.rows))  # at least half a row
        floored_actual = np.maximum(actual, floor)
        floored_expected = np.maximum(self.shares, floor)
        psis = np.vecdot(floored_actual - floored_expected, np.log(floored_actual / floored_expected))
        psi = float(psis.min())
        expected = self.shares[psis.argmin()]
        # The mean PSI between two samples of one population, by the chi-squared approximation.
        sampling_noise = (np.count_nonzero(expected) - 1) * (1 / len(values) + 1 / self.rows)
        drifted = len(values) >= MIN_ROWS and psi > PSI_THRESHOLD + 2 * sampling_noise
        return Drift(psi, bool(drifted), float(actual[-1]), float(expected[-1]))


def _bin_edges(values: Floats, kind: BinKind) -> Floats:
    known = values[~np.isnan(values)]
    if kind == "presence" or not len(known):
        return np.empty(0, values.dtype)
    if kind == "deciles":
        return np.unique(np.sort(known)[np.arange(1, 10) * len(known) // 10])
    levels, counts = np.unique(known, return_counts=True)
    most_common = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    is_common_enough = counts[most_common] >= MIN_LEVEL_PERCENT * len(values) / 100
    return np.sort(levels[most_common[is_common_enough]])


def _bin_indices(values: Floats, edges: Floats, is_category: bool) -> Ints:
    bins = np.zeros(len(values), np.uint8)
    for edge in edges:  # for so few, this is several times faster than a binary search
        bins += values >= edge
        bins += values > edge
    if is_category:
        bins *= bins % 2  # levels have no order, so all the even bins are one
    return np.where(np.isnan(values), 2 * len(edges) + 1, bins)
