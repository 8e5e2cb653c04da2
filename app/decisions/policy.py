"""Derives a version's policy from its held-out rows, and says what it would have done there."""

from dataclasses import dataclass, replace

import numpy as np

from app.core.arrays import Bools, Floats
from app.core.decisions import APPROVE, DECISIONS, Costs, Thresholds, upper_quantile
from app.core.errors import ConflictError, InvalidInputError, NotFoundError, OddsmithError, quoted
from app.core.metrics.classification import ClassPredictions
from app.registry.documents.card import Card
from app.registry.documents.policy import DecisionFunction, PolicyOutcome, PolicyRequest
from app.registry.models import check_same_classes
from app.registry.orm import Policy
from app.registry.registry import Registry
from app.reports.held_out import HeldOut
from app.training.plan import check_columns

NEVER = 2.0  # a threshold that no probability reaches; users see null


@dataclass(frozen=True)
class BacktestRows:
    """A version's held-out rows."""

    scores: Floats
    is_fraud: Bools
    weights: Floats
    amounts: Floats


def policy_for(ref: str, request: PolicyRequest, registry: Registry) -> Policy:
    """It is not yet stored."""
    model = registry.models.get(ref)
    policy = _derive(request, model.card, registry.files.load(model.held_out_file, HeldOut), registry)
    policy.model, policy.version = model.name, model.version
    return policy


def _derive(request: PolicyRequest, card: Card, held_out: HeldOut, registry: Registry) -> Policy:
    rows = backtest_rows(request, card, held_out, registry)
    if request.has_thresholds:
        marks = (NEVER if mark is None else mark for mark in (request.review_at, request.decline_at))
        return _policy(request, DecisionFunction(Thresholds(*marks)), rows)
    if rows is None:
        raise InvalidInputError("Costs need held-out rows, and this version has none. Train it with a `validation`.")
    rule = _with_amounts(DecisionFunction(), request, rows)
    costs, least_saving = _costs(request), None if request.review_cost is None or request.max_review_rate == 0 else 0.0
    if least_saving is not None and request.max_review_rate is not None:
        savings = costs.savings(rows.scores, rule.at_risk(rows.amounts))
        least_saving = max(upper_quantile(savings, rows.weights, request.max_review_rate), 0.0)
    return _policy(request, replace(rule, costs=replace(costs, least_saving=least_saving)), rows)


def derive_policy(source: Policy, card: Card, held_out: HeldOut, registry: Registry) -> Policy:
    """Another version's policy, derived again. Thresholds move so that the same shares are reviewed and declined."""
    request, before = source.request, registry.models.get(f"{source.model}@{source.version}").card
    check_same_classes(before, card)
    try:
        if not (thresholds := source.rule.thresholds):
            policy = _derive(request, card, held_out, registry)
        elif source.outcome and (rows := backtest_rows(request, card, held_out, registry)):
            shares = source.outcome.shares
            decline_at = _matching(thresholds.decline_at, shares["decline"], rows)
            review_at = _matching(thresholds.review_at, shares["decline"] + shares["review"], rows)
            policy = _policy(request, DecisionFunction(Thresholds(review_at, decline_at)), rows)
        else:
            raise InvalidInputError("One of the two versions has no held-out rows.")
    except OddsmithError as error:
        raise ConflictError(
            f"The live policy cannot be derived for this version. {error} Give the version a policy, then promote it."
        ) from None
    policy.derived_from = source.number
    return policy


def _matching(threshold: float, share: float, rows: BacktestRows) -> float:
    if threshold in (0, NEVER):
        return threshold
    just_above = float(np.nextafter(upper_quantile(rows.scores, rows.weights, share), NEVER))
    return just_above if share else max(just_above, threshold)


def backtest_rows(request: PolicyRequest, card: Card, held_out: HeldOut, registry: Registry) -> BacktestRows | None:
    if card.positive_label is None:
        raise InvalidInputError("A policy needs a model of two classes.")
    if not isinstance(predictions := held_out.predictions, ClassPredictions):
        return None
    amounts = np.full(len(held_out.rows), np.nan)
    if request.amount_column == card.target:
        raise InvalidInputError("`amount_column` cannot be the target.")
    if request.amount_column is not None:
        try:
            table = registry.datasets.table_behind(card)
        except NotFoundError:
            raise InvalidInputError("The amounts are read from the training data set, which was deleted.") from None
        check_columns("amount_column", [request.amount_column], table.profile.by_name())
        [series] = table.series([request.amount_column])
        if series.column.type != "number" or np.isnan(amounts := series.values[held_out.rows]).all():
            raise InvalidInputError(f"`amount_column` {quoted(request.amount_column)} must hold numbers.")
    scores = predictions.output[:, predictions.judged[0]]
    return BacktestRows(scores, predictions.y == predictions.positive, predictions.weights, amounts)


def _costs(request: PolicyRequest) -> Costs:
    return Costs(request.false_decline_cost or 0.0, request.review_cost or 0.0)


def _with_amounts(rule: DecisionFunction, request: PolicyRequest, rows: BacktestRows) -> DecisionFunction:
    if request.amount_column is None:
        return rule
    return replace(rule, amount_column=request.amount_column, usual_amount=float(np.nanmedian(np.abs(rows.amounts))))


def _policy(request: PolicyRequest, rule: DecisionFunction, rows: BacktestRows | None) -> Policy:
    outcome = None
    if rows:
        rule = _with_amounts(rule, request, rows)
        decisions, fraud = rule.decide(rows.scores, rows.amounts), rows.weights * rows.is_fraud
        shares = np.bincount(decisions, rows.weights, len(DECISIONS)) / rows.weights.sum()
        outcome = PolicyOutcome(
            rows=len(decisions),
            shares=dict(zip(DECISIONS, shares.tolist(), strict=True)),
            fraud_caught=fraud @ (decisions != APPROVE) / fraud.sum() if fraud.any() else None,
        )
        if rule.amount_column is not None:
            amounts = rule.at_risk(rows.amounts)
            outcome.cost_of_approving_all = float(fraud @ amounts)
            outcome.cost = float(rows.weights @ _costs(request).spent(decisions, rows.is_fraud, amounts))
            outcome.money_saved = outcome.cost_of_approving_all - outcome.cost
    return Policy(request=request, rule=rule, outcome=outcome)
