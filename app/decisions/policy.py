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
from app.training.checks import check_columns

NEVER = 2.0  # a threshold that no probability reaches; users see null


@dataclass(frozen=True)
class BacktestRows:
    """A version's held-out rows, on which a policy is tried. An amount that is unknown is NaN."""

    scores: Floats
    is_fraud: Bools
    weights: Floats
    amounts: Floats


def build_policy(ref: str, request: PolicyRequest, registry: Registry) -> Policy:
    """Builds the policy that the request asks for, without storing it."""
    model = registry.models.get(ref)
    policy = _build_policy(request, model.card, registry.files.load(model.held_out_file, HeldOut), registry)
    policy.model = model.name
    policy.version = model.version
    return policy


def _build_policy(request: PolicyRequest, card: Card, held_out: HeldOut, registry: Registry) -> Policy:
    rows = backtest_rows(request, card, held_out, registry)
    if request.has_thresholds:
        review_at = NEVER if request.review_at is None else request.review_at
        decline_at = NEVER if request.decline_at is None else request.decline_at
        return _policy(request, DecisionFunction(Thresholds(review_at, decline_at)), rows)
    if rows is None:
        raise InvalidInputError(
            "Costs need held-out rows, and this version has none. Train it with a `validation`.",
            code="no_held_out_rows",
        )
    rule = _with_amounts(DecisionFunction(), request, rows)
    costs = _costs(request)
    if request.review_cost is None or request.max_review_rate == 0:
        costs = replace(costs, least_saving=None)  # nothing is reviewed
    elif request.max_review_rate is not None:
        savings = costs.savings(rows.scores, rule.at_risk(rows.amounts))
        costs = replace(costs, least_saving=max(upper_quantile(savings, rows.weights, request.max_review_rate), 0.0))
    return _policy(request, replace(rule, costs=costs), rows)


def derive_policy(source: Policy, card: Card, held_out: HeldOut, registry: Registry) -> Policy:
    """Carries `source` over to the version with this card and these held-out rows, without storing it.

    Costs are applied again. Thresholds move so that the same shares are reviewed and declined.
    """
    check_same_classes(registry.models.get(f"{source.model}@{source.version}").card, card)
    request = source.request
    thresholds = source.rule.thresholds
    try:
        if not thresholds:
            policy = _build_policy(request, card, held_out, registry)
        elif source.outcome and (rows := backtest_rows(request, card, held_out, registry)):
            shares = source.outcome.shares
            decline_at = _threshold_for_share(thresholds.decline_at, shares["decline"], rows)
            review_at = _threshold_for_share(thresholds.review_at, shares["decline"] + shares["review"], rows)
            policy = _policy(request, DecisionFunction(Thresholds(review_at, decline_at)), rows)
        else:
            raise InvalidInputError("One of the two versions has no held-out rows.", code="no_held_out_rows")
    except OddsmithError as error:
        raise ConflictError(
            f"The live policy cannot be derived for this version. {error} Give the version a policy, then promote it.",
            code="policy_not_derivable",
        ) from None
    policy.derived_from = source.number
    return policy


def _threshold_for_share(threshold: float, share: float, rows: BacktestRows) -> float:
    """The threshold that flags at most `share` of the rows. An old `threshold` that means all or none stays."""
    if threshold in (0, NEVER):
        return threshold
    just_above = float(np.nextafter(upper_quantile(rows.scores, rows.weights, share), NEVER))
    return just_above if share else max(just_above, threshold)


def backtest_rows(request: PolicyRequest, card: Card, held_out: HeldOut, registry: Registry) -> BacktestRows | None:
    """None if the version was trained without validation."""
    if card.positive_label is None:
        raise InvalidInputError("A policy needs a model of two classes.", code="needs_two_classes")
    predictions = held_out.predictions
    if not isinstance(predictions, ClassPredictions):
        return None
    if request.amount_column is None:
        amounts = np.full(len(held_out.rows), np.nan)
    else:
        amounts = _read_amounts(request.amount_column, card, held_out, registry)
    scores = predictions.output[:, predictions.scored_classes[0]]
    return BacktestRows(scores, predictions.y == predictions.positive, predictions.weights, amounts)


def _read_amounts(column: str, card: Card, held_out: HeldOut, registry: Registry) -> Floats:
    """The held-out rows' values of a column of the training data set."""
    if column == card.target:
        raise InvalidInputError(
            "`amount_column` cannot be the target.", code="invalid_amount_column", field="amount_column"
        )
    try:
        table = registry.datasets.training_table(card)
    except NotFoundError:
        raise InvalidInputError(
            "The amounts are read from the training data set, which was deleted.",
            code="dataset_deleted",
            field="amount_column",
        ) from None
    check_columns("amount_column", [column], table.profile.by_name())
    [series] = table.series([column])
    amounts: Floats = series.values[held_out.rows]
    if series.column.type != "number" or np.isnan(amounts).all():
        raise InvalidInputError(
            f"`amount_column` {quoted(column)} must hold numbers.", code="invalid_amount_column", field="amount_column"
        )
    return amounts


def _costs(request: PolicyRequest) -> Costs:
    return Costs(request.false_decline_cost or 0.0, request.review_cost or 0.0)


def _with_amounts(rule: DecisionFunction, request: PolicyRequest, rows: BacktestRows) -> DecisionFunction:
    if request.amount_column is None:
        return rule
    return replace(rule, amount_column=request.amount_column, usual_amount=float(np.nanmedian(np.abs(rows.amounts))))


def _policy(request: PolicyRequest, rule: DecisionFunction, rows: BacktestRows | None) -> Policy:
    if rows is None:
        return Policy(request=request, rule=rule, outcome=None)
    rule = _with_amounts(rule, request, rows)
    return Policy(request=request, rule=rule, outcome=_backtest(rule, _costs(request), rows))


def _backtest(rule: DecisionFunction, costs: Costs, rows: BacktestRows) -> PolicyOutcome:
    decisions = rule.decide(rows.scores, rows.amounts)
    fraud_weights = rows.weights * rows.is_fraud
    shares = np.bincount(decisions, rows.weights, len(DECISIONS)) / rows.weights.sum()
    outcome = PolicyOutcome(
        rows=len(decisions),
        shares=dict(zip(DECISIONS, shares.tolist(), strict=True)),
        fraud_caught=fraud_weights @ (decisions != APPROVE) / fraud_weights.sum() if fraud_weights.any() else None,
    )
    if rule.amount_column is not None:
        amounts = rule.at_risk(rows.amounts)
        outcome.cost_of_approving_all = float(fraud_weights @ amounts)
        outcome.cost = float(rows.weights @ costs.realised_costs(decisions, rows.is_fraud, amounts))
        outcome.money_saved = outcome.cost_of_approving_all - outcome.cost
    return outcome
