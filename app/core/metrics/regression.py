"""Regression metrics, and prediction intervals from held-out residuals."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from app.core.arrays import Floats, Ints, effective_sample_size, ratio
from app.core.metrics.predictions import BlockSums, MetricArrays, Predictions
from app.core.stored import Stored


@dataclass(frozen=True, eq=False)
class PredictionInterval(Stored, tag="prediction_interval"):
    """For the share `level` of rows, the target lies between prediction + `below` and prediction + `above`."""

    level: float
    below: float  # at most 0
    above: float  # at least 0


@dataclass(frozen=True, eq=False)
class RegressionPredictions(Predictions, tag="regression_predictions"):
    LOSS: ClassVar = "rmse"
    DEFAULT_METRIC: ClassVar = LOSS
    RANGES: ClassVar = {"rmse": (np.inf, 0), "mae": (np.inf, 0), "r2": (-np.inf, 1)}

    @property
    def residuals(self) -> Floats:
        residuals: Floats = self.y - self.output[:, 0]
        return residuals

    def loss(self) -> float:
        residuals = self.residuals
        return math.sqrt(self.weights @ np.square(residuals, out=residuals) / self.weights.sum())

    def baseline(self) -> Self:
        return replace(self, output=np.full_like(self.output, np.average(self.y, weights=self.weights)))

    def columns(self) -> dict[str, Floats]:
        return {"actual": self.y, "predicted": self.output[:, 0]}

    def sum_by_block(self, block_of: Ints, n_blocks: int, max_rank_bins: int | None = None) -> BlockSums:
        errors = self.residuals
        centred_y = self.baseline().residuals  # shifted sums of squares: those about a distant zero would cancel
        statistics = {
            "weight": np.ones(1),
            "squared_error": errors**2,
            "absolute_error": abs(errors),
            "centred_y": centred_y,
            "centred_y_squared": centred_y**2,
        }
        return self._weighted_sums(statistics, block_of, n_blocks)

    def metrics_from_sums(self, sums: BlockSums) -> MetricArrays:
        means = {name: values / sums["weight"] for name, values in sums.items()}
        variance = means["centred_y_squared"] - means["centred_y"] ** 2
        variance[variance <= 1e-12 * means["centred_y_squared"]] = 0.0  # a constant target, up to rounding error
        return {
            "rmse": np.sqrt(means["squared_error"]),
            "mae": means["absolute_error"],
            "r2": 1 - ratio(means["squared_error"], variance),
        }

    def interval(self, level: float) -> PredictionInterval:
        """A conformal prediction interval from these held-out residuals. Few rows may allow only a lower level.

        The n sorted residuals leave n + 1 gaps, and a new residual is equally likely to fall in each.
        """
        n_gaps = round(effective_sample_size(self.weights)) + 1
        gaps_per_tail = max(math.floor(n_gaps * (1 - level) / 2 + 1e-9), 1)
        tail = (gaps_per_tail - 0.5) / (n_gaps - 1)
        below, above = np.quantile(self.residuals, [tail, 1 - tail], weights=self.weights, method="inverted_cdf")
        return PredictionInterval(min(level, 1 - 2 / n_gaps), min(float(below), 0.0), max(float(above), 0.0))

    def coverage_of(self, interval: PredictionInterval) -> float:
        """The interval's coverage: the weighted share of these rows whose target it holds."""
        is_within = (self.residuals >= interval.below) & (self.residuals <= interval.above)
        return float(np.average(is_within, weights=self.weights))
