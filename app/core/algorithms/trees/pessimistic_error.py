"""C4.5's estimate of a leaf's errors on new rows: an upper confidence limit on its training errors."""

from math import sqrt
from statistics import NormalDist

from app.core.arrays import Floats

SLACK = 0.1 + 1e-6  # errors that the simpler tree may add and still be preferred


class Pessimist:
    def __init__(self, confidence: float) -> None:
        self.confidence, self.z = confidence, -NormalDist().inv_cdf(confidence)

    def errors(self, counts: Floats) -> float:
        weights = counts.tolist()
        total = sum(weights)
        wrong = total - max(weights)
        if wrong >= 1:
            return self._limit(total, wrong)
        # The normal approximation fails below one error, so interpolate from the exact limit for none.
        none: float = total and total * (1 - self.confidence ** (1 / total))
        return float(none + wrong * (1 + max(self._limit(total, 1) - 1, 0) - none))

    def _limit(self, total: float, wrong: float) -> float:
        """Wilson's, with a correction for continuity."""
        if (wrong := wrong + 0.5) >= total:
            return total
        square = self.z**2
        return (wrong + square / 2 + self.z * sqrt(wrong * (1 - wrong / total) + square / 4)) / (1 + square / total)
