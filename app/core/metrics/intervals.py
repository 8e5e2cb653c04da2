"""95% intervals for every metric: bootstrap percentiles, and normal theory across folds.

Rows, or whole groups, are dealt at random into at most `MAX_BLOCKS` blocks, and the blocks are resampled.
Up to that many this is the plain bootstrap. Beyond, the blocks are still independent and alike, so it
estimates the same spread at a cost that does not grow with the rows.
"""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats, Ints, quantile
from app.core.metrics.predictions import BlockSums, MetricArrays, Predictions

RESAMPLES = 1000
MAX_BLOCKS = 1000
MAX_STEPS = 500
SEED = 0
_T_QUANTILES = {1: 12.706, 2: 4.303, 3: 3.182, 4: 2.776}  # Student's t at 97.5%, by degrees of freedom


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def spanning(self, low: float, high: float) -> "Estimate":
        """Widened to take in these ends. An interval that is undefined stays so."""
        return Estimate(self.value, min(self.low, low), max(self.high, high))

    def within(self, limits: tuple[float, float]) -> "Estimate":
        """Kept to what the metric can be, and never without its own value."""
        low, high = np.clip([self.low, self.high], min(limits), max(limits))
        return Estimate(self.value, float(np.minimum(low, self.value)), float(np.maximum(high, self.value)))


def bootstrap(predictions: Predictions, groups: Ints | None = None) -> dict[str, Estimate]:
    units = _units(predictions, groups)
    resampled, tally, blocks = _resample(predictions, units)
    estimates = {name: percentiles(value, resampled[name], blocks) for name, value in predictions.metrics().items()}
    for name, (low, high) in predictions.min_intervals(tally, units, np.random.default_rng(SEED)).items():
        if name in estimates:
            estimates[name] = estimates[name].spanning(low, high)
    return {name: estimate.within(predictions.RANGES[name]) for name, estimate in estimates.items()}


def paired_differences(first: Predictions, second: Predictions, groups: Ints | None) -> dict[str, Estimate]:
    """`first` minus `second`, which must be about the same rows. Both get the same resamples."""
    units = _units(first, groups)
    ours, _, blocks = _resample(first, units)
    theirs, _, _ = _resample(second, units)
    others = second.metrics()
    return {
        name: percentiles(value - others[name], ours[name] - theirs[name], blocks)
        for name, value in first.metrics().items()
    }


def percentiles(value: float, resampled: Floats, units: int) -> Estimate:
    """Few units understate the spread, so the percentiles move outwards as a t interval does (Hesterberg)."""
    if units < 2:
        return Estimate(value, math.nan, math.nan)
    tail = NormalDist().cdf(-_t_quantile(units - 1) * math.sqrt(units / (units - 1)))
    return Estimate(value, quantile(resampled, tail), quantile(resampled, 1 - tail))


def across_folds(values: Sequence[float]) -> Estimate:
    """The folds' mean, plus or minus t standard errors."""
    defined = [value for value in values if not math.isnan(value)]
    mean = sum(defined) / len(defined) if defined else math.nan
    if len(defined) < 2:
        return Estimate(mean, math.nan, math.nan)
    margin = _t_quantile(len(defined) - 1) * float(np.std(defined, ddof=1)) / math.sqrt(len(defined))
    return Estimate(mean, mean - margin, mean + margin)


def _units(predictions: Predictions, groups: Ints | None) -> Ints:
    """What each row is resampled with, numbered from 0."""
    return np.arange(len(predictions.y)) if groups is None else np.unique(groups, return_inverse=True)[1]


def _resample(predictions: Predictions, unit: Ints) -> tuple[MetricArrays, BlockSums, int]:
    """Each metric in each resample; the tallies, with the real sample's first; the number of blocks."""
    rng = np.random.default_rng(SEED)
    units = int(unit.max()) + 1
    blocks = min(units, MAX_BLOCKS)
    tally = predictions.tally((rng.permutation(units) % blocks)[unit], blocks, MAX_STEPS)
    drawn = rng.integers(blocks, size=(RESAMPLES + 1, blocks))
    drawn[0] = np.arange(blocks)
    drawn += blocks * np.arange(RESAMPLES + 1)[:, None]
    counts = np.bincount(drawn.ravel(), minlength=drawn.size).reshape(drawn.shape).astype(np.float64)
    tally = {name: np.tensordot(counts, sums, 1) for name, sums in tally.items()}
    measured = predictions.measure(tally)
    # Coarse rankings move a metric slightly, and move the sample and its resamples alike.
    exact = predictions.metrics()
    return {name: measured[name][1:] + (value - measured[name][0]) for name, value in exact.items()}, tally, blocks


def _t_quantile(freedom: int) -> float:
    return _T_QUANTILES.get(freedom) or 1.95996 + 2.37227 / freedom + 2.8225 / freedom**2 + 2.556 / freedom**3
