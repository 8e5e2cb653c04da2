"""L2-penalised fits by L-BFGS (Nocedal and Wright, chapter 7), preconditioned with `Curvature`."""

from collections import deque
from collections.abc import Sequence

import numpy as np

from app.core.algorithms.logistic.curvature import Curvature
from app.core.algorithms.logistic.loss import CrossEntropy
from app.core.arrays import Floats

MOST_STEPS = 1000
MEMORY = 12


def l2_path(loss: CrossEntropy, strengths: Sequence[float], tolerance: float) -> list[Floats]:
    """The coefficients for each strength. Each fit starts from the one before, so go from strong to weak."""
    solver = _Solver(loss)
    return [solver.minimise(strength, tolerance) for strength in strengths]


class _Solver:
    def __init__(self, loss: CrossEntropy) -> None:
        self._loss = loss
        self._point = loss.start()
        self._curvature = Curvature(loss, self._point.probabilities)
        self._patience = max(Curvature.cost(loss), 2.0)
        self._age = 0
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)  # steps and gradient changes

    def minimise(self, strength: float, tolerance: float) -> Floats:
        penalty = np.full(self._loss.design.width + 1, strength)
        penalty[0] = 0.0

        def cost(coefficients: Floats) -> float:
            return float(np.vdot(coefficients, penalty * coefficients)) / 2

        for _ in range(MOST_STEPS):
            if self._age >= self._patience:
                self._curvature, self._age = Curvature(self._loss, self._point.probabilities), 0
                if len(self._point.coefficients) == 1 and not self._loss.design.ones.size:
                    self._history.clear()  # the new Hessian is right; older steps would only blur it
            gradient = self._point.gradient + penalty * self._point.coefficients
            step = self._step(gradient, penalty, strength)
            slope = float(np.vdot(gradient, step))
            if self._loss.is_settled(self._point, slope, tolerance):
                return self._point.coefficients + step
            if (moved := self._loss.descend(self._point, step, slope, cost)) is None:
                break
            self._history.append((moved.coefficients - self._point.coefficients, moved.gradient - self._point.gradient))
            self._point = moved
            self._age += 1
        return self._point.coefficients

    def _step(self, gradient: Floats, penalty: Floats, strength: float) -> Floats:
        """The two-loop recursion. The history leaves the penalty out, so it serves every strength."""
        step, pairs = -gradient, []
        for moved, change in reversed(self._history):
            change = change + penalty * moved
            if (bend := np.vdot(moved, change)) > 0:
                share = np.vdot(moved, step) / bend
                step -= share * change
                pairs.append((moved, change, bend, share))
        step = self._curvature.solve(step, strength)
        for moved, change, bend, share in reversed(pairs):
            step += (share - np.vdot(change, step) / bend) * moved
        return step
