"""The challenger against the decisions that were really made, on the same payments."""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.decisions import DECISIONS
from app.core.errors import ConflictError
from app.core.metrics.intervals import paired_differences
from app.core.truth import Truth, shift_odds
from app.decisions.policy import derive_policy
from app.monitoring.results import Results
from app.registry.documents.metrics import Interval
from app.registry.documents.monitor import MetricComparison, Shadow
from app.registry.events import EventFilter
from app.registry.orm import Policy
from app.registry.registry import Registry
from app.reports.held_out import HeldOut

MIN_CHANGES = 20  # with known outcomes. Fewer have too lumpy a sum for its interval
ODDS_ERROR = 1.5  # an estimated label may be off by this factor for all payments alike, which no sample size mends
Z = 1.96
MISTAKES = "frauds_approved", "good_declined", "good_reviewed"


class Judgement(NamedTuple):
    cost_difference: Interval | None
    preferred: Literal["challenger", "live"] | None
    words: str


def compare_challenger(
    window: EventFilter, version: int, results: Results, is_ruled: Bools, live: Policy, registry: Registry
) -> Shadow:
    """The live version decides by its policy of today, lest a change of that be credited to the challenger.

    What a rule decided stays decided.
    """
    is_scored = ~np.isnan(results.payments.shadow_scores)
    scored = int(results.payments.counts @ is_scored)
    is_shared = is_scored & (results.payments.versions == live.version)
    results = results.take(is_shared)
    payments = results.payments

    def decide(policy: Policy, scores: Floats) -> Ints:
        return np.where(is_ruled[is_shared], payments.decisions, policy.rule.decide(scores, payments.amounts))

    payments = replace(payments, decisions=decide(live, payments.scores))
    results = replace(results, payments=payments)
    figures = results.figures()
    shadow = Shadow(
        version=version,
        scored=scored,
        failed=registry.events.shadow_failures(window, version),
        labelled=figures.labelled,
        metrics=_metrics(results) if results.truth else {},
        live_outcome=figures.outcome,
        estimated_share=figures.estimated_share,
        verdict="The challenger has scored none of the live version's payments in this period.",
    )
    if not len(payments):
        return shadow
    try:
        decisions = decide(_policy(window.model, version, live, registry), payments.shadow_scores)
    except ConflictError as error:
        return shadow.model_copy(update={"verdict": f"Its decisions are unknown. {error}"})
    shadow.changes = {
        f"{DECISIONS[old]}_to_{DECISIONS[new]}": count
        for old, new in np.ndindex(len(DECISIONS), len(DECISIONS))
        if old != new and (count := int(payments.counts @ ((payments.decisions == old) & (decisions == new))))
    }
    shadow.decisions_changed = sum(shadow.changes.values())
    shadow.outcome = results.outcome(decisions)
    has_costs = live.request.false_decline_cost is not None
    shadow.cost_difference, shadow.preferred, finding = judge(results, decisions, has_costs=has_costs)
    changed = f"{shadow.decisions_changed:,} of {figures.events:,}"
    shadow.verdict = f"Version {version} would change {changed} decisions. {finding}"
    return shadow


def _policy(name: str, version: int, live: Policy, registry: Registry) -> Policy:
    """The one that it would decide by if it were promoted."""
    if own := registry.policies.in_force(f"{name}@{version}"):
        return own
    model = registry.models.get(f"{name}@{version}")
    return derive_policy(live, model.card, registry.files.load(model.held_out_file, HeldOut), registry)


def _metrics(results: Results) -> dict[str, MetricComparison]:
    live, groups = results.predictions(results.payments.scores)
    challenger, _ = results.predictions(results.payments.shadow_scores)
    live_metrics = live.metrics()
    challenger_metrics = challenger.metrics()
    return {
        name: MetricComparison(
            live=live_metrics[name], challenger=challenger_metrics[name], difference=Interval(**difference._asdict())
        )
        for name, difference in paired_differences(challenger, live, groups).items()
    }


def judge(results: Results, decisions: Ints, *, has_costs: bool) -> Judgement:
    """Of the challenger's `decisions`, against those in `results`."""
    truth = results.truth
    if truth is None:
        return Judgement(None, None, "The labels cannot yet say what that would come to.")
    cost = _difference("cost", results, truth, decisions) if results.costs else None
    if np.count_nonzero(truth.weights[decisions != results.payments.decisions]) < MIN_CHANGES:
        return Judgement(cost, None, "Too few of those have a known outcome to tell the two apart.")

    if has_costs and cost:
        changes = [cost]
        low, high = cost.bounds
        finding = f"It would have cost {_more_or_less(cost.value, 'less')} (a change of {low:+,.0f} to {high:+,.0f})."
    else:
        changes = [_difference(name, results, truth, decisions) for name in MISTAKES]
        frauds, declined, reviewed = (_more_or_less(change.value, "fewer") for change in changes)
        finding = (
            f"It would have approved {frauds} frauds, and of good payments declined {declined} and reviewed "
            f"{reviewed}. Give the policy costs to weigh those in money."
        )
    values, lows, highs = np.array([(change.value, *change.bounds) for change in changes], float).T
    if (values <= 0).all() and (highs < 0).any():
        return Judgement(cost, "challenger", f"{finding} The challenger is better: promote it.")
    if (values >= 0).all() and (lows > 0).any():
        return Judgement(cost, "live", f"{finding} The challenger is worse: keep the live version.")
    return Judgement(cost, None, f"{finding} There is no clear difference, so keep the live version for now.")


def _difference(name: str, results: Results, truth: Truth, decisions: Ints) -> Interval:
    """Of one total of the outcome. The interval allows for chance, and for estimates that are off."""

    def changes(fraud: Floats) -> Floats:
        return results.terms(decisions, fraud)[name] - results.terms(results.payments.decisions, fraud)[name]

    fraud = truth.fraud
    if_good, if_fraud = (truth.weights * changes(np.full(len(fraud), label)) for label in (0.0, 1.0))
    # A labelled payment might have turned out otherwise, as likely as the keener of the two versions thinks.
    chance = np.maximum(fraud, np.maximum(results.payments.scores, results.payments.shadow_scores))
    margin = Z * np.sqrt((1 - fraud) @ if_good**2 + chance @ if_fraud**2)
    totals = []
    for factor in (1, ODDS_ERROR, 1 / ODDS_ERROR):
        shifted = shift_odds(fraud, factor)
        totals.append(float((1 - shifted) @ if_good + shifted @ if_fraud))
    return Interval(value=totals[0], low=min(totals) - margin, high=max(totals) + margin)


def _more_or_less(difference: float | None, less: str) -> str:
    return f"{abs(difference or 0):,.0f} {less if (difference or 0) < 0 else 'more'}"
