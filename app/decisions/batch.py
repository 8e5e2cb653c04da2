"""Decides a batch of requests that have been checked: history, scores, rules, the policy and reasons."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from app.core.arrays import Floats
from app.core.decisions import DECISIONS, REVIEW
from app.decisions.wire import StoredReasons
from app.registry.lists import Lists
from app.registry.orm import NewEvent, Policy
from app.rules.fields import SCORE, to_number, with_id
from app.rules.history import event_columns
from app.rules.live import LiveRules
from app.rules.rulebook import NO_RULE
from app.scoring.reasons import json_values, top_reasons
from app.scoring.rows import NamedRow, ParsedRows
from app.scoring.scorer import Scorer
from app.scoring.wire import encode_json

MAX_REASONS = 3


@dataclass(slots=True)
class Payment:
    event_id: str
    at: float | None  # None is now
    row: NamedRow
    parsed: ParsedRows
    amount: float  # NaN if it is unknown, or the policy needs none


def decide_batch(
    scorer: Scorer, policy: Policy, rules: LiveRules | None, payments: Sequence[Payment], lists: Lists, now: float
) -> list[NewEvent]:
    predictor = scorer.predictor
    rows = [payment.row for payment in payments]
    inputs = scorer.reader.matrix([cell for payment in payments for cell in payment.parsed.cells])
    cells, names, values = _with_history(scorer, rules, inputs, rows)
    scores = predictor.scores(cells)
    decisions = policy.rule.decide(scores, np.array([payment.amount for payment in payments]))
    served = json_values(names, values)
    reasons = top_reasons(predictor, cells, [row | own for row, own in zip(rows, served, strict=True)], MAX_REASONS)

    deciding: list[str | None] = [None] * len(rows)
    matching: list[list[str]] = [[] for _ in rows]
    warnings = []
    if rules:
        id_column = predictor.history.id if predictor.history else None
        identified = [with_id(payment.row, payment.event_id, id_column) for payment in payments]
        matches = rules.book.match(identified, {SCORE: scores, **dict(zip(names, values.T, strict=True))}, lists)
        decisions, firsts = rules.book.decide(matches, decisions)
        deciding = [None if first == NO_RULE else rules.book.rules[first].name for first in firsts.tolist()]
        for rule, row in np.argwhere(matches).tolist():
            matching[row].append(rules.book.rules[rule].name)
        warnings = rules.warnings(names)

    return [
        {
            "model": scorer.key.name,
            "event_id": payment.event_id,
            "at": now if payment.at is None else payment.at,
            "version": scorer.key.version,
            "policy": policy.number,
            "score": score,
            "decision": DECISIONS[decision],
            "label": None,
            "row": encode_json(scorer.reader.features_first(payment.row)).decode(),
            "grounds": encode_json(StoredReasons(reasons[i], payment.parsed.warnings + warnings)).decode(),
            "features": encode_json(served[i]).decode() if predictor.history else None,
            "rules_revision": rules.revision if rules else None,
            "rule": deciding[i],
            "matches": encode_json(matching[i]).decode() if matching[i] else None,
            "expected_loss": score * _at_risk(payment.row, scorer, policy) if decision == REVIEW else None,
        }
        for i, (payment, score, decision) in enumerate(zip(payments, scores.tolist(), decisions.tolist(), strict=True))
    ]


def _with_history(
    scorer: Scorer, rules: LiveRules | None, inputs: Floats, rows: Sequence[NamedRow]
) -> tuple[Floats, tuple[str, ...], Floats]:
    """The model's cells, and the names and values of the history features: the model's, then any that rules add."""
    own = scorer.predictor.history
    if own is None or scorer.log is None:
        return inputs, (), np.empty((len(rows), 0))
    history, log = own, scorer.log
    if rules and rules.book.history and rules.book.history is not own and (shared := rules.log()):
        history, log = rules.book.history, shared
    values = log.values(history, history.events(event_columns(own, history, inputs, rows)))
    return own.join(scorer.predictor.schema, inputs, values[:, : len(own.feature_names)]), history.feature_names, values


def _at_risk(row: NamedRow, scorer: Scorer, policy: Policy) -> float:
    """The payment's amount, or 1 where the model knows of none."""
    history = scorer.predictor.history
    column = policy.rule.amount_column or (history and history.amount)
    return policy.rule.at_risk(np.array([to_number(row.get(column))])).item() if column else 1.0
