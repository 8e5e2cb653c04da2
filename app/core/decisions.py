"""Turns probabilities of fraud into decisions: approve, review or decline.

Every array has one value for each payment. A decision is an index into `DECISIONS`.
"""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

from app.core.arrays import Bools, Floats, Ints

Decision = Literal["approve", "review", "decline"]
DECISIONS: tuple[Decision, ...] = get_args(Decision)
APPROVE, REVIEW, DECLINE = range(3)


@dataclass(frozen=True)
class Thresholds:
    """Decides by the score alone."""

    review_at: float
    decline_at: float

    def decide(self, scores: Floats, amounts: Floats) -> Ints:
        return np.where(scores >= self.decline_at, DECLINE, np.where(scores >= self.review_at, REVIEW, APPROVE))


@dataclass(frozen=True)
class Costs:
    """Takes the decision with the lowest expected cost (Bayes minimum risk).

    Approving fraud loses its amount, and declining a good payment costs `false_decline`. A review costs `review`,
    and is assumed to reach the right answer.
    """

    false_decline: float
    review: float
    # A review must be expected to save more than this, which keeps reviews within capacity. None means no reviews.
    least_saving: float | None = 0.0

    def decide(self, scores: Floats, amounts: Floats) -> Ints:
        unreviewed = np.where(scores * amounts > (1 - scores) * self.false_decline, DECLINE, APPROVE)
        if self.least_saving is None:
            return unreviewed
        return np.where(self.savings(scores, amounts) > self.least_saving, REVIEW, unreviewed)

    def savings(self, scores: Floats, amounts: Floats) -> Floats:
        """What a review is expected to save over the cheaper of approving and declining, after its own cost."""
        savings: Floats = np.minimum(scores * amounts, (1 - scores) * self.false_decline) - self.review
        return savings

    def realised_costs(self, decisions: Ints, fraud: Bools | Floats, amounts: Floats) -> Floats:
        """What each decision turned out to cost. Where `fraud` is a probability, that is an expectation."""
        spent: Floats = np.choose(decisions, [amounts * fraud, self.review, self.false_decline * (1 - fraud)])
        return spent


def upper_quantile(values: Floats, weights: Floats, tail: float) -> float:
    """The smallest of the values that has at most the fraction `tail` of the weight above it."""
    return float(np.quantile(values, min(max(1 - tail - 1e-12, 0), 1), weights=weights, method="inverted_cdf"))
