"""Replays the event log through rules that are not yet set."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, islice

import msgspec
import numpy as np
from pydantic import BaseModel, Field

from app.core.arrays import Bools, Floats, Ints
from app.core.decisions import DECISIONS, Decision
from app.core.errors import TooLargeError
from app.decisions.payments import WholeLog, amount_column, read_whole_log
from app.monitoring.results import Results
from app.registry.documents.metrics import MetricValue
from app.registry.documents.monitor import Outcome
from app.registry.documents.rules import Rule, RuleResult
from app.registry.events import EventFilter
from app.registry.orm import EventRow
from app.registry.registry import Registry
from app.rules.checking import check_rules
from app.rules.fields import SCORE, to_number, with_id
from app.rules.rulebook import Rulebook
from app.scoring.logged_events import LoggedEventReader, cells_or_blanks, read_log
from app.scoring.predictor import Predictor
from app.tables.profile import Notice

MAX_EVENTS = 10_000_000
BLOCK_SIZE = 1000
MIN_COVERED_SHARE = 0.1  # of the events, whose outcome must be known for money to mean anything


class RulePreview(RuleResult):
    decisions_changed: int = Field(description="Of those that it decides. For a shadow rule: that it would.")
    money_saved: MetricValue = Field(description="By those changes, at the live policy's costs.")


class Preview(BaseModel):
    events: int
    decisions: dict[Decision, int] = Field(description="Under these rules and the policy.")
    decisions_changed: int = Field(description="From the real ones. For an imported event, from the live policy's.")
    rules: list[RulePreview]
    outcome_before: Outcome | None
    outcome: Outcome | None
    warnings: list[Notice]


def preview_rules(window: EventFilter, rules: list[Rule], registry: Registry) -> Preview:
    """Lists count as they are now."""
    name = window.model
    field_types = check_rules(name, rules, registry).field_types
    if registry.events.count(window) > MAX_EVENTS:
        message = f"A preview takes up to {MAX_EVENTS:,} events. Choose a shorter `window`."
        raise TooLargeError(message, code="too_many_events")
    model = registry.models.get(name)
    predictor = registry.files.load(model.file, Predictor)
    policy = registry.policies.in_force(name)
    amount = amount_column(model.card, policy)
    book = Rulebook(rules, field_types, predictor)
    log = read_whole_log(window, model.card, registry)
    matches = _replay(window, log, book, predictor, amount, registry)

    payments = log.payments
    by_policy = policy.rule.decide(payments.scores, payments.amounts) if policy else np.zeros(len(payments), np.intp)
    before = np.where(log.is_imported, by_policy, payments.decisions)
    was_ruled = np.isin(payments.keys, [key for key, rule, _ in registry.events.matches(window) if rule])
    after, firsts = book.decide(matches, np.where(was_ruled, by_policy, before))

    truth = log.truth
    if log.shortfall:
        truth = truth._replace(weights=truth.weights * log.is_imported, is_covered=truth.is_covered & log.is_imported)
    is_supported = truth.weights @ (1 - truth.fraud) > MIN_COVERED_SHARE * len(payments)
    results = Results.of(
        replace(payments, decisions=before), truth if is_supported else None, policy if amount else None
    )
    return Preview(
        events=len(payments),
        decisions=dict(zip(DECISIONS, np.bincount(after, minlength=len(DECISIONS)).tolist(), strict=True)),
        decisions_changed=int(np.count_nonzero(after != before)),
        rules=list(_by_rule(book, matches, firsts, results)),
        outcome_before=results.outcome(before),
        outcome=results.outcome(after),
        warnings=[log.shortfall] if log.shortfall else [],
    )


def _replay(
    window: EventFilter, log: WholeLog, book: Rulebook, predictor: Predictor, amount: str | None, registry: Registry
) -> Bools:
    """The rules' matches, shaped (rules, payments). It fills in the amounts, and the scores of imported events."""
    payments = log.payments
    history = _history_values(window.model, payments.keys, book, predictor, registry)
    names = book.history.feature_names if book.history else ()
    id_column = book.history.id if book.history else None
    matches = np.zeros((len(book.rules), len(payments)), bool)
    records = registry.events.records(window)
    while len(payments) and (block := list(islice(records, BLOCK_SIZE))):
        places, is_known = _find(payments.keys, np.array([event.key for event in block]))
        events = list(compress(block, is_known))  # the others came just now
        if not events:
            continue
        rows = [with_id(event.row, event.event_id, id_column) for event in events]
        for place, event in zip(places, events, strict=True):
            if served := msgspec.json.decode(event.features or "{}"):  # free of hindsight, as late labels give it
                pairs = zip(names, history[place].tolist(), strict=True)
                history[place] = np.array([served.get(name, replayed) for name, replayed in pairs], float)
        if len(imported := np.flatnonzero(log.is_imported[places])):
            payments.scores[places[imported]] = _score(
                [rows[i] for i in imported], history[places[imported]], predictor
            )
        if amount:
            payments.amounts[places] = [to_number(row.get(amount)) for row in rows]
        computed = {SCORE: payments.scores[places], **dict(zip(names, history[places].T, strict=True))}
        matches[:, places] = book.match(rows, computed, registry.lists)
    return matches


def _history_values(model: str, keys: Ints, book: Rulebook, predictor: Predictor, registry: Registry) -> Floats:
    """For the events with these keys, shaped (keys, features). The whole log is their past."""
    history = book.history
    values = np.full((len(keys), len(history.feature_names) if history else 0), np.nan)
    if history and len(keys):
        reader = LoggedEventReader(history, predictor.class_names[predictor.positive or 0])
        if log := read_log(model, reader, registry):
            order = log[1].argsort()  # of arrival
            places, is_wanted = _find(keys, log[1][order])
            values[places] = history.table_values(log[0].take(order))[is_wanted]
    return values


def _find(ascending: Ints, keys: Ints) -> tuple[Ints, Bools]:
    """The places of the keys that are there, and which those are."""
    places = ascending.searchsorted(keys).clip(max=len(ascending) - 1)
    is_there = ascending[places] == keys
    return places[is_there], is_there


def _score(rows: list[EventRow], history_values: Floats, predictor: Predictor) -> Floats:
    columns = [
        cells_or_blanks(feature, [row.get(feature.name) for row in rows]) for feature in predictor.inputs.features
    ]
    cells = np.column_stack(columns)
    if history := predictor.history:
        cells = history.join(predictor.schema, cells, history_values[:, : len(history.feature_names)])
    return predictor.scores(cells)


def _by_rule(book: Rulebook, matches: Bools, firsts: Ints, results: Results) -> Iterator[RulePreview]:
    for position, rule in enumerate(book.rules):
        reached = np.flatnonzero(matches[position] & ((firsts < 0) | (firsts >= position)))
        before = results.payments.decisions[reached]
        after = np.full(len(reached), book.decisions[position])
        saved = None
        if results.truth and results.costs:
            truth = results.truth.take(reached)
            amounts = results.payments.amounts[reached]
            old, new = (results.costs.realised_costs(decisions, truth.fraud, amounts) for decisions in (before, after))
            saved = float(truth.weights @ (old - new))
        result = results.of_rule(rule.name, np.flatnonzero(matches[position]), 0 if rule.shadow else len(reached))
        yield RulePreview(**dict(result), decisions_changed=int(np.count_nonzero(before != after)), money_saved=saved)
