"""Adam (Kingma and Ba, 2015), in place.

The two moments are kept as decaying sums rather than as means, which saves two passes a step. The factors that would
make them means join the bias correction, which is a scalar.
"""

from math import sqrt

import numpy as np

from app.core.arrays import Floats, Ints

# The paper's decay rates, for the gradient and for its square.
BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-6  # keeps the step finite where the gradient has always been zero
# Dead units decay towards subnormal numbers, on which arithmetic is many times slower, so tiny values are flushed to
# zero. A value above the threshold cannot decay that far between two flushes.
FLUSH_THRESHOLD = 1e-15
STEPS_BETWEEN_FLUSHES = 100


class Adam:
    def __init__(self, weights: Floats, learning_rate: float) -> None:
        self._state = weights, np.zeros_like(weights), np.zeros_like(weights)  # the weights and their two moments
        self._learning_rate = learning_rate
        self._steps = 0

    def step(self, gradient: Floats) -> None:
        """Updates the weights. Overwrites `gradient`, which serves as scratch space."""
        self._update(gradient, *self._state)
        if self._steps % STEPS_BETWEEN_FLUSHES == 0:
            for values in self._state:
                values *= np.abs(values) > FLUSH_THRESHOLD

    def step_rows(self, rows: Ints, gradient: Floats) -> None:
        """Lazy Adam: updates only these rows of the weights, at a cost that does not depend on the others."""
        row_state = [values.take(rows, axis=0) for values in self._state]
        self._update(gradient, *row_state)
        for values, updated in zip(self._state, row_state, strict=True):
            values[rows] = updated

    def _update(self, gradient: Floats, weights: Floats, first_moment: Floats, second_moment: Floats) -> None:
        self._steps += 1
        first_moment *= BETA1
        first_moment += gradient
        second_moment *= BETA2
        second_moment += np.square(gradient, out=gradient)
        step = np.sqrt(second_moment, out=gradient)
        step += EPSILON
        np.divide(first_moment, step, out=step)
        step *= self._learning_rate * sqrt(self._bias_correction(BETA2)) / self._bias_correction(BETA1)
        weights -= step

    def _bias_correction(self, beta: float) -> float:
        """What a decaying sum of ones has reached: dividing by it turns a sum into an unbiased mean."""
        return (1 - beta**self._steps) / (1 - beta)
