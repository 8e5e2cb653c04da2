"""The descent that all of the logistic solvers share. They differ only in the step that they propose."""

from abc import ABC, abstractmethod
from time import monotonic

import numpy as np

from app.core.algorithms.logistic.loss import CrossEntropy, Point
from app.core.arrays import Floats

MAX_STEPS = 1000


class Solver(ABC):
    """Keeps its place between calls, so each fit on a path starts from the one before."""

    def __init__(self, loss: CrossEntropy) -> None:
        self.loss, self.point = loss, loss.start()

    @abstractmethod
    def propose(self, penalty: Floats) -> tuple[Floats, float]:
        """A step, and the penalised loss's slope along it. `penalty` has each column's strength."""

    def cost(self, coefficients: Floats, penalty: Floats) -> float:
        return float(np.vdot(coefficients, penalty * coefficients)) / 2

    def move(self, point: Point) -> None:
        self.point = point

    def minimise(self, strength: float, tolerance: float, deadline: float) -> Floats:
        """Ends once a step promises less than `tolerance` of the loss, or time is up."""
        penalty = np.full(self.point.coefficients.shape, strength)
        penalty[:, 0] = 0.0
        tolerance = max(tolerance, self.loss.resolution / 10)
        for _ in range(MAX_STEPS):
            step, slope = self.propose(penalty)
            if -slope / 2 < tolerance * (self.point.loss + 1e-3):  # separable classes drive the loss itself to 0
                return self.point.coefficients + step
            if (point := self._descend(step, slope, penalty)) is None:
                break
            self.move(point)
            if monotonic() > deadline:
                break
        return self.point.coefficients

    def _descend(self, step: Floats, slope: float, penalty: Floats) -> Point | None:
        """The step, shortened until it lowers the penalised loss; None if no length does."""
        before, length = self.point.loss + self.cost(self.point.coefficients, penalty), 1.0
        while length > 1e-12:
            point = self.loss.at(self.point.coefficients + length * step)
            rise = point.loss + self.cost(point.coefficients, penalty) - before
            if rise <= 1e-4 * length * slope + self.loss.resolution * before:
                return point
            length *= max(-slope * length / (2 * (rise - slope * length)), 0.1)  # the parabola's minimum
        return None
