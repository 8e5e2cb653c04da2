"""What flagging every score above a threshold would have cost on a version's held-out rows."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats
from app.core.errors import InvalidInputError
from app.decisions.policy import BacktestRows, backtest_rows
from app.registry.documents.policy import PolicyRequest
from app.registry.orm import ModelVersion, Policy
from app.registry.registry import Registry
from app.reports.held_out import HeldOut

THRESHOLDS = np.geomspace(0.001, 1, 120)
MISS_COSTS = (1, 10, 100)  # in false alarms, where no policy says what errors cost


class CostCurves(NamedTuple):
    costs: dict[str, Floats]  # at each of THRESHOLDS, as a share of what flagging nothing costs
    policy_cost: float | None = None  # the cost of the policy in force, on the same scale


def cost_curves(model: ModelVersion, policy: Policy | None, registry: Registry) -> CostCurves | None:
    """One curve in the policy's money if it has any, else one for each of MISS_COSTS. None if there is no data."""
    if model.card.positive_label is None:
        return None
    held_out = registry.files.load(model.held_out_file, HeldOut)
    outcome = policy.outcome if policy else None
    if policy and policy.request.false_decline_cost and outcome and outcome.cost_of_approving_all:
        with suppress(InvalidInputError):  # the amounts were deleted with their data set
            if rows := backtest_rows(policy.request, model.card, held_out, registry):
                costs = _costs(rows, policy.rule.at_risk(rows.amounts), policy.request.false_decline_cost)
                return CostCurves({"one threshold": costs}, (outcome.cost or 0) / outcome.cost_of_approving_all)
    rows = backtest_rows(PolicyRequest(decline_at=0.5), model.card, held_out, registry)
    if not rows or not rows.is_fraud.any():
        return None
    return CostCurves({f"{cost} : 1": _costs(rows, cost, 1) for cost in MISS_COSTS})


def _costs(rows: BacktestRows, miss_cost: Floats | float, false_alarm_cost: float) -> Floats:
    """The cost of missed fraud and false alarms at each of THRESHOLDS, as a share of what flagging nothing costs."""
    bins = np.searchsorted(THRESHOLDS, rows.scores, side="right")

    def total_below(row_costs: Floats) -> Floats:
        """The sum over the rows that score below each threshold, and lastly over all rows."""
        return np.bincount(bins, rows.weights * row_costs, len(THRESHOLDS) + 1).cumsum()

    missed = total_below(np.where(rows.is_fraud, miss_cost, 0.0))
    alarms_avoided = total_below(np.where(rows.is_fraud, 0.0, false_alarm_cost))
    costs: Floats = (missed + alarms_avoided[-1] - alarms_avoided)[:-1] / missed[-1]
    return costs
