"""The base class of metrics: a model's output beside the true targets.

Every metric is computed in two steps. `sum_by_block` sums its sufficient statistics over each block of rows, and
`metrics_from_sums` turns such sums into metrics. A bootstrap resample only reweights the blocks, so a thousand
resamples are one matrix product and one call of `metrics_from_sums`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints
from app.core.stored import Stored

BlockSums = dict[str, Floats]  # by statistic; every array's first axis is the block
MetricArrays = dict[str, Floats]  # by metric; one value for each block, resample or class


@dataclass(frozen=True, eq=False)
class Predictions(Stored, ABC):
    output: Floats  # (rows, outputs), from `Model.scoring_output`
    y: NDArray[Any]  # (rows,)
    weights: Floats  # (rows,)

    LOSS: ClassVar[str]  # the metric that `loss` computes
    DEFAULT_METRIC: ClassVar[str]  # the metric that tuning optimises by default
    RANGES: ClassVar[dict[str, tuple[float, float]]]  # each metric's worst and best value

    @abstractmethod
    def loss(self) -> float: ...

    @abstractmethod
    def baseline(self) -> "Predictions":
        """The best constant prediction, as a dummy model that ignores the features would make it."""

    @abstractmethod
    def sum_by_block(self, block_of: Ints, n_blocks: int, max_rank_bins: int | None = None) -> BlockSums:
        """Sums the metrics' sufficient statistics over each block. `block_of` gives each row's block.

        `max_rank_bins` bounds the size of the sums behind ranking metrics, which makes those approximate.
        """

    @abstractmethod
    def metrics_from_sums(self, sums: BlockSums) -> MetricArrays:
        """Every metric for each block of the sums, with NaN where it is undefined."""

    @abstractmethod
    def columns(self) -> dict[str, NDArray[Any]]:
        """Each row's target and prediction, as named columns for a download. Classes are given by index."""

    def min_intervals(self, resampled: BlockSums, unit_of: Ints, rng: Generator) -> dict[str, tuple[float, float]]:
        """The (low, high) that an interval must at least span, for metrics whose bootstrap percentiles are too narrow.

        Along the first axis of `resampled` come the real sample's sums, then each resample's. `unit_of` gives each
        row's resampling unit: its group, or the row itself.
        """
        return {}

    @cached_property
    def totals(self) -> BlockSums:
        """The sums over all rows, as a single block."""
        return self.sum_by_block(np.zeros(len(self.y), np.intp), 1)

    def metrics(self) -> dict[str, float]:
        values = self.metrics_from_sums(self.totals)
        return {name: float(values[name][0]) for name in self.RANGES}

    def _weighted_sums(self, statistics: dict[str, Floats], block_of: Ints, n_blocks: int) -> BlockSums:
        return {
            name: np.bincount(block_of, self.weights * values, n_blocks).astype(np.float64)
            for name, values in statistics.items()
        }
