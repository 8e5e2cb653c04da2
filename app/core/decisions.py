"""From a probability of fraud to approve, review or decline."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from app.core.arrays import Bools, Floats, Ints

Decision = Literal["approve", "review", "decline"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)
APPROVE, REVIEW, DECLINE = range(3)


@dataclass(frozen=True)
class Thresholds:
    review_at: float
    decline_at: float

    def decide(self, scores: Floats, amounts: Floats) -> Ints:
        return np.where(scores >= self.decline_at, DECLINE, np.where(scores >= self.review_at, REVIEW, APPROVE))


@dataclass(frozen=True)
class Costs:
    """Approving fraud loses its amount and declining a good payment a fixed cost. A review costs, but is right."""

    false_decline: float
    review: float
    # A review must be expected to save more than this. It is the price that keeps reviews within capacity.
    least_saving: float | None = 0.0

    def decide(self, scores: Floats, amounts: Floats) -> Ints:
        unreviewed = np.where(scores * amounts > (1 - scores) * self.false_decline, DECLINE, APPROVE)
        if self.least_saving is None:
            return unreviewed
        return np.where(self.savings(scores, amounts) > self.least_saving, REVIEW, unreviewed)

    def savings(self, scores: Floats, amounts: Floats) -> Floats:
        savings: Floats = np.minimum(scores * amounts, (1 - scores) * self.false_decline) - self.review
        return savings

    def spent(self, decisions: Ints, is_fraud: Bools, amounts: Floats) -> Floats:
        """What each decision turned out to cost."""
        spent: Floats = np.choose(decisions, [amounts * is_fraud, self.review, self.false_decline * ~is_fraud])
        return spent


def upper_quantile(values: Floats, weights: Floats, share: float) -> float:
    """The least of the values that at most this share of the weight is above."""
    return float(np.quantile(values, min(max(1 - share - 1e-12, 0), 1), weights=weights, method="inverted_cdf"))
