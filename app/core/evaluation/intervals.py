"""95% bootstrap percentile intervals for every metric at once.

Rows are dealt at random into at most `MOST_BLOCKS` blocks, and the blocks are resampled. Up to that many
rows this is the plain bootstrap. Beyond, the blocks are still independent and alike, so it estimates the
same spread at a cost that does not grow with the rows.
"""

import numpy as np
from numpy.random import Generator

from app.core.arrays import cross_sums
from app.core.evaluation.classification import ClassPredictions

RESAMPLES = 1000
MOST_BLOCKS = 1000
MOST_STEPS = 400


def bootstrap(predictions: ClassPredictions, rng: Generator) -> dict[str, tuple[float, float]]:
    rows = len(predictions.y)
    blocks = min(rows, MOST_BLOCKS)
    tally = predictions.tally(rng.permutation(rows) % blocks, blocks, MOST_STEPS)
    resample = np.repeat(np.arange(RESAMPLES + 1), blocks)
    drawn = rng.integers(blocks, size=len(resample))
    drawn[:blocks] = np.arange(blocks)  # the sample itself comes first
    counts = cross_sums(resample, drawn, np.ones(len(drawn)), (RESAMPLES + 1, blocks))
    measured = predictions.measure({name: np.tensordot(counts, sums, 1) for name, sums in tally.items()})

    intervals = {}
    for name, value in predictions.metrics().items():
        # Coarse rankings move a metric slightly, and move the sample and its resamples alike.
        values = measured[name][1:] + (value - measured[name][0])
        values = values[~np.isnan(values)]
        low, high = np.quantile(values, [0.025, 0.975]) if len(values) else (np.nan, np.nan)
        ceiling = 1.0 if measured[name][1:].max() <= 1 else np.inf
        intervals[name] = float(np.minimum(low, value)), float(np.clip(high, value, max(ceiling, value)))
    return intervals
