"""The estimate behind C4.5's pessimistic pruning: an upper confidence limit on a leaf's training errors."""

from math import sqrt
from statistics import NormalDist

from app.core.arrays import Floats

PRUNING_SLACK = 0.1 + 1e-6  # as in C4.5: errors that the simpler tree may add and still be preferred


class PessimisticEstimator:
    def __init__(self, confidence: float) -> None:
        self._confidence = confidence
        self._z = -NormalDist().inv_cdf(confidence)

    def errors(self, counts: Floats) -> float:
        """The errors expected of a leaf with these class counts, on as many new rows."""
        weights = counts.tolist()
        total = sum(weights)
        errors = total - max(weights)
        if errors >= 1:
            return self._upper_limit(total, errors)
        # The normal approximation fails below one error, so interpolate from the exact binomial limit for none.
        limit_at_zero = total * (1 - self._confidence ** (1 / total)) if total else 0.0
        limit_at_one = 1 + max(self._upper_limit(total, 1) - 1, 0)
        return float(limit_at_zero + errors * (limit_at_one - limit_at_zero))

    def _upper_limit(self, total: float, errors: float) -> float:
        """The upper end of Wilson's score interval, in rows."""
        errors += 0.5  # the continuity correction
        if errors >= total:
            return total
        z_squared = self._z**2
        margin = self._z * sqrt(errors * (1 - errors / total) + z_squared / 4)
        return (errors + z_squared / 2 + margin) / (1 + z_squared / total)
