"""How fast each feature's probability falls with the gap from a query's value.

With p the probability of reaching a training row and w its share of the weight, the rate is the one at which
(sum of w p)^2 / (sum of w p^2) = n0 + blend * (1 - n0), where n0 is the share of the rows nearest the query.
Both kinds of feature answer with that rate and with the log of the average p, where p = exp(-rate * gap).
"""

from dataclasses import dataclass
from math import ceil
from typing import NamedTuple, Self

import numpy as np

from app.core.arrays import Floats, Ints, blocks, cross_sums, ratio
from app.core.preparation import BLOCK_CELLS, LevelIndex
from app.core.sample import Sample
from app.core.stored import Stored

# To find a rate, a number's distinct values are pooled with their neighbours until about this many pools lie
# within the blend's reach. The cost then stops growing with the rows. Gaps to rows are always exact.
POOLS_IN_REACH = 16
MIN_POOLS = 64
TOLERANCE = 1e-4
MAX_STEPS = 60
MAX_LOG_RATE = 250.0


class Distinct(NamedTuple):
    """The distinct known values of each number in turn, ascending, with their shares of its known weight."""

    features: Ints
    values: Floats
    shares: Floats
    feature_count: int

    @classmethod
    def of(cls, columns: Floats, weights: Floats) -> Self:
        order = np.argsort(columns, axis=1)
        ascending = np.take_along_axis(columns, order, axis=1)
        is_known = ~np.isnan(ascending)
        is_new = is_known & (np.diff(ascending, prepend=-np.inf) != 0)
        features = np.nonzero(is_new)[0]
        totals = np.bincount(np.cumsum(is_new[is_known]) - 1, weights[order[is_known]])
        return cls(features, ascending[is_new], totals / np.bincount(features, totals)[features], len(columns))

    def pools(self, most: int) -> Ints:
        """Each value's pool. Pools are narrow both in weight and in values, so a common value stays alone."""
        sizes = np.bincount(self.features)
        firsts, counts = (np.cumsum(sizes) - sizes)[self.features], sizes[self.features]
        ranks, before = np.arange(len(self.values)) - firsts, np.cumsum(self.shares) - self.shares
        positions = (before - before[firsts] + self.shares / 2 + ranks / counts) / 2
        return np.where(counts <= most, ranks, (positions * most).astype(np.intp))


@dataclass(frozen=True, eq=False)
class NumberScales(Stored, tag="kstar_number_scales"):
    """The exponential kernel. Arrays are shaped (numbers, pools); an empty pool has no share."""

    blend: float
    values: Floats
    shares: Floats
    ties: Floats  # the share of one of the pool's values

    @classmethod
    def fit(cls, distinct: Distinct, blend: float) -> Self:
        features, values, shares, count = distinct
        pools = distinct.pools(max(ceil(POOLS_IN_REACH / blend), MIN_POOLS))
        shape = count, int(pools.max(initial=0)) + 1
        pooled = cross_sums(features, pools, shares, shape)
        parts = ratio(shares, pooled[features, pools], 0.0)
        means, ties = (cross_sums(features, pools, parts * each, shape) for each in (values, shares))
        commonest = means[np.arange(count), pooled.argmax(axis=1), None]
        return cls(blend, np.where(pooled > 0, means, commonest), pooled, ties)

    def solve(self, features: Ints, queries: Floats) -> Floats:
        """Rates and log averages, stacked, for known values of numbers that training knew too."""
        answers = np.empty((2, len(queries)))
        for part in blocks(len(queries), BLOCK_CELLS // 4 // self.values.shape[1]):
            gaps = np.abs(self.values[features[part]] - queries[part, None])
            least = gaps.min(axis=1, keepdims=True)
            gaps -= least
            nearest = np.vecdot(self.ties[features[part]], gaps <= 1e-9 * least)
            rates, averages = _find_rates(gaps, self.shares[features[part]], nearest, self.blend)
            answers[:, part] = rates, np.log(averages) - rates * least[:, 0]
        return answers


def _find_rates(gaps: Floats, shares: Floats, nearest: Floats, blend: float) -> Floats:
    """Each row's rate and average p, by Newton's method on logs, where the equation is nearly linear."""
    answers, pending, moments = np.empty((2, len(gaps))), np.arange(len(gaps)), shares * gaps
    reach = blend * np.maximum(1 - nearest, 0.0)
    aim, slack = np.log(nearest + reach), TOLERANCE * (1 - blend) * reach + 1e-12
    high = np.full(len(gaps), MAX_LOG_RATE)
    low, log_rates = -high, np.minimum(-np.log(0.7 * blend * np.vecdot(shares, gaps) + 1e-300), high)
    for step in range(MAX_STEPS):
        rates = np.exp(log_rates)
        p = gaps * -rates[:, None]
        np.exp(p.clip(-300.0, 0.0, out=p), out=p)  # underflow is slow
        total, moment = np.vecdot(shares, p), np.vecdot(moments, p)
        squares, square_moment = np.vecdot(shares, np.square(p, out=p)), np.vecdot(moments, p)
        answers[:, pending] = rates, total
        excess = 2 * np.log(total) - np.log(squares) - aim
        if not (is_open := np.abs(excess) > slack).any():
            break
        fall = np.maximum(2 * rates * (moment / total - square_moment / squares), 1e-300)
        low, high = np.where(excess > 0, log_rates, low), np.where(excess > 0, high, log_rates)
        longest = 2.0 + step**2  # an outlier can leave the first guess many orders of magnitude out
        log_rates += np.maximum(np.minimum(excess / fall, longest), -longest)
        log_rates = np.where((low < log_rates) & (log_rates < high), log_rates, (low + high) / 2)
        if not is_open.all():
            pending, gaps, shares, moments, aim, slack, low, high, log_rates = (
                each[is_open] for each in (pending, gaps, shares, moments, aim, slack, low, high, log_rates)
            )
    return answers


def level_shares(sample: Sample, categories: LevelIndex) -> Floats:
    """Each cell's share of the weight of the rows in which its feature is known."""
    cells, owners = categories.cells(sample.x), categories.owners
    totals = np.bincount(cells.ravel(), sample.weights.repeat(cells.shape[1]), len(owners)).astype(np.float64)
    totals[categories.starts + categories.levels] = 0.0
    return ratio(totals, np.bincount(owners, totals)[owners].astype(np.float64), 0.0)


def level_scales(shares: Floats, blend: float) -> Floats:
    """Rates and log averages, stacked. Staying has p = 1 and switching one lower p, so the equation is a quadratic.

    A level that no row has is equally far from them all, and like a missing one counts for nothing.
    """
    shares = np.where(shares > 0, shares, 1.0)
    switch = blend / (1 + np.sqrt((1 - blend) * (1 - blend + blend / shares)))
    return np.where(shares < 1, [-np.log(switch), np.log(shares + switch * (1 - shares))], 0.0)
