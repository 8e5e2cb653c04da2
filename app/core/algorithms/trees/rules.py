"""A fitted decision list. The first rule that a row meets decides, and the last, the default, has no conditions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.core.algorithms.trees.conditions import Condition, condition_text, holds, outcome_text
from app.core.algorithms.trees.outcomes import Assignments, LeafOutcomes, class_prior, m_estimate
from app.core.algorithms.trees.training_set import EPSILON, TrainingSet, WeightedRows
from app.core.arrays import Floats, Ints
from app.core.contract import Model
from app.core.terms import Explanation, Vocabulary

Rule = tuple[Condition, ...]

BLOCK_SIZE = 1 << 15  # rows times conditions tested at once: trades NumPy's overhead against testing decided rows
MISSING_FAILS = "A condition on a missing value is false."
MISSING_DIVIDES = (
    "A row that lacks a tested value meets the condition in the share `if_missing`. A rule takes the product of "
    "its conditions' shares from what is left of the row, and the rest goes on to later rules. The label is the "
    "class with the greatest sum of share taken times `frequencies`."
)


def apply_rule(data: TrainingSet, rows: WeightedRows, rule: Rule) -> tuple[Floats, WeightedRows]:
    """The class counts of the rows that the rule takes, and the rows that remain. A missing value can divide a row."""
    positions = np.arange(len(rows.ids))
    shares = np.ones(len(rows.ids))
    for feature, low, high, if_missing in rule:
        values = data.columns[feature][rows.ids[positions]]
        is_met = holds(values, low, high)
        if if_missing and data.has_missing[feature]:
            is_missing = np.isnan(values)
            shares[is_missing] *= if_missing
            is_met |= is_missing
        positions = positions[is_met]
        shares = shares[is_met]
    covered = WeightedRows(rows.ids[positions], rows.weights[positions] * shares)
    remaining_shares = np.ones(len(rows.ids))
    remaining_shares[positions] -= shares
    remaining = WeightedRows(rows.ids, rows.weights * remaining_shares).take(remaining_shares > EPSILON)
    return data.class_counts(covered), remaining


def _simplified(rule: Rule) -> Rule:
    """The same rule, with at most one lower and one upper bound on each number."""
    bounds: dict[tuple[int, bool], Condition] = {}
    for new in rule:
        key = new.feature, new.high == math.inf
        if old := bounds.get(key):
            bounds[key] = Condition(
                new.feature, max(old.low, new.low), min(old.high, new.high), old.if_missing * new.if_missing
            )
        else:
            bounds[key] = new
    return tuple(bounds.values())


@dataclass(frozen=True, eq=False)
class RulesModel(Model, tag="rules"):
    starts: Ints  # (rules,): where each rule's conditions begin in the next four arrays, the fields of `Condition`
    features: Ints
    lows: Floats
    highs: Floats
    if_missing: Floats
    outcomes: LeafOutcomes

    @classmethod
    def of(cls, rules: Sequence[Rule], counts: Floats, smoothing: float) -> Self:
        """`counts` are those of the training rows that each rule takes, shaped (rules, classes)."""
        rules = [_simplified(rule) for rule in rules]
        conditions = [condition for rule in rules for condition in rule]
        features, lows, highs, if_missing = np.reshape(conditions, (-1, 4)).T.copy()
        starts = np.cumsum([0, *map(len, rules[:-1])])
        # A rule's prior comes from all the rows that reach it: its own, and those of later rules.
        reaching_counts = counts[::-1].cumsum(axis=0)[::-1]
        class_totals = reaching_counts[0]
        priors = m_estimate(reaching_counts, class_prior(class_totals), smoothing)
        outcomes = LeafOutcomes.of(counts, m_estimate(counts, priors, smoothing), class_totals)
        return cls(starts, features.astype(np.intp), lows, highs, if_missing, outcomes)

    def predict(self, x: Floats) -> Floats:
        batches = self.outcomes.batches(x)
        return np.concatenate([self.outcomes.predict(self._route(batch), len(batch)) for batch in batches])

    def _route(self, x: Floats) -> Assignments:
        """Tries all rules at once on a few rows, and a few rules at a time on many, dropping the rows they take."""
        default_rule = len(self.starts) - 1
        rows = np.arange(len(x))
        remaining_shares = np.ones(len(x))
        assignments = []
        start = 0
        while start < default_rule and len(rows):
            stop = min(int(self.starts.searchsorted(self.starts[start] + 1 + BLOCK_SIZE // len(rows))), default_rule)
            shares_met = self._shares_met(x, rows, start, stop)
            # The share of each row that reaches each of these rules, and last the share that passes them all.
            reaching = np.concatenate([remaining_shares[:, None], 1 - shares_met], axis=1).cumprod(axis=1)
            taken = reaching[:, :-1] * shares_met
            positions, rules = taken.nonzero()
            assignments.append(Assignments(rows[positions], rules + start, taken[positions, rules]))
            is_remaining = reaching[:, -1] > 0
            rows = rows[is_remaining]
            remaining_shares = reaching[is_remaining, -1]
            start = stop
        assignments.append(Assignments(rows, np.full(len(rows), default_rule), remaining_shares))
        return Assignments.concatenate(assignments)

    def _shares_met(self, x: Floats, rows: Ints, start: int, stop: int) -> Floats:
        """The share of each row that meets each rule from `start` up to `stop`, shaped (rows, rules)."""
        span = slice(self.starts[start], self.starts[stop])
        values = x.take(rows[:, None] * x.shape[1] + self.features[span])
        shares = np.where(np.isnan(values), self.if_missing[span], holds(values, self.lows[span], self.highs[span]))
        return np.multiply.reduceat(shares, self.starts[start:stop] - span.start, axis=1)

    def explain(self, terms: Vocabulary) -> Explanation:
        fields = (array.tolist() for array in (self.features, self.lows, self.highs, self.if_missing))
        conditions = [Condition(*parts).describe(terms) for parts in zip(*fields, strict=True)]
        outcomes = self.outcomes.describe(terms, self.outcomes.counts.sum())
        rules = [
            {"conditions": conditions[start:end]} | outcome
            for start, end, outcome in zip(self.starts, [*self.starts[1:], None], outcomes, strict=True)
        ]
        lines = [
            f"{'ELSE IF' if index else 'IF'} {' AND '.join(map(condition_text, rule['conditions']))} "
            f"THEN {outcome_text(rule)}"
            for index, rule in enumerate(rules[:-1])
        ]
        note = MISSING_DIVIDES if self.if_missing.any() else MISSING_FAILS
        text = "\n".join([*lines, f"OTHERWISE {outcome_text(rules[-1])}", "", note])
        return {"rules": rules, "missing_values": note, "tie_order": self.outcomes.tie_order(terms), "text": text}
