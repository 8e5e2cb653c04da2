"""Regression metrics, and prediction intervals from held-out residuals."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from app.core.arrays import Floats, Ints, effective_rows, ratio
from app.core.metrics.predictions import BlockSums, MetricArrays, Predictions
from app.core.stored import Stored


@dataclass(frozen=True, eq=False)
class PredictionInterval(Stored, tag="prediction_interval"):
    """The truth lies between value + `below` and value + `above` for this share of rows."""

    level: float
    below: float
    above: float


@dataclass(frozen=True, eq=False)
class RegressionPredictions(Predictions, tag="regression_predictions"):
    LOSS: ClassVar = "rmse"
    TUNED_BY: ClassVar = LOSS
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

    def tally(self, block: Ints, blocks: int, max_steps: int | None = None) -> BlockSums:
        errors, spread = self.residuals, self.baseline().residuals
        terms = {
            "rows": np.ones(1),
            "squares": errors**2,
            "sizes": abs(errors),
            "spread": spread,
            "variance": spread**2,
        }
        return self._sums(terms, block, blocks)

    def measure(self, tally: BlockSums) -> MetricArrays:
        mean = {name: sums / tally["rows"] for name, sums in tally.items()}
        variance = mean["variance"] - mean["spread"] ** 2
        variance[variance <= 1e-12 * mean["variance"]] = 0.0
        return {"rmse": np.sqrt(mean["squares"]), "mae": mean["sizes"], "r2": 1 - ratio(mean["squares"], variance)}

    def interval(self, level: float) -> PredictionInterval:
        """A new residual is as likely to fall in any gap between these n, so each gap holds 1 / (n + 1)."""
        gaps = round(effective_rows(self.weights)) + 1
        outside = max(math.floor(gaps * (1 - level) / 2 + 1e-9), 1)
        tail = (outside - 0.5) / (gaps - 1)
        below, above = np.quantile(self.residuals, [tail, 1 - tail], weights=self.weights, method="inverted_cdf")
        return PredictionInterval(min(level, 1 - 2 / gaps), min(float(below), 0.0), max(float(above), 0.0))

    def share_within(self, interval: PredictionInterval) -> float:
        is_within = (self.residuals >= interval.below) & (self.residuals <= interval.above)
        return float(np.average(is_within, weights=self.weights))
