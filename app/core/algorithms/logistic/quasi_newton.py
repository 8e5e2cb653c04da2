"""Large L2-penalised fits: L-BFGS (Nocedal and Wright, chapter 7), preconditioned with `Curvature`."""

from collections import deque

import numpy as np

from app.core.algorithms.logistic.hessian import Curvature
from app.core.algorithms.logistic.loss import CrossEntropy, Point
from app.core.algorithms.logistic.solver import Solver
from app.core.arrays import Floats

MEMORY = 10


class QuasiNewton(Solver):
    def __init__(self, loss: CrossEntropy) -> None:
        super().__init__(loss)
        self._curvature, self._age = Curvature(loss, self.point.probabilities), 0
        self._patience = 2 + 2 * Curvature.cost(loss)
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=MEMORY)  # steps and gradient changes

    def move(self, point: Point) -> None:
        self._history.append((point.coefficients - self.point.coefficients, point.gradient - self.point.gradient))
        self.point = point
        self._age += 1
        if self._age >= self._patience:
            self._curvature, self._age = Curvature(self.loss, point.probabilities), 0
            if len(point.coefficients) == 1 and not self.loss.design.ones.size:
                self._history.clear()  # the new Hessian is right; older steps would only blur it

    def propose(self, penalty: Floats) -> tuple[Floats, float]:
        """The two-loop recursion. The history leaves the penalty out, so it serves every strength."""
        gradient = self.point.gradient + penalty * self.point.coefficients
        step, pairs = -gradient, []
        for moved, change in reversed(self._history):
            change = change + penalty * moved
            if (bend := np.vdot(moved, change)) > 0:
                share = np.vdot(moved, step) / bend
                step -= share * change
                pairs.append((moved, change, bend, share))
        step = self._curvature.solve(step, float(penalty[0, -1]))
        if pairs:  # the latest step shows how far the preconditioner is out in scale
            _, change, bend, _ = pairs[0]
            step *= bend / np.vdot(change, self._curvature.solve(change, float(penalty[0, -1])))
        for moved, change, bend, share in reversed(pairs):
            step += (share - np.vdot(change, step) / bend) * moved
        return step, float(np.vdot(gradient, step))
