"""Adam (Kingma and Ba, 2015), in place. The moments are kept as decaying sums, which saves two passes a step."""

from math import sqrt

import numpy as np

from app.core.arrays import Floats, Ints

DECAY, SQUARE_DECAY = 0.9, 0.999
EPSILON = 1e-6
# Dead units decay towards subnormal numbers, on which arithmetic is many times slower.
NEGLIGIBLE = 1e-15
STEPS_BETWEEN_FLUSHES = 100


class Adam:
    def __init__(self, weights: Floats, rate: float) -> None:
        self._state = weights, np.zeros_like(weights), np.zeros_like(weights)
        self._rate, self._steps = rate, 0

    def step(self, gradient: Floats) -> None:
        """Uses up `gradient` as scratch space."""
        self._move(gradient, *self._state)
        if self._steps % STEPS_BETWEEN_FLUSHES == 0:
            for values in self._state:
                values *= np.abs(values) > NEGLIGIBLE

    def step_rows(self, rows: Ints, gradient: Floats) -> None:
        """Moves only those rows of the weights, at a cost that does not depend on how many others there are."""
        parts = [values.take(rows, axis=0) for values in self._state]
        self._move(gradient, *parts)
        for values, part in zip(self._state, parts, strict=True):
            values[rows] = part

    def _move(self, gradient: Floats, weights: Floats, total: Floats, squares: Floats) -> None:
        self._steps += 1
        total *= DECAY
        total += gradient
        squares *= SQUARE_DECAY
        squares += np.square(gradient, out=gradient)
        step = np.sqrt(squares, out=gradient)
        step += EPSILON
        np.divide(total, step, out=step)
        step *= self._rate * sqrt(self._terms(SQUARE_DECAY)) / self._terms(DECAY)
        weights -= step

    def _terms(self, decay: float) -> float:
        """What a decaying sum of ones has reached: dividing by it turns a sum into an unbiased mean."""
        return (1 - decay**self._steps) / (1 - decay)
