"""Large L2-penalised fits: preconditioned L-BFGS (Nocedal and Wright, chapter 7)."""

from collections import deque

import numpy as np

from app.core.algorithms.logistic.loss import CrossEntropy, Iterate
from app.core.algorithms.logistic.preconditioner import KroneckerPreconditioner
from app.core.algorithms.logistic.solver import Solver
from app.core.arrays import Floats

HISTORY_SIZE = 10  # the customary number of curvature pairs; each costs memory, and time in every step


class Lbfgs(Solver):
    def __init__(self, loss: CrossEntropy) -> None:
        super().__init__(loss)
        self._rebuild_preconditioner()
        # In steps. It keeps rebuilding to about a third of the time at most.
        self._rebuild_interval = 2 + 2 * KroneckerPreconditioner.cost_in_gradients(loss)
        # The curvature pairs (s, y): each step, and the change in the gradient over it.
        self._history: deque[tuple[Floats, Floats]] = deque(maxlen=HISTORY_SIZE)

    def move_to(self, iterate: Iterate) -> None:
        step = iterate.coefficients - self.iterate.coefficients
        self._history.append((step, iterate.gradient - self.iterate.gradient))
        self.iterate = iterate
        self._steps_since_rebuild += 1
        if self._steps_since_rebuild >= self._rebuild_interval:
            self._rebuild_preconditioner()
            if len(iterate.coefficients) == 1 and not self.loss.design.ones.size:
                self._history.clear()  # here the preconditioner is the Hessian, which older pairs would only blur

    def search_direction(self, strengths: Floats) -> tuple[Floats, float]:
        """The two-loop recursion. The history leaves the penalty out, so it serves every strength."""
        strength = float(strengths[0, -1])
        gradient = self.iterate.gradient + strengths * self.iterate.coefficients
        direction = -gradient
        pairs = []
        for step, unpenalised_change in reversed(self._history):
            gradient_change = unpenalised_change + strengths * step
            curvature = np.vdot(step, gradient_change)
            if curvature > 0:  # the curvature condition, which keeps the estimate positive definite
                alpha = np.vdot(step, direction) / curvature
                direction -= alpha * gradient_change
                pairs.append((step, gradient_change, curvature, alpha))
        direction = self._preconditioner.solve(direction, strength)
        if pairs:  # the latest pair shows how far the preconditioner is out in scale
            _, gradient_change, curvature, _ = pairs[0]
            direction *= curvature / np.vdot(gradient_change, self._preconditioner.solve(gradient_change, strength))
        for step, gradient_change, curvature, alpha in reversed(pairs):
            beta = np.vdot(gradient_change, direction) / curvature
            direction += (alpha - beta) * step
        return direction, float(np.vdot(gradient, direction))

    def _rebuild_preconditioner(self) -> None:
        self._preconditioner = KroneckerPreconditioner(self.loss, self.iterate.probabilities)
        self._steps_since_rebuild = 0
