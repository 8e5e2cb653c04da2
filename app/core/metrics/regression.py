"""Regression metrics, and prediction intervals from held-out residuals."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from app.core.arrays import Floats, Ints, effective_sample_size, ratio, weighted_crosstab
from app.core.contract import Model
from app.core.metrics.predictions import BlockSums, MetricArrays, Predictions
from app.core.stored import Stored

MAX_BANDS = 20
MIN_ROOT_SCALE = 0.2  # a scale near zero would turn a small error into a huge margin for all rows
# The test of whether residuals depend on the prediction: quarters of the predictions against the residuals' two tails
# and their middle. The critical value is chi-squared's with six degrees of freedom, at 1%.
TESTED_TAIL = 0.15
CRITICAL_CHI_SQUARED = 16.8


@dataclass(frozen=True, eq=False)
class PredictionInterval(Stored, tag="prediction_interval"):
    """For the share `level` of rows, the target lies between prediction + `below` and prediction + `above`.

    Where errors depend on the prediction, the margins are interpolated between `knots` instead. Where they depend on
    the features too, each row's margins are multiplied by its own scale.
    """

    level: float
    below: float  # at most 0
    above: float  # at least 0
    knots: Floats | None = None  # (3, knots): ascending predictions, and the margins below and above each
    is_non_negative: bool = False
    root_scale: Model | None = None  # predicts the square root of a row's scale, which is about 1 on average

    def scales(self, x: Floats) -> Floats | None:
        """Each row's factor on its margins, or None if there is none."""
        return scales_of(self.root_scale.predict(x)) if self.root_scale else None

    def around(self, values: Floats, scales: Floats | None = None) -> tuple[Floats, Floats]:
        """The lower and the upper ends for these predictions."""
        below: Floats | float = self.below
        above: Floats | float = self.above
        if self.knots is not None:
            below = np.interp(values, self.knots[0], self.knots[1])
            above = np.interp(values, self.knots[0], self.knots[2])
        if scales is not None:
            below, above = below * scales, above * scales
        low = values + below
        return np.maximum(low, 0.0) if self.is_non_negative else low, values + above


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

        If the residuals depend on the prediction, each band of predictions gets its own margins (Mondrian conformal
        prediction). More bands follow the errors more closely, but each has fewer rows to go by.
        """
        overall = self._constant_interval(level)
        supported = effective_sample_size(self.weights) * (1 - level) / 2  # rows in each tail
        rows_per_tail = max(round(math.sqrt(supported / 2)), 1)  # of a band
        n_bands = min(math.floor(supported / rows_per_tail), MAX_BANDS)
        if n_bands < 2 or not self._errors_follow_prediction():
            return overall
        values = self.output[:, 0]
        band_of = _quantile_bins(values, np.arange(1, n_bands) / n_bands)
        knots = []
        for band in np.unique(band_of):
            rows = band_of == band
            own = type(self)(self.output[rows], self.y[rows], self.weights[rows])._constant_interval(level)
            below, above = own.below, own.above
            if own.level < level:  # ties or weights left it too few rows
                below, above = min(below, overall.below), max(above, overall.above)
            knots.append((np.median(values[rows]), below, above))
        if len(knots) == 1:
            return overall
        return replace(overall, knots=_with_outer_knots(np.array(knots), values).T.copy())

    def coverage_of(self, interval: PredictionInterval, x: Floats) -> float:
        """The interval's coverage: the weighted share of these rows whose target it holds. `x` has their features."""
        low, high = interval.around(self.output[:, 0], interval.scales(x))
        return float(np.average((self.y >= low) & (self.y <= high), weights=self.weights))

    def _constant_interval(self, level: float) -> PredictionInterval:
        """The n sorted residuals leave n + 1 gaps, and a new residual is equally likely to fall in each."""
        n_gaps = round(effective_sample_size(self.weights)) + 1
        gaps_per_tail = max(math.floor(n_gaps * (1 - level) / 2 + 1e-9), 1)
        tail = (gaps_per_tail - 0.5) / (n_gaps - 1)
        below, above = np.quantile(self.residuals, [tail, 1 - tail], weights=self.weights, method="inverted_cdf")
        return PredictionInterval(min(level, 1 - 2 / n_gaps), min(float(below), 0.0), max(float(above), 0.0))

    def _errors_follow_prediction(self) -> bool:
        """Pearson's test of independence. Without clear evidence, one width for all rows is the steadier."""
        quarters = _quantile_bins(self.output[:, 0], np.array([0.25, 0.5, 0.75]))
        tails = _quantile_bins(self.residuals, np.array([TESTED_TAIL, 1 - TESTED_TAIL]))
        shares = weighted_crosstab(quarters, tails, self.weights / self.weights.sum(), (4, 3))
        expected = np.outer(shares.sum(axis=1), shares.sum(axis=0))
        chi_squared = effective_sample_size(self.weights) * ratio((shares - expected) ** 2, expected, 0.0).sum()
        return bool(chi_squared > CRITICAL_CHI_SQUARED)


def scales_of(roots: Floats) -> Floats:
    """From the output of a `root_scale` model."""
    return np.square(np.maximum(roots[:, 0], MIN_ROOT_SCALE))


def _quantile_bins(values: Floats, shares: Floats) -> Ints:
    """Each value's bin, between those quantiles. Equal values share one."""
    return np.searchsorted(np.quantile(values, shares), values)


def _with_outer_knots(knots: Floats, values: Floats) -> Floats:
    """Adds a knot far out at each end, so that margins which grow towards it go on growing. Shaped (knots, 3).

    They follow the line through the first and the last knot, and never shrink.
    """
    first, last = knots[[0, -1]]
    slopes = (last - first) / (last[0] - first[0])
    span = np.ptp(values)

    def beyond(knot: Floats, value: float) -> list[float]:
        _, below, above = knot + slopes * (value - knot[0])
        return [value, min(below, knot[1]), max(above, knot[2])]

    return np.vstack([beyond(first, values.min() - span), knots, beyond(last, values.max() + span)])
