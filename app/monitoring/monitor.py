"""How a model is doing on live traffic."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

import numpy as np

from app.core.decisions import APPROVE
from app.core.drift import MIN_ROWS
from app.core.metrics.intervals import bootstrap
from app.core.truth import Truth, infer_truth, is_overconfident
from app.decisions.payments import amount_column, find_maturity, read_payments, shortfall_notice
from app.decisions.warming import retention_warnings
from app.features.numeric_dates import DAY
from app.monitoring.contest import compare_challenger
from app.monitoring.drift import measure_drift
from app.monitoring.results import Results
from app.monitoring.rule_results import logged_rule_results
from app.registry.documents.card import Card
from app.registry.documents.monitor import DayFigures, LiveMetric, Monitor, VersionFigures
from app.registry.events import EventFilter
from app.registry.names import CHALLENGER, LIVE
from app.registry.orm import Policy
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.tables.parsing.datetimes import format_instant
from app.tables.profile import Notice

MAX_EVENTS = 250_000  # beyond this, the plain ones are sampled


def monitor(window: EventFilter, registry: Registry) -> Monitor:
    """Counts, outcomes, metrics, drift and the challenger's results over a window of a model's events."""
    window = replace(window, imported=False)
    name = window.model
    aliases = registry.models.registered(name).aliases
    challenger = aliases.get(CHALLENGER) if aliases.get(CHALLENGER) != aliases[LIVE] else None
    model = registry.models.get(f"{name}@{window.version or LIVE}")
    predictor = registry.files.load(model.file, Predictor)
    policy = registry.policies.in_force(name)
    approved = registry.events.count(replace(window, decision="approve"))
    one_in = 1 + approved // MAX_EVENTS

    results, warnings = _read_results(window, model.card, policy, challenger, one_in, registry)
    figures = results.figures()
    if one_in > 1:
        figures.decisions["approve"] = approved
        figures.events = sum(figures.decisions.values())
        figures.labelled = registry.events.count(replace(window, labelled=True))
    versions = list(_by_version(name, results, registry))
    rules, is_ruled = logged_rule_results(window, results, registry)
    feature_drift, score_drift, sample_size = measure_drift(replace(window, version=model.version), predictor, registry)
    if sample_size < MIN_ROWS:
        message = f"Version {model.version} has under {MIN_ROWS} events in this window, too few for a drift alarm."
        warnings.append(Notice(code="few_events", message=message))
    shadow = None
    if challenger and policy:
        shadow = compare_challenger(window, challenger, results, is_ruled, policy, registry)
    return Monitor(
        **dict(figures),
        model=name,
        version=model.version,
        since=_to_datetime(window.since),
        until=_to_datetime(window.until),
        metrics=next((part.metrics for part in versions if part.version == model.version), {}),
        days=list(_by_day(results)),
        versions=versions,
        rules=rules,
        drift=feature_drift,
        score_drift=score_drift,
        shadow=shadow,
        warnings=warnings + retention_warnings(predictor, registry.settings),
    )


def _read_results(
    window: EventFilter, card: Card, policy: Policy | None, challenger: int | None, one_in: int, registry: Registry
) -> tuple[Results, list[Notice]]:
    """Money goes by the live policy's costs for all events, so that days and versions can be compared."""
    amount = amount_column(card, policy)
    payments = read_payments(window, card, registry, challenger, amount, one_in)
    maturity = find_maturity(window.model, card, registry)
    truth = infer_truth(payments, maturity)
    if not isinstance(truth, Truth):
        notices = [shortfall_notice(truth, window.model, payments, maturity)] if len(payments) else []
        return Results.of(payments, None, policy if amount else None), notices
    results = Results.of(payments, truth, policy if amount else None)
    return results, list(_warnings(results, truth, one_in))


def _warnings(results: Results, truth: Truth, one_in: int) -> Iterator[Notice]:
    payments = results.payments
    if not truth.is_covered.all():
        first, last = (format_instant(time // 1) for time in payments.times[truth.is_covered][[0, -1]])
        message = (
            f"Labels cover the payments from {first} to {last}. The other {payments.counts @ ~truth.is_covered:,.0f} "
            "are left out of outcomes and metrics."
        )
        yield Notice(code="partly_labelled", message=message)
    if (factor := (truth.weights / payments.counts).max()) > 1.1:
        message = (
            f"Only {1 / factor:.0%} of the payments that went through have a label. They are taken to be a random "
            "part, and stand for the rest. If every fraud gets a label, set `legitimate_after`."
        )
        yield Notice(code="partly_labelled", message=message)
    went_through = (truth.weights > 0) * payments.counts * (payments.decisions == APPROVE)
    expected, found = float(went_through @ payments.scores), float(went_through @ truth.fraud)
    if is_overconfident(expected, found):
        message = (
            f"The scores expect {expected:,.0f} frauds among the approved payments, and the labels hold {found:,.0f}. "
            "Estimates were lowered to match. If training had more fraud than real traffic, train with `base_rate`."
        )
        yield Notice(code="overconfident", message=message)
    if results.costs and not results.costs.false_decline:
        yield Notice(code="free_declines", message="The policy has no `false_decline_cost`, so `cost` counts none.")
    if one_in > 1:
        message = (
            f"Over so many events, one in {one_in} stands for those that went through and are no known fraud. "
            "So their counts by day and by version are approximate."
        )
        yield Notice(code="sampled", message=message)


def _by_version(name: str, results: Results, registry: Registry) -> Iterator[VersionFigures]:
    numbers = np.unique(results.payments.versions).tolist()
    reports = {model.version: model.report.metrics for model in registry.models.versions([(name, n) for n in numbers])}
    for number in numbers:
        part = results.take(results.payments.versions == number)
        estimates = bootstrap(*part.predictions(part.payments.scores)) if part.truth else {}
        metrics = {
            metric: LiveMetric(**estimate._asdict(), report=reports.get(number, {}).get(metric))
            for metric, estimate in estimates.items()
        }
        yield VersionFigures(**dict(part.figures()), version=number, metrics=metrics)


def _by_day(results: Results) -> Iterator[DayFigures]:
    days, starts = np.unique(results.payments.times // DAY, return_index=True)
    for day, (start, stop) in zip(days.tolist(), pairwise([*starts, len(results.payments)]), strict=True):
        figures = results.take(slice(start, stop)).figures()
        yield DayFigures(**dict(figures), day=datetime.fromtimestamp(day * DAY, UTC).date())


def _to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
