"""Minimum description length (MDL): the bits that encode a set of rules and its errors (Quinlan 1995, Cohen 1995).

Counts are shaped (2,): the weight of negative rows, then of positive ones.
"""

from dataclasses import dataclass
from math import log2

from app.core.arrays import Floats

REDUNDANCY_FACTOR = 0.5  # Cohen's: many rules are equivalent, so a rule costs less than its literal encoding


def _subset_bits(size: float, chosen: float, expected: float) -> float:
    """The bits that identify `chosen` of `size` things, to a receiver who expects about `expected` of them."""
    if size <= 0:
        return 0.0
    probability = min(max(expected / size, 1e-12), 1 - 1e-12)
    return -chosen * log2(probability) - (size - chosen) * log2(1 - probability)


@dataclass(frozen=True)
class DescriptionLength:
    n_possible_conditions: int
    totals: Floats  # the counts of all rows

    def added_bits(self, n_conditions: int, covered: Floats, newly_covered: Floats) -> float:
        """How much longer the description gets with one more rule. `covered` counts what the other rules cover."""
        return self._rule_bits(n_conditions) + self._error_bits(covered + newly_covered) - self._error_bits(covered)

    def _rule_bits(self, n_conditions: int) -> float:
        """The bits for the rule's length, and for which conditions it has."""
        length_bits = log2(n_conditions) + (2 * log2(log2(n_conditions)) if n_conditions > 1 else 0)
        return REDUNDANCY_FACTOR * (length_bits + _subset_bits(self.n_possible_conditions, n_conditions, n_conditions))

    def _error_bits(self, covered: Floats) -> float:
        """The bits for the false positives among the covered rows, and the false negatives among the others."""
        false_positives, true_positives = covered.tolist()
        negatives, positives = self.totals.tolist()
        false_negatives = positives - true_positives
        errors = false_positives + false_negatives
        total = negatives + positives
        covered_weight = false_positives + true_positives
        uncovered_weight = total - covered_weight
        # The larger side is sent first, expecting its share of the errors. The other side's are then known.
        if covered_weight > uncovered_weight:
            expected_false_positives = errors * positives / total
            expected_false_negatives = false_negatives
        else:
            expected_false_positives = false_positives
            expected_false_negatives = errors * negatives / total
        covered_bits = _subset_bits(covered_weight, false_positives, expected_false_positives)
        uncovered_bits = _subset_bits(uncovered_weight, false_negatives, expected_false_negatives)
        return covered_bits + uncovered_bits
