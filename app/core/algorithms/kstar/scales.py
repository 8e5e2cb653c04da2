"""K*'s scales: how fast each feature's transformation probability falls with the gap from a query's value.

A training row is reached with probability p = exp(-rate * gap). With w its share of the weight, the rate is the one
at which the effective share of the rows, (sum of w p)^2 / (sum of w p^2), equals n0 + blend * (1 - n0). Here n0 is
the share of the rows nearest the query.

For numbers and categories alike, a scale is a pair: that rate, and the log of the mean p, which stands in for p where
a training row's value is missing. Arrays of scales have these two along their first axis.
"""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from app.core.arrays import Floats, Ints, blocks, ratio, weighted_crosstab
from app.core.preparation import BLOCK_CELLS, LevelIndex
from app.core.sample import Sample
from app.core.stored import Stored

# To find a rate, a number's distinct values are binned so that about this many bins lie within the blend's share of
# the rows. The cost then stops growing with the rows. Gaps to rows are always exact.
BINS_WITHIN_BLEND = 16
MIN_BINS = 64  # for large blends, which would otherwise see too coarse a distribution
TIE_TOLERANCE = 1e-9  # gaps that differ by less than this share are equal but for rounding
TOLERANCE = 1e-4  # on the log of the effective share, relative to the room that the blend leaves it
MAX_ITERATIONS = 60  # enough for bisection alone to narrow the bracket to rounding
MAX_LOG_RATE = 250.0  # keeps rate * gap finite for any input
MIN_LOG_P = -300.0  # underflow is slow, and p is squared
TINY = 1e-300  # keeps a logarithm or a quotient finite


class DistinctValues(NamedTuple):
    """The distinct known values of each numeric feature in turn, ascending. Arrays are shaped (all such values,)."""

    features: Ints
    values: Floats
    shares: Floats  # of the weight of the rows in which the feature is known
    feature_count: int

    @classmethod
    def of(cls, columns: Floats, weights: Floats) -> Self:
        """`columns` is shaped (features, rows)."""
        order = np.argsort(columns, axis=1)
        ascending = np.take_along_axis(columns, order, axis=1)
        is_known = ~np.isnan(ascending)
        is_new = is_known & (np.diff(ascending, prepend=-np.inf) != 0)
        features = np.nonzero(is_new)[0]
        totals = np.bincount(np.cumsum(is_new[is_known]) - 1, weights[order[is_known]])
        return cls(features, ascending[is_new], totals / np.bincount(features, totals)[features], len(columns))

    def assign_bins(self, max_bins: int) -> Ints:
        """Each value's bin within its feature.

        Bins are even in the mean of a value's weighted quantile and its relative rank. So none has much weight or many
        values, and a common value stays alone.
        """
        sizes = np.bincount(self.features)
        starts = (np.cumsum(sizes) - sizes)[self.features]
        counts = sizes[self.features]
        ranks = np.arange(len(self.values)) - starts
        share_before = np.cumsum(self.shares) - self.shares
        quantiles = share_before - share_before[starts] + self.shares / 2
        positions = (quantiles + ranks / counts) / 2
        return np.where(counts <= max_bins, ranks, (positions * max_bins).astype(np.intp))


@dataclass(frozen=True, eq=False)
class NumberScales(Stored, tag="kstar_number_scales"):
    """Each numeric feature's histogram, from which a query's scale is solved. Arrays are shaped (numbers, bins)."""

    blend: float
    values: Floats  # each bin's mean; an empty bin repeats the heaviest one's, so that it is never nearer
    shares: Floats  # of the weight; 0 for an empty bin
    ties: Floats  # the mean share of a single one of the bin's values, which is n0 where the bin is nearest

    @classmethod
    def fit(cls, distinct: DistinctValues, blend: float) -> Self:
        features, values, shares, feature_count = distinct
        bins = distinct.assign_bins(max(ceil(BINS_WITHIN_BLEND / blend), MIN_BINS))
        shape = feature_count, int(bins.max(initial=0)) + 1
        bin_shares = weighted_crosstab(features, bins, shares, shape)
        shares_of_bin = ratio(shares, bin_shares[features, bins], 0.0)
        means = weighted_crosstab(features, bins, shares_of_bin * values, shape)
        ties = weighted_crosstab(features, bins, shares_of_bin * shares, shape)
        modes = means[np.arange(feature_count), bin_shares.argmax(axis=1), None]
        return cls(blend, np.where(bin_shares > 0, means, modes), bin_shares, ties)

    def solve(self, features: Ints, values: Floats) -> Floats:
        """The scale at each of these known values, each of the feature beside it. Shaped (2, values)."""
        scales = np.empty((2, len(values)))
        for block in blocks(len(values), BLOCK_CELLS // 4 // self.values.shape[1]):  # the solver holds four arrays
            gaps = np.abs(self.values[features[block]] - values[block, None])
            min_gaps = gaps.min(axis=1, keepdims=True)
            gaps -= min_gaps  # the effective share stays the same, and the largest p is 1
            nearest_shares = np.vecdot(self.ties[features[block]], gaps <= TIE_TOLERANCE * min_gaps)
            rates, mean_p = _solve_rates(gaps, self.shares[features[block]], nearest_shares, self.blend)
            scales[:, block] = rates, np.log(mean_p) - rates * min_gaps[:, 0]
        return scales


def _solve_rates(gaps: Floats, shares: Floats, nearest_shares: Floats, blend: float) -> Floats:
    """Each query's rate and mean p, shaped (2, queries), from gaps and shares shaped (queries, bins).

    This is Newton's method, safeguarded by bisection. It works on the logs of the rate and of the effective share,
    between which the relation is nearly linear. Queries drop out as they converge.
    """
    solutions = np.empty((2, len(gaps)))
    pending = np.arange(len(gaps))
    weighted_gaps = shares * gaps
    blended_shares = blend * np.maximum(1 - nearest_shares, 0.0)
    targets = np.log(nearest_shares + blended_shares)
    tolerances = TOLERANCE * (1 - blend) * blended_shares + 1e-12
    high = np.full(len(gaps), MAX_LOG_RATE)
    low = -high
    # The first guess: p falls by a factor of e within about the blend's share of the mean gap.
    log_rates = np.minimum(-np.log(0.7 * blend * np.vecdot(shares, gaps) + TINY), high)
    for iteration in range(MAX_ITERATIONS):
        rates = np.exp(log_rates)
        p = gaps * -rates[:, None]
        np.exp(p.clip(MIN_LOG_P, 0.0, out=p), out=p)
        mean_p = np.vecdot(shares, p)
        mean_gap_p = np.vecdot(weighted_gaps, p)
        p_squared = np.square(p, out=p)
        mean_p_squared = np.vecdot(shares, p_squared)
        mean_gap_p_squared = np.vecdot(weighted_gaps, p_squared)
        solutions[:, pending] = rates, mean_p

        residuals = 2 * np.log(mean_p) - np.log(mean_p_squared) - targets
        is_pending = np.abs(residuals) > tolerances
        if not is_pending.any():
            break
        negative_slopes = np.maximum(2 * rates * (mean_gap_p / mean_p - mean_gap_p_squared / mean_p_squared), TINY)
        low = np.where(residuals > 0, log_rates, low)
        high = np.where(residuals > 0, high, log_rates)
        max_step = 2.0 + iteration**2  # it grows, as an outlier can leave the first guess many orders of magnitude out
        log_rates += np.maximum(np.minimum(residuals / negative_slopes, max_step), -max_step)
        log_rates = np.where((low < log_rates) & (log_rates < high), log_rates, (low + high) / 2)
        if not is_pending.all():
            pending, gaps, shares, weighted_gaps, targets, tolerances, low, high, log_rates = (
                array[is_pending]
                for array in (pending, gaps, shares, weighted_gaps, targets, tolerances, low, high, log_rates)
            )
    return solutions


def level_shares(sample: Sample, categories: LevelIndex) -> Floats:
    """Each level's share of the weight of the rows in which its feature is known. Shaped (cells of `categories`,)."""
    cells = categories.cells(sample.x)
    features = categories.owners
    totals = np.bincount(cells.ravel(), sample.weights.repeat(cells.shape[1]), len(features)).astype(np.float64)
    totals[categories.starts + categories.levels] = 0.0  # missing values
    return ratio(totals, np.bincount(features, totals)[features].astype(np.float64), 0.0)


def level_scales(shares: Floats, blend: float) -> Floats:
    """The scale at each level, shaped (2, cells).

    Staying at a level has p = 1 and every switch the same lower p, so the equation is a quadratic with a closed form.
    A level that no row has is equally far from them all, and like a missing one counts for nothing.
    """
    shares = np.where(shares > 0, shares, 1.0)
    switch_p = blend / (1 + np.sqrt((1 - blend) * (1 - blend + blend / shares)))
    return np.where(shares < 1, [-np.log(switch_p), np.log(shares + switch_p * (1 - shares))], 0.0)
