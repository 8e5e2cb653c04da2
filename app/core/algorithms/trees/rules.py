"""A fitted list of rules. The first rule that a row meets decides, and the last has no conditions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.core.algorithms.trees.conditions import Condition, condition_text, holds, outcome_text
from app.core.algorithms.trees.outcomes import Arrivals, Outcomes, overall_shares, smoothed
from app.core.algorithms.trees.table import NEAR, Rows, Table
from app.core.arrays import Floats, Ints
from app.core.contract import Model
from app.core.terms import Explanation, Terms

Rule = tuple[Condition, ...]

BLOCK_CELLS = 1 << 15
MISSING_FAILS = "A condition on a missing value is false."
MISSING_DIVIDES = (
    "A row that lacks a tested value meets the condition in the share `if_missing`. A rule takes the product of "
    "its conditions' shares from what is left of the row, and the rest goes on to later rules. The label is the "
    "class with the greatest sum of share taken times `frequencies`."
)


def apply_rule(table: Table, rows: Rows, rule: Rule) -> tuple[Floats, Rows]:
    """The weight of each class that the rule takes, and what it leaves."""
    places, shares = np.arange(len(rows.ids)), np.ones(len(rows.ids))
    for feature, low, high, if_missing in rule:
        values = table.columns[feature][rows.ids[places]]
        is_met = holds(values, low, high)
        if if_missing and table.has_missing[feature]:
            is_missing = np.isnan(values)
            shares[is_missing] *= if_missing
            is_met |= is_missing
        places, shares = places[is_met], shares[is_met]
    left = np.ones(len(rows.ids))
    left[places] -= shares
    taken = Rows(rows.ids[places], rows.weights[places] * shares)
    return table.class_counts(taken), Rows(rows.ids, rows.weights * left).where(left > NEAR)


def _merged(rule: Rule) -> Rule:
    """The same rule, with one condition for each side of a number."""
    sides: dict[tuple[int, bool], Condition] = {}
    for new in rule:
        side = new.feature, new.high == math.inf
        if old := sides.get(side):
            new = Condition(
                new.feature, max(old.low, new.low), min(old.high, new.high), old.if_missing * new.if_missing
            )
        sides[side] = new
    return tuple(sides.values())


@dataclass(frozen=True, eq=False)
class RulesModel(Model, tag="rules"):
    starts: Ints  # where each rule's conditions begin in the next four arrays
    features: Ints
    lows: Floats
    highs: Floats
    if_missing: Floats
    outcomes: Outcomes

    @classmethod
    def of(cls, rules: Sequence[Rule], counts: Floats, smoothing: float) -> Self:
        """`counts` has the weight of each class that each rule takes."""
        rules = [_merged(rule) for rule in rules]
        features, lows, highs, if_missing = np.reshape([part for rule in rules for part in rule], (-1, 4)).T.copy()
        reaching = counts[::-1].cumsum(axis=0)[::-1]
        priors = smoothed(reaching, overall_shares(reaching[0]), smoothing)
        outcomes = Outcomes.of(counts, smoothed(counts, priors, smoothing), reaching[0])
        starts = np.cumsum([0, *map(len, rules[:-1])])
        return cls(starts, features.astype(np.intp), lows, highs, if_missing, outcomes)

    def predict(self, x: Floats) -> Floats:
        return np.concatenate([self.outcomes.blend(self._route(part), len(part)) for part in self.outcomes.batches(x)])

    def _route(self, x: Floats) -> Arrivals:
        """Tries all rules at once on a few rows, and a few rules at a time on many, dropping the rows they take."""
        rows, left = np.arange(len(x)), np.ones(len(x))
        first, last, arrivals = 0, len(self.starts) - 1, []
        while first < last and len(rows):
            end = min(int(self.starts.searchsorted(self.starts[first] + 1 + BLOCK_CELLS // len(rows))), last)
            met = self._shares_met(x, rows, first, end)
            reaching = np.concatenate([left[:, None], 1 - met], axis=1).cumprod(axis=1)
            taken = reaching[:, :-1] * met
            places, rules = taken.nonzero()
            arrivals.append(Arrivals(rows[places], rules + first, taken[places, rules]))
            is_left = reaching[:, -1] > 0
            rows, left, first = rows[is_left], reaching[is_left, -1], end
        return Arrivals.joined([*arrivals, Arrivals(rows, np.full(len(rows), last), left)])

    def _shares_met(self, x: Floats, rows: Ints, first: int, end: int) -> Floats:
        """Shaped (rows, rules)."""
        span = slice(self.starts[first], self.starts[end])
        values = x.take(rows[:, None] * x.shape[1] + self.features[span])
        met = np.where(np.isnan(values), self.if_missing[span], holds(values, self.lows[span], self.highs[span]))
        return np.multiply.reduceat(met, self.starts[first:end] - span.start, axis=1)

    def explain(self, terms: Terms) -> Explanation:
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
