"""The bits that it takes to send a set of rules and the rows that they get wrong (Quinlan 1995, Cohen 1995)."""

from dataclasses import dataclass
from math import log2

from app.core.arrays import Floats

REDUNDANCY = 0.5  # many rules say the same thing, so a rule costs less than its spelling


def _subset_bits(size: float, chosen: float, expected: float) -> float:
    """To name `chosen` of `size` things, to someone who expects about `expected` of them."""
    if size <= 0:
        return 0.0
    chance = min(max(expected / size, 1e-12), 1 - 1e-12)
    return -chosen * log2(chance) - (size - chosen) * log2(1 - chance)


@dataclass(frozen=True)
class Code:
    possible_conditions: int
    totals: Floats  # like every tally here: the weight of negative rows, and of positive ones

    def added_bits(self, conditions: int, covered: Floats, gained: Floats) -> float:
        """How much longer the description gets with a rule that adds `gained` to the weight that is `covered`."""
        return self._rule_bits(conditions) + self._error_bits(covered + gained) - self._error_bits(covered)

    def _rule_bits(self, conditions: int) -> float:
        length_bits = log2(conditions) + (2 * log2(log2(conditions)) if conditions > 1 else 0)
        return REDUNDANCY * (length_bits + _subset_bits(self.possible_conditions, conditions, conditions))

    def _error_bits(self, covered: Floats) -> float:
        (false_alarms, hits), (negatives, positives) = covered.tolist(), self.totals.tolist()
        total, misses = negatives + positives, positives - hits
        inside, errors = false_alarms + hits, false_alarms + misses
        # The larger side is sent first, expecting its share of the errors. The other side's are then known.
        if inside > total - inside:
            expected = errors * positives / total, misses
        else:
            expected = false_alarms, errors * negatives / total
        return _subset_bits(inside, false_alarms, expected[0]) + _subset_bits(total - inside, misses, expected[1])
