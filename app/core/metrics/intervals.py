"""95% confidence intervals for every metric: a percentile bootstrap over blocks, and a t interval across folds.

The resampling unit is a row, a whole group (the cluster bootstrap) or a period of time (the block bootstrap). Units
are assigned at random to at most `MAX_BLOCKS` blocks, and the blocks are resampled. Up to that many units, this is
the plain bootstrap. Beyond, the blocks are still independent and identically distributed, so it estimates the same
spread at a cost that does not grow with the rows.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats, Ints, quantile
from app.core.metrics.predictions import BlockSums, MetricArrays, Predictions

RESAMPLES = 1000  # leaves 25 beyond each end of a 95% interval
# Resampling costs RESAMPLES * blocks * rank bins multiplications, which these two bound.
MAX_BLOCKS = 1000
MAX_RANK_BINS = 500
SEED = 0  # fixed, so that intervals are reproducible and two models get the same resamples
_T_QUANTILES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}  # Student's t at 97.5%, by degrees of freedom


class Estimate(NamedTuple):
    """A value with its confidence interval, whose ends are NaN where it is undefined."""

    value: float
    low: float
    high: float

    def widened_to(self, low: float, high: float) -> "Estimate":
        """Widens the interval to include `low` and `high`. An undefined interval stays undefined."""
        return Estimate(self.value, min(self.low, low), max(self.high, high))

    def clipped_to(self, limits: tuple[float, float]) -> "Estimate":
        """Clips the interval to the metric's range, given in either order. It always includes the value."""
        low, high = np.clip([self.low, self.high], min(limits), max(limits))
        return Estimate(self.value, float(np.minimum(low, self.value)), float(np.maximum(high, self.value)))


class _Resamples(NamedTuple):
    metrics: MetricArrays  # each shaped (RESAMPLES,)
    sums: BlockSums  # along the first axis: the real sample, then each resample
    n_blocks: int


def bootstrap(predictions: Predictions, groups: Ints | None = None) -> dict[str, Estimate]:
    """Every metric with its interval. `groups` gives each row's group, where a group's rows are not independent."""
    unit_of = _resampling_units(predictions, groups)
    resamples = _resample(predictions, unit_of)
    min_intervals = predictions.min_intervals(resamples.sums, unit_of, np.random.default_rng(SEED))
    estimates = {}
    for name, value in predictions.metrics().items():
        estimate = percentile_interval(value, resamples.metrics[name], resamples.n_blocks)
        if name in min_intervals:
            estimate = estimate.widened_to(*min_intervals[name])
        estimates[name] = estimate.clipped_to(predictions.RANGES[name])
    return estimates


def paired_differences(first: Predictions, second: Predictions, groups: Ints | None) -> dict[str, Estimate]:
    """Each metric of `first` minus that of `second`, by the paired bootstrap. Both must predict the same rows."""
    unit_of = _resampling_units(first, groups)
    first_resamples = _resample(first, unit_of)
    second_resamples = _resample(second, unit_of)
    second_metrics = second.metrics()
    estimates = {}
    for name, value in first.metrics().items():
        differences = first_resamples.metrics[name] - second_resamples.metrics[name]
        estimates[name] = percentile_interval(value - second_metrics[name], differences, first_resamples.n_blocks)
    return estimates


def percentile_interval(value: float, resampled: Floats, n_units: int) -> Estimate:
    """Hesterberg's expanded percentile interval.

    Resamples of few units understate the spread, so the percentiles move outwards as far as a t interval would.
    """
    if n_units < 2:
        return Estimate(value, math.nan, math.nan)
    tail = NormalDist().cdf(-_t_quantile(n_units - 1) * math.sqrt(n_units / (n_units - 1)))
    return Estimate(value, quantile(resampled, tail), quantile(resampled, 1 - tail))


def across_folds(values: Sequence[float]) -> Estimate:
    """The mean of the folds' values with its t interval. Folds where the value is NaN are left out."""
    defined = [value for value in values if not math.isnan(value)]
    mean = sum(defined) / len(defined) if defined else math.nan
    if len(defined) < 2:
        return Estimate(mean, math.nan, math.nan)
    margin = _t_quantile(len(defined) - 1) * float(np.std(defined, ddof=1)) / math.sqrt(len(defined))
    return Estimate(mean, mean - margin, mean + margin)


def _resampling_units(predictions: Predictions, groups: Ints | None) -> Ints:
    """Each row's unit, numbered from 0."""
    return np.arange(len(predictions.y)) if groups is None else np.unique(groups, return_inverse=True)[1]


def _resample(predictions: Predictions, unit_of: Ints) -> _Resamples:
    rng = np.random.default_rng(SEED)
    n_units = int(unit_of.max()) + 1
    n_blocks = min(n_units, MAX_BLOCKS)
    block_of = (rng.permutation(n_units) % n_blocks)[unit_of]
    block_sums = predictions.sum_by_block(block_of, n_blocks, MAX_RANK_BINS)
    counts = _draw_counts(n_blocks, rng)
    sums = {name: np.tensordot(counts, values, 1) for name, values in block_sums.items()}
    approximate = predictions.metrics_from_sums(sums)
    # Merged rank bins bias a metric slightly, and alike in every resample. The real sample shows by how much.
    metrics = {
        name: approximate[name][1:] + (exact - approximate[name][0]) for name, exact in predictions.metrics().items()
    }
    return _Resamples(metrics, sums, n_blocks)


def _draw_counts(n_blocks: int, rng: np.random.Generator) -> Floats:
    """How often each block is drawn, shaped (1 + RESAMPLES, blocks). The first row is the real sample: all ones."""
    draws = rng.integers(n_blocks, size=(RESAMPLES + 1, n_blocks))
    draws[0] = np.arange(n_blocks)
    draws += n_blocks * np.arange(RESAMPLES + 1)[:, None]  # so that one `bincount` counts every row separately
    return np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(np.float64)


def _t_quantile(df: int) -> float:
    """Student's t at 97.5% for `df` degrees of freedom: from the table, or else by the Cornish-Fisher expansion."""
    return _T_QUANTILES.get(df) or 1.95996 + 2.37227 / df + 2.8225 / df**2 + 2.556 / df**3
