"""A policy: as it was asked for, as `decide` applies it, and what it would have done on held-out rows."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, Field, model_validator

from app.core.arrays import Floats, Ints
from app.core.decisions import Costs, Decision, Thresholds
from app.strict import StrictModel, is_none

Share = Annotated[float, Field(ge=0, le=1)]
Money = Annotated[float, Field(ge=0, le=1e15)]


@dataclass(frozen=True)
class DecisionFunction:
    """Turns scores and amounts into decisions."""

    thresholds: Thresholds | None = None
    costs: Costs | None = None  # where there are no thresholds
    amount_column: str | None = None
    usual_amount: float = 0.0  # for a payment whose amount is missing

    def at_risk(self, amounts: Floats) -> Floats:
        """What approving each payment would lose if it were fraud."""
        return np.where(np.isnan(amounts), self.usual_amount, np.abs(amounts))

    def decide(self, scores: Floats, amounts: Floats) -> Ints:
        """For each payment, an index into `DECISIONS`."""
        method = self.thresholds or self.costs
        assert method
        return method.decide(scores, self.at_risk(amounts))


class PolicyRequest(StrictModel):
    """Thresholds, or else costs. Costs beside thresholds serve only to put money on the outcome."""

    review_at: Share | None = Field(None, exclude_if=is_none, description="Review from this score up.")
    decline_at: Share | None = Field(None, exclude_if=is_none, description="Decline from this score up.")
    amount_column: str | None = Field(
        None, exclude_if=is_none, description="What is lost if fraud is approved. It need not be a feature."
    )
    false_decline_cost: Money | None = Field(
        None, exclude_if=is_none, description="What is lost if a good payment is declined."
    )
    review_cost: Money | None = Field(
        None, exclude_if=is_none, description="What a review costs. Without it, costs send nothing to review."
    )
    max_review_rate: Share | None = Field(
        None, exclude_if=is_none, description="The share of payments that can be reviewed."
    )

    @property
    def has_thresholds(self) -> bool:
        return self.review_at is not None or self.decline_at is not None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.has_thresholds and (self.amount_column is None or self.false_decline_cost is None):
            raise ValueError("give `review_at` and `decline_at`, or `amount_column` and `false_decline_cost`")
        if self.review_at is not None and self.decline_at is not None and self.review_at > self.decline_at:
            raise ValueError("`review_at` cannot be above `decline_at`")
        if self.max_review_rate is not None and (self.has_thresholds or self.review_cost is None):
            raise ValueError("`max_review_rate` needs `review_cost`, and no thresholds")
        return self


class PolicyOutcome(BaseModel):
    """What the policy would have done on the version's held-out rows."""

    rows: int
    shares: dict[Decision, float] = Field(description="Of each decision.")
    fraud_caught: float | None = Field(description="The share of fraud that is reviewed or declined.")
    cost_of_approving_all: float | None = None
    cost: float | None = Field(None, description="Approved fraud, false declines and reviews.")
    money_saved: float | None = None
