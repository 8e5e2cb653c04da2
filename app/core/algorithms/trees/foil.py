"""Grows one rule by FOIL gain: p * (log2 of the precision after a condition - log2 of that before).

p is the weight of the positive rows that the rule still covers. The first axis of counts is negatives, then positives.
"""

from dataclasses import dataclass

import numpy as np

from app.core.algorithms.trees.conditions import Condition, holds
from app.core.algorithms.trees.rules import Rule
from app.core.algorithms.trees.thresholds import best_thresholds
from app.core.algorithms.trees.training_set import EPSILON, SplitTest, TrainingSet, WeightedRows
from app.core.arrays import Floats, Ints

MIN_POSITIVES = 2  # that a rule must cover, so that no rule describes a single row


def _log_precision(negatives: Floats, positives: Floats) -> Floats:
    """With one more positive row, so that it is always finite."""
    bits: Floats = np.log2((positives + 1) / (positives + negatives + 1))
    return bits


@dataclass(frozen=True)
class FoilGain:
    """RIPPER's `thresholds.Criterion`. A threshold scores what its better side gains."""

    log_precision_before: Floats

    def gains(self, negatives: Floats, positives: Floats) -> Floats:
        return positives * (_log_precision(negatives, positives) - self.log_precision_before)

    def min_side_weight(self, known_weight: Floats) -> Floats:
        return np.full_like(known_weight, 2 * EPSILON)

    def scores(self, left: Floats, known: Floats) -> Floats:
        return np.maximum(self.gains(*left), self.gains(*np.maximum(known - left, 0)))

    def upper_bounds(self, left: Floats, known: Floats) -> Floats:
        # At best a side gets all of a segment's positives and none of its negatives.
        right = known - left
        left_bounds = self.gains(negatives=left[0, :, :-1], positives=left[1, :, 1:])
        right_bounds = self.gains(negatives=right[0, :, 1:], positives=right[1, :, :-1])
        return np.maximum(np.maximum(left_bounds, right_bounds), 0)

    def min_useful_scores(self, best_scores: Floats, n_candidates: Ints) -> Floats:
        # Only the best of all numbers is used, so one's score bounds the others.
        return np.full_like(best_scores, max(best_scores.max(), 2 * EPSILON))


def covered_rows(data: TrainingSet, rows: WeightedRows, rule: Rule) -> WeightedRows:
    """Those that meet all of the rule's conditions. A missing value meets none."""
    for feature, low, high, _ in rule:
        rows = rows.take(holds(data.columns[feature][rows.ids], low, high).nonzero()[0])
    return rows


def grow_rule(data: TrainingSet, rows: WeightedRows, positive_class: int, rule: Rule = ()) -> Rule:
    """Adds conditions to `rule` until it covers no negatives, or no condition helps."""
    rows = covered_rows(data, rows, rule)
    while condition := _best_condition(data, rows, positive_class):
        rows = covered_rows(data, rows, (condition,))
        if rows.weights @ (data.y[rows.ids] == positive_class) < MIN_POSITIVES - EPSILON:
            break
        rule += (condition,)
    return rule


def _best_condition(data: TrainingSet, rows: WeightedRows, positive_class: int) -> Condition | None:
    """The condition with the highest gain, if any gains. A tie between the two kinds goes to the category."""
    labels = (data.y[rows.ids] == positive_class).astype(np.intp)
    if labels.all() or not labels.any():
        return None
    criterion = FoilGain(_log_precision(*np.bincount(labels, rows.weights)))
    best_condition = None
    best_gain = EPSILON
    if len(data.categories):
        slots, counts = data.level_counts(rows, labels, n_classes=2)
        gains = criterion.gains(*counts)
        if len(gains) and gains.max() > best_gain:
            slot = slots[gains.argmax()]
            test = SplitTest(int(data.categories[data.slot_categories[slot]]))
            best_condition = Condition.of(test, int(data.slot_codes[slot]))
            best_gain = gains.max()
    if len(data.numbers):
        thresholds = best_thresholds(data, rows, labels, n_classes=2, criterion=criterion, tolerance=EPSILON)
        number = int(thresholds.scores.argmax())
        if thresholds.scores[number] > best_gain + EPSILON:
            left = thresholds.left[:, number]
            right = thresholds.known[:, number] - left
            test = data.threshold_test(number, int(thresholds.lower_ranks[number]), int(thresholds.upper_ranks[number]))
            best_condition = Condition.of(test, branch=int(criterion.gains(*right) > criterion.gains(*left)))
    return best_condition
