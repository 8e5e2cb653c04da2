"""Payments beside what they turned out to be: their outcome in numbers and money, and their metrics."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.decisions import APPROVE, DECISIONS, DECLINE, REVIEW, Costs
from app.core.metrics.classification import ClassPredictions
from app.core.truth import Payments, Truth
from app.registry.documents.monitor import Figures, Outcome
from app.registry.documents.rules import RuleResult
from app.registry.orm import Policy


@dataclass(frozen=True)
class Results:
    payments: Payments
    truth: Truth | None
    costs: Costs | None  # None unless the policy speaks of money
    has_amounts: bool = True

    @classmethod
    def of(cls, payments: Payments, truth: Truth | None, policy: Policy | None) -> Self:
        """`policy` gives the costs, and is None if the payments have no amounts."""
        if policy is None:
            return cls(payments, truth, None, has_amounts=False)
        costs = Costs(policy.request.false_decline_cost or 0.0, policy.request.review_cost or 0.0)
        return cls(
            replace(payments, amounts=policy.rule.at_risk(payments.amounts)),
            truth,
            costs if policy.rule.amount_column else None,
        )

    def take(self, rows: Ints | Bools | slice) -> Self:
        """Payments that went through and have no label among them lose the truth, which would flatter them."""
        payments = self.payments.take(rows)
        truth = self.truth and self.truth.take(rows)
        if truth:
            went_through = truth.is_covered & (payments.decisions == APPROVE)
            if not truth.weights[went_through if went_through.any() else slice(None)].any():
                truth = None
        return replace(self, payments=payments, truth=truth)

    def figures(self) -> Figures:
        payments = self.payments
        counts = np.bincount(payments.decisions, payments.counts, len(DECISIONS)).astype(int)
        outcome = self.outcome(payments.decisions)
        return Figures(
            events=counts.sum(),
            decisions=dict(zip(DECISIONS, counts.tolist(), strict=True)),
            labelled=int(payments.counts @ ~np.isnan(payments.labels)),
            outcome=outcome,
            estimated_share=outcome.estimated["fraud_caught"] if outcome else None,
        )

    def outcome(self, decisions: Ints) -> Outcome | None:
        truth = self.truth
        if truth is None:
            return None
        certain = self.payments.counts * (truth.weights > 0) * ~truth.is_estimated
        terms = self.terms(decisions, truth.fraud)
        totals = {name: float(truth.weights @ values) for name, values in terms.items()}
        estimated = {name: _unlabelled_share(values, certain, truth.weights) for name, values in terms.items()}
        estimated |= dict.fromkeys(
            ["fraud_caught", "fraud_approved"], _unlabelled_share(truth.fraud, certain, truth.weights)
        )
        frauds = float(truth.weights @ truth.fraud) or np.nan
        return Outcome(
            events=int(self.payments.counts @ truth.is_covered),
            fraud_caught=totals["frauds_caught"] / frauds,
            fraud_approved=totals["frauds_approved"] / frauds,
            estimated=estimated,
            **totals,
        )

    def of_rule(self, name: str, matches: Ints, decided: int) -> RuleResult:
        """`matches` are the rows that the rule matched."""
        payments = self.payments.take(matches)
        frauds = known = np.nan_to_num(payments.labels)
        if self.truth:
            truth = self.truth.take(matches)
            frauds = np.where(truth.is_covered, truth.weights * truth.fraud, known)
        return RuleResult(
            name=name,
            matches=len(matches),
            decided=decided,
            labelled=int(np.count_nonzero(~np.isnan(payments.labels))),
            fraud=frauds.sum(),
            estimated_share=1 - known.sum() / frauds.sum() if frauds.any() else None,
            amount=payments.amounts.sum() if self.has_amounts else None,
            fraud_amount=float(frauds @ payments.amounts) if self.has_amounts else None,
        )

    def terms(self, decisions: Ints, fraud: Floats) -> dict[str, Floats]:
        """What each payment adds to each total of an `Outcome`."""
        caught = fraud * (decisions != APPROVE)
        approved = fraud - caught
        declined = (1 - fraud) * (decisions == DECLINE)
        reviewed = (1 - fraud) * (decisions == REVIEW)
        terms = {
            "frauds_caught": caught, "frauds_approved": approved, "good_declined": declined, "good_reviewed": reviewed
        }  # fmt: skip
        amounts = self.payments.amounts
        if self.has_amounts:
            terms["amount_caught"] = caught * amounts
            terms["amount_approved"] = approved * amounts
            terms["amount_declined"] = declined * amounts
        if self.costs:
            terms["cost"] = self.costs.realised_costs(decisions, fraud, amounts)
            terms["money_saved"] = fraud * amounts - terms["cost"]
        return terms

    def predictions(self, scores: Floats) -> tuple[ClassPredictions, Ints]:
        """With the payment of each row. One that is estimated has a row in each class."""
        assert self.truth
        weights = self.truth.weights * np.array([1 - self.truth.fraud, self.truth.fraud])
        y, rows = np.nonzero(weights)
        return ClassPredictions(np.column_stack([1 - scores[rows], scores[rows]]), y, weights[y, rows], 1), rows


def _unlabelled_share(values: Floats, certain: Floats, weights: Floats) -> float:
    total = weights @ np.abs(values)
    return float(np.clip(1 - certain @ np.abs(values) / total, 0, 1).round(9)) if total else 0.0
