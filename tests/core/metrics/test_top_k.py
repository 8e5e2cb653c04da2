import numpy as np
import pytest

from app.core.metrics.top_k import precision_at_k


def test_a_worked_example():
    days, cards, scores, frauds = np.array(
        [
            (1, 0, 0.9, 0),  # card 0 ranks by this row, and is guilty by the next
            (1, 0, 0.1, 1),
            (1, 1, 0.8, 0),
            (1, 2, 0.7, 1),  # not in the top two, so still at large
            (2, 0, 0.9, 1),  # caught yesterday
            (2, 2, 0.5, 1),
            (2, 3, 0.4, 1),
            (2, 1, 0.3, 0),
        ]
    ).T
    estimate, by_chance = precision_at_k(scores, frauds == 1, days, cards.astype(int), k=2)
    assert (estimate.value, by_chance) == pytest.approx(((1 / 2 + 2 / 2) / 2, 2 / 3))
