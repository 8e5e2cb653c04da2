"""Predictions beside the truth, measured through sums over rows.

Rows are first tallied into blocks. Any reweighting of the blocks is then a matrix product, and `measure`
reads a thousand bootstrap resamples as it reads the one real sample.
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

BlockSums = dict[str, Floats]  # every array's first axis is the block
MetricArrays = dict[str, Floats]


@dataclass(frozen=True, eq=False)
class Predictions(Stored, ABC):
    output: Floats  # as `Model.assess` gives it
    y: NDArray[Any]
    weights: Floats

    LOSS: ClassVar[str]  # the metric that `loss` computes
    TUNED_BY: ClassVar[str]
    RANGES: ClassVar[dict[str, tuple[float, float]]]  # each metric's worst and best value

    @abstractmethod
    def loss(self) -> float: ...

    @abstractmethod
    def baseline(self) -> "Predictions":
        """The best answer that ignores the features."""

    @abstractmethod
    def tally(self, block: Ints, blocks: int, max_steps: int | None = None) -> BlockSums:
        """Sums for each block of rows. `max_steps` coarsens any ranking, to bound the tally's size."""

    @abstractmethod
    def measure(self, tally: BlockSums) -> MetricArrays:
        """Every metric for each block of a tally; NaN where it is undefined."""

    @abstractmethod
    def columns(self) -> dict[str, NDArray[Any]]:
        """Each row's truth and prediction, for a download. Classes are given by number."""

    def min_intervals(self, resampled: BlockSums, units: Ints, rng: Generator) -> dict[str, tuple[float, float]]:
        """What some metrics' intervals must at least span, where percentiles are known to fall short.

        The tally's first block is the real sample and the others are its resamples, drawn in whole `units`.
        """
        return {}

    @cached_property
    def whole_tally(self) -> BlockSums:
        return self.tally(np.zeros(len(self.y), np.intp), 1)

    def metrics(self) -> dict[str, float]:
        measures = self.measure(self.whole_tally)
        return {name: float(measures[name][0]) for name in self.RANGES}

    def _sums(self, terms: dict[str, Floats], block: Ints, blocks: int) -> BlockSums:
        return {
            name: np.bincount(block, self.weights * values, blocks).astype(np.float64) for name, values in terms.items()
        }
