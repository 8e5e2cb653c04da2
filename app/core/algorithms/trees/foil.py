"""Grows one rule by FOIL's gain: p * (log2 of the precision after a condition - log2 of that before).

p is the weight of the positive rows that the rule still covers. Counts are of negatives, then positives.
"""

from dataclasses import dataclass

import numpy as np

from app.core.algorithms.trees.conditions import Condition, holds
from app.core.algorithms.trees.rules import Rule
from app.core.algorithms.trees.table import NEAR, Rows, Table, Test
from app.core.algorithms.trees.thresholds import best_thresholds
from app.core.arrays import Floats, Ints

MIN_POSITIVES = 2


def _log_precision(negatives: Floats, positives: Floats) -> Floats:
    bits: Floats = np.log2((positives + 1) / (positives + negatives + 1))
    return bits


@dataclass(frozen=True)
class FoilGain:
    """The criterion for thresholds. A condition keeps whichever side gains more."""

    before: Floats

    def gains(self, negatives: Floats, positives: Floats) -> Floats:
        return positives * (_log_precision(negatives, positives) - self.before)

    def min_side(self, known_weight: Floats) -> Floats:
        return np.full_like(known_weight, 2 * NEAR)

    def scores(self, below: Floats, known: Floats) -> Floats:
        return np.maximum(self.gains(*below), self.gains(*np.maximum(known - below, 0)))

    def ceilings(self, below: Floats, known: Floats) -> Floats:
        # At best a side gets all of a stretch's positives and none of its negatives.
        above = known - below
        best = np.maximum(self.gains(below[0, :, :-1], below[1, :, 1:]), self.gains(above[0, :, 1:], above[1, :, :-1]))
        return np.maximum(best, 0)

    def floors(self, reached: Floats, candidates: Ints) -> Floats:
        return np.full_like(reached, max(reached.max(), 2 * NEAR))


def meeting(table: Table, rows: Rows, rule: Rule) -> Rows:
    for feature, low, high, _ in rule:
        rows = rows.where(holds(table.columns[feature][rows.ids], low, high).nonzero()[0])
    return rows


def grow(table: Table, rows: Rows, target: int, rule: Rule = ()) -> Rule:
    """Adds conditions until the rule covers no negatives, or no condition helps."""
    rows = meeting(table, rows, rule)
    while condition := _best_condition(table, rows, target):
        rows = meeting(table, rows, (condition,))
        if rows.weights @ (table.y[rows.ids] == target) < MIN_POSITIVES - NEAR:
            break
        rule += (condition,)
    return rule


def _best_condition(table: Table, rows: Rows, target: int) -> Condition | None:
    labels = (table.y[rows.ids] == target).astype(np.intp)
    if labels.all() or not labels.any():
        return None
    criterion = FoilGain(_log_precision(*np.bincount(labels, rows.weights)))
    best, best_gain = None, NEAR
    if len(table.categories):
        slots, counts = table.level_counts(rows, labels, 2)
        if len(gains := criterion.gains(*counts)) and gains.max() > best_gain:
            slot, best_gain = slots[gains.argmax()], gains.max()
            best = Condition.of(Test(int(table.categories[table.slot_owners[slot]])), int(table.slot_codes[slot]))
    if len(table.numbers):
        found = best_thresholds(table, rows, labels, 2, criterion, NEAR)
        if found.scores[number := int(found.scores.argmax())] > best_gain + NEAR:
            below, known = found.below[:, number], found.known[:, number]
            test = table.between(number, int(found.lower_ranks[number]), int(found.upper_ranks[number]))
            best = Condition.of(test, int(criterion.gains(*(known - below)) > criterion.gains(*below)))
    return best
