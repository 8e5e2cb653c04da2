"""A policy as `decide` applies it."""

from dataclasses import dataclass
from typing import Self

import msgspec
import numpy as np

from app.core.arrays import Floats, Ints
from app.core.decisions import Costs, Thresholds
from app.registry.orm import Document


@dataclass(frozen=True)
class DecisionFunction:
    thresholds: Thresholds | None = None
    costs: Costs | None = None  # where there are no thresholds
    amount_column: str | None = None
    usual_amount: float = 0.0  # for a payment whose amount is missing

    @classmethod
    def read(cls, document: Document) -> Self:
        return msgspec.convert(document, cls)

    def at_risk(self, amounts: Floats) -> Floats:
        return np.where(np.isnan(amounts), self.usual_amount, np.abs(amounts))

    def decide(self, scores: Floats, amounts: Floats) -> Ints:
        way = self.thresholds or self.costs
        assert way
        return way.decide(scores, self.at_risk(amounts))
