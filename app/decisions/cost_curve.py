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
    of_policy: float | None = None


def cost_curves(model: ModelVersion, policy: Policy | None, registry: Registry) -> CostCurves | None:
    if model.card.positive_label is None:
        return None
    held_out = registry.files.load(model.held_out_file, HeldOut)
    if policy and (outcome := policy.outcome) and outcome.cost_of_approving_all:
        request = policy.request
        with suppress(InvalidInputError):  # the amounts went with their data set
            if request.false_decline_cost and (rows := backtest_rows(request, model.card, held_out, registry)):
                costs = _costs(rows, policy.rule.at_risk(rows.amounts), request.false_decline_cost)
                return CostCurves({"one threshold": costs}, (outcome.cost or 0) / outcome.cost_of_approving_all)
    rows = backtest_rows(PolicyRequest(decline_at=0.5), model.card, held_out, registry)
    if not rows or not rows.is_fraud.any():
        return None
    return CostCurves({f"{cost} : 1": _costs(rows, cost, 1) for cost in MISS_COSTS})


def _costs(rows: BacktestRows, of_miss: Floats | float, of_false_alarm: float) -> Floats:
    reached = np.searchsorted(THRESHOLDS, rows.scores, side="right")
    missed, spared = (
        np.bincount(reached, rows.weights * stakes, len(THRESHOLDS) + 1).cumsum()
        for stakes in (rows.is_fraud * of_miss, ~rows.is_fraud * of_false_alarm)
    )
    costs: Floats = (missed + spared[-1] - spared)[:-1] / missed[-1]
    return costs
