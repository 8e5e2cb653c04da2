"""Whether a column's live values have moved from training's, by more than chance and by enough to matter.

Both are counted in fixed bins. With `expected` a share of the training rows and `actual` one of the live rows, there
are two tests:

- The whole shape: the population stability index, PSI = sum of (actual - expected) * log(actual / expected) over the
  bins. Under chance alone it is about chi-squared, times 1 / live rows + 1 / training rows.
- Each *region*, which is one bin, or all the numbers on one side of an edge. This finds a few rows that went far, which
  the index hardly notices. The chance of a region's 2 x 2 table is at most about exp(-G / 2), for the G-test's G.

Bonferroni's correction shares `FALSE_ALARM_RATE` among all the tests.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, NamedTuple, Self

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.stored import Stored

QUANTILES = np.array([0.001, 0.01, 0.05, *np.arange(1, 10) / 10, 0.95, 0.99, 0.999])
RANGE_MARGIN = 0.5  # the outermost edges lie this share of the training range beyond it
# Only a category's most common levels get bins of their own, because each further bin adds noise to the index.
MAX_LEVELS = 15
MIN_LEVEL_SHARE = 0.01
MIN_LEVEL_ROWS = 5
MIN_SHARE = 1e-3  # for an empty bin, whose logarithm would be infinite

MIN_ROWS = 200  # with fewer live rows the bins are too thin to flag drift
FALSE_ALARM_RATE = 0.005
PSI_THRESHOLD = 0.2  # the usual rule of thumb for a significant shift
# What it takes for a region to matter.
MIN_ODDS_RATIO = 4
MIN_GAIN = 0.02
MIN_LOSS = 0.05
MIN_MOVED_ROWS = 15  # fewer may be one customer's burst

BinKind = Literal["quantiles", "levels", "presence"]  # "presence" tells only missing from not missing


class Rows(NamedTuple):
    """One column of some training rows."""

    values: Floats
    weights: Floats


class Shift(NamedTuple):
    """The region that moved most."""

    bins: range
    expected: float  # of its shares in training, the nearest to `actual`
    actual: float


class Drift(NamedTuple):
    psi: float
    expected: Floats  # for each bin
    actual: Floats
    alarm: Shift | None


@dataclass(frozen=True, eq=False)
class Histogram(Stored, tag="histogram"):
    """A column's distribution in training, over 2 * len(edges) + 2 bins.

    Bin 2i + 1 holds the values that equal `edges[i]`, so a value that most rows share is told from those on either
    side of it. The even bins hold the numbers between edges, or bin 0 all of a category's other levels. The last bin
    holds the missing values.
    """

    edges: Floats  # ascending: a number's quantiles and outer bounds, or the codes of a category's common levels
    is_category: bool
    # (references, bins): live rows may follow any of them, or a mixture. Each sample gives two, with and without its
    # weights, since those may undo a sampling or only stress some rows.
    shares: Floats
    rows: int  # as many unweighted rows would tell as much
    periods: Floats | None = None  # (periods, bins): how the shares vary in unchanged traffic, where that is known
    # For a category: the most that is to be expected of new levels, and of any one level without a bin.
    unseen_share: float = 1.0
    rare_level_share: float = 1 / (MAX_LEVELS + 1)
    may_alarm: bool = True

    @classmethod
    def of(
        cls,
        samples: Sequence[Rows],
        kind: BinKind,
        periods: Sequence[Ints] = (),
        cap: float = math.inf,
        *,
        may_vanish: bool = False,
    ) -> Self:
        """`periods` are rows of the first sample.

        In unchanged traffic, all values may come to pass `cap`, and with `may_vanish` they may all be zero.
        """
        is_category = kind == "levels"
        edges = _bin_edges(np.concatenate([values for values, _ in samples]), kind)
        edges = edges[edges + _tolerance(edges) < cap]
        n_bins = 2 * len(edges) + 2
        shares = []
        by_period = []
        for sample in samples:
            bins = _bin_indices(sample.values, edges, is_category)
            for weights in (sample.weights, np.ones(len(bins))):
                shares.append(_shares(bins, n_bins, weights))
                by_period += [_shares(bins[rows], n_bins, weights[rows]) for rows in periods if sample is samples[0]]
        if cap < math.inf or may_vanish:
            by_period.append(_shares(_bin_indices(np.array([0.0 if may_vanish else cap]), edges, is_category), n_bins))
        rows = min(_effective_rows(weights) for _, weights in samples)
        histogram = cls(edges, is_category, np.array(shares), rows, np.unique(by_period, axis=0) if by_period else None)
        if not is_category:
            return histogram
        unseen_share, rare_level_share = _rare_shares(samples[0], edges, periods)
        return replace(histogram, unseen_share=unseen_share, rare_level_share=rare_level_share)

    def with_rare_levels(self, values: Floats, unseen: int) -> Self:
        """With a bin for `unseen`, which is the highest code, and one for a rare level that has grown in `values`."""
        counts = np.bincount(values[~np.isnan(values)].astype(np.intp), minlength=unseen + 1)
        actual = counts / max(len(values), 1)
        histogram = self
        if unseen not in self.edges:  # as it is for a text, where training's rarest values count as unseen
            histogram = self._with_level(unseen, min(actual[unseen], self.unseen_share, unseen / self.rows))
        actual[histogram.edges.astype(np.intp)] = 0
        limit = min(self.rare_level_share, self.shares[:, 0].max())
        if actual.max() > limit + MIN_LEVEL_SHARE:
            return histogram._with_level(int(actual.argmax()), limit)
        return histogram

    def _with_level(self, code: int, share: float) -> Self:
        position = int(np.searchsorted(self.edges, code))

        def split(shares: Floats) -> Floats:
            """Up to `share` may go from the other levels to this one, so each reference becomes two."""
            none = np.insert(shares, [2 * position + 1] * 2, 0, axis=1)
            most = none.copy()
            most[:, 2 * position + 1] = share
            most[:, 0] = np.maximum(most[:, 0] - share, 0)
            return np.vstack([none, most])

        periods = None if self.periods is None else split(self.periods)
        return replace(self, edges=np.insert(self.edges, position, code), shares=split(self.shares), periods=periods)

    def bins(self, values: Floats) -> Ints:
        return _bin_indices(values, self.edges, self.is_category)

    def drift(self, values: Floats, comparisons: int) -> Drift:
        """Compares live values with training's. `comparisons` is how many such calls share the false alarm rate."""
        if not len(values):
            return Drift(np.nan, self.shares[0], np.full(self.shares.shape[1], np.nan), None)
        actual = _shares(self.bins(values), self.shares.shape[1])
        floor = max(MIN_SHARE, 0.5 / min(len(values), self.rows))  # at least half a row
        psis = _psi(actual, self.shares, floor)
        is_tested = self.may_alarm and len(values) >= MIN_ROWS
        alarm = self._alarm(actual, len(values), floor, comparisons) if is_tested else None
        return Drift(float(psis.min()), self.shares[psis.argmin()], actual, alarm)

    def _alarm(self, bin_shares: Floats, live_rows: int, floor: float, comparisons: int) -> Shift | None:
        starts, stops = self._regions()
        references = self.shares if self.periods is None else np.vstack([self.shares, self.periods])
        actual = _region_shares(bin_shares, starts, stops)
        expected = _nearest(actual, _region_shares(references, starts, stops))
        evidence = _half_g(actual, live_rows, expected, self.rows)
        surprise = math.log(comparisons / FALSE_ALARM_RATE)
        has_moved = _matters(actual, expected, live_rows) & (evidence > surprise + math.log(len(starts)))
        if has_moved.any():
            evidence *= has_moved
        elif (actual == expected).all() or not self._has_changed_shape(bin_shares, live_rows, floor, surprise):
            return None
        # Where rows went says more than what they left. Of equals, the narrowest region says most.
        best = np.argmax(evidence * np.where(actual > expected, 2, 1) - 1e-6 * (stops - starts))
        return Shift(range(starts[best], stops[best]), float(expected[best]), float(actual[best]))

    def _regions(self) -> tuple[Ints, Ints]:
        """Each one's first bin, and the bin after its last."""
        missing = self.shares.shape[1] - 1
        sides = [] if self.is_category else [(0, cut) for cut in range(1, missing)]
        sides += [(cut, missing) for _, cut in sides]
        starts, stops = np.array([*sides, *pairwise(range(missing + 2))]).T
        return starts, stops

    def _has_changed_shape(self, actual: Floats, live_rows: int, floor: float, surprise: float) -> bool:
        def psi(shares: Floats) -> Floats:
            return _psi(shares, _nearest(shares, self.shares), floor)

        degrees = max(int(np.count_nonzero(self.shares.max(axis=0) > 2 * floor)) - 1, 1)
        scale = 1 / live_rows + 1 / self.rows
        by_chance = scale * (degrees + 2 * math.sqrt(degrees * surprise) + 2 * surprise)  # Laurent and Massart's bound
        in_training = 0.0 if self.periods is None else float(psi(self.periods).max())
        return bool(psi(actual) > max(PSI_THRESHOLD + scale * degrees, by_chance) + 2 * in_training)


def _effective_rows(weights: Floats) -> int:
    """By Kish's formula."""
    shares = weights / weights.sum()
    return round(1 / float(shares @ shares))


def _shares(bins: Ints, n_bins: int, weights: Floats | None = None) -> Floats:
    totals = np.bincount(bins, weights, n_bins)
    shares: Floats = totals / totals.sum()
    return shares


def _region_shares(shares: Floats, starts: Ints, stops: Ints) -> Floats:
    below = np.cumulative_sum(shares, axis=-1, include_initial=True)
    in_regions: Floats = (below[..., stops] - below[..., starts]).clip(0, 1)
    return in_regions


def _nearest(shares: Floats, references: Floats) -> Floats:
    """Each share, moved into the range that the references give it."""
    return shares.clip(references.min(axis=0), references.max(axis=0))


def _psi(actual: Floats, expected: Floats, floor: float) -> Floats:
    actual = np.maximum(actual, floor)
    expected = np.maximum(expected, floor)
    psi: Floats = np.vecdot(actual - expected, np.log(actual / expected))
    return psi


def _half_g(actual: Floats, live_rows: int, expected: Floats, training_rows: int) -> Floats:
    """The log-likelihood ratio of two shares against their pooled one."""
    pooled = (actual * live_rows + expected * training_rows) / (live_rows + training_rows)
    ratio = (live_rows + training_rows) * _entropy(pooled)
    return ratio - live_rows * _entropy(actual) - training_rows * _entropy(expected)


def _entropy(shares: Floats) -> Floats:
    both = np.maximum([shares, 1 - shares], 1e-300)
    entropy: Floats = -(both * np.log(both)).sum(axis=0)
    return entropy


def _matters(actual: Floats, expected: Floats, live_rows: int) -> Bools:
    low = np.minimum(actual, expected)
    high = np.maximum(actual, expected)
    is_gain = (actual > expected) == (expected < 0.5)  # of the region or of the rest, whichever was smaller
    min_change = np.maximum(np.where(is_gain, MIN_GAIN, MIN_LOSS), MIN_MOVED_ROWS / live_rows)
    matters: Bools = (high - low >= min_change) & (high * (1 - low) >= MIN_ODDS_RATIO * low * (1 - high))
    return matters


def _rare_shares(sample: Rows, common: Floats, periods: Sequence[Ints]) -> tuple[float, float]:
    """The largest share of levels that the other rows lack, and of one level that is not common.

    Of all rows, the former is Good and Turing's estimate: the share of the levels that occur once. Of a period, it also
    allows for levels that come and go.
    """
    codes = np.nan_to_num(sample.values + 1).astype(np.intp)  # 0 is missing
    counts = np.bincount(codes)
    is_rare = ~np.isin(np.arange(len(counts)) - 1, [-1, *common])
    unseen_share = rare_level_share = 0.0
    for rows in [None, *periods]:
        own = codes if rows is None else codes[rows]
        is_new = counts == (1 if rows is None else np.bincount(own, minlength=len(counts)))
        is_new[0] = False
        for weights in (None, sample.weights if rows is None else sample.weights[rows]):
            shares = _shares(own, len(counts), weights)
            unseen_share = max(unseen_share, float(shares[is_new].sum()))
            rare_level_share = max(rare_level_share, float(shares[is_rare].max(initial=0)))
    return unseen_share, rare_level_share


def _bin_edges(values: Floats, kind: BinKind) -> Floats:
    known = np.sort(values[~np.isnan(values)])
    if kind == "presence" or not len(known):
        return np.empty(0, values.dtype)
    if kind == "quantiles":
        margin = RANGE_MARGIN * (known[-1] - known[0])
        edges = np.array([known[0] - margin, *known[(QUANTILES * len(known)).astype(np.intp)], known[-1] + margin])
        distinct: Floats = edges[np.diff(edges, prepend=-np.inf) > 2 * _tolerance(edges)]
        return distinct
    levels, counts = np.unique(known, return_counts=True)
    most_common = np.argsort(-counts, kind="stable")[:MAX_LEVELS]
    return np.sort(levels[most_common[counts[most_common] >= max(MIN_LEVEL_SHARE * len(values), MIN_LEVEL_ROWS)]])


def _tolerance(edges: Floats) -> Floats:
    """A value this near to an edge differs only by rounding, as a row's score does alone and in a batch."""
    tolerance: Floats = np.clip(1e-6 * np.abs(edges), 1e-12, 1e-3)
    return tolerance


def _bin_indices(values: Floats, edges: Floats, is_category: bool) -> Ints:
    bins = np.zeros(len(values), np.uint8)
    for edge, tolerance in zip(edges, _tolerance(edges), strict=True):  # for so few, faster than a binary search
        bins += values >= edge - tolerance
        bins += values > edge + tolerance
    if is_category:
        bins *= bins % 2  # levels have no order, so all the even bins are one
    return np.where(np.isnan(values), 2 * len(edges) + 1, bins)
