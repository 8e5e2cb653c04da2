"""The line-search descent that all of the logistic solvers share. Each brings its own search direction."""

from abc import ABC, abstractmethod
from time import monotonic

import numpy as np

from app.core.algorithms.logistic.loss import CrossEntropy, Iterate
from app.core.arrays import Floats

MAX_ITERATIONS = 1000  # bounds a fit that neither converges nor has a deadline
LOSS_FLOOR = 1e-3  # added to the loss in the stopping rule, since separable classes drive the loss itself to 0
ARMIJO_FRACTION = 1e-4  # the share of the predicted decrease that a step must achieve; the customary value
MIN_BACKTRACK_FACTOR = 0.1  # a poor interpolation may not shrink the step by more at once
MIN_STEP_SIZE = 1e-12  # the line search gives up here


class Solver(ABC):
    """Keeps its iterate between calls, so each fit on a path is warm-started from the one before.

    `strengths` holds each coefficient's penalty strength. It and a direction are shaped like the coefficients.
    """

    def __init__(self, loss: CrossEntropy) -> None:
        self.loss = loss
        self.iterate = loss.intercept_only()

    @abstractmethod
    def search_direction(self, strengths: Floats) -> tuple[Floats, float]:
        """A full step from the iterate, and the slope of the penalised loss along it."""

    def penalty(self, coefficients: Floats, strengths: Floats) -> float:
        """L2, unless a solver overrides it."""
        return float(np.vdot(coefficients, strengths * coefficients)) / 2

    def move_to(self, iterate: Iterate) -> None:
        self.iterate = iterate

    def minimise(self, strength: float, tolerance: float, deadline: float) -> Floats:
        """The coefficients, once a step promises less than `tolerance` of the loss or `deadline` has passed."""
        strengths = np.full(self.iterate.coefficients.shape, strength)
        strengths[:, 0] = 0.0
        tolerance = max(tolerance, self.loss.rounding_error / 10)
        for _ in range(MAX_ITERATIONS):
            direction, slope = self.search_direction(strengths)
            predicted_decrease = -slope / 2  # half the squared Newton decrement
            if predicted_decrease < tolerance * (self.iterate.loss + LOSS_FLOOR):
                return self.iterate.coefficients + direction
            iterate = self._line_search(direction, slope, strengths)
            if iterate is None:
                break
            self.move_to(iterate)
            if monotonic() > deadline:
                break
        return self.iterate.coefficients

    def _line_search(self, direction: Floats, slope: float, strengths: Floats) -> Iterate | None:
        """Backtracks by quadratic interpolation until the Armijo condition holds. None if it never does."""
        objective = self.iterate.loss + self.penalty(self.iterate.coefficients, strengths)
        step_size = 1.0
        while step_size > MIN_STEP_SIZE:
            trial = self.loss.evaluate(self.iterate.coefficients + step_size * direction)
            change = trial.loss + self.penalty(trial.coefficients, strengths) - objective
            if change <= ARMIJO_FRACTION * step_size * slope + self.loss.rounding_error * objective:
                return trial
            step_size *= max(-slope * step_size / (2 * (change - slope * step_size)), MIN_BACKTRACK_FACTOR)
        return None
