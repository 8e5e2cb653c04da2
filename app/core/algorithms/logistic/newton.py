"""Solvers that form the Hessian: Newton's method for few coefficients, and proximal Newton for L1."""

from itertools import pairwise

import numpy as np

from app.core.algorithms.active_set import solve_l1
from app.core.algorithms.logistic.loss import SAMPLED_ROWS, CrossEntropy, Point
from app.core.algorithms.logistic.solver import Solver
from app.core.arrays import Floats, Ints

MAX_NEWTON_PRODUCTS = 3_000_000


class Newton(Solver):
    def __init__(self, loss: CrossEntropy) -> None:
        super().__init__(loss)
        shape = self.point.coefficients.shape
        self._outputs, columns = np.divmod(np.arange(shape[0] * shape[1]), shape[1])
        self._values = _weighted_columns(loss, np.arange(len(loss.weights)), loss.weights, columns)
        self.move(self.point)

    @staticmethod
    def suits(loss: CrossEntropy) -> bool:
        size = len(loss.targets) * (loss.design.width + 1)
        return (len(loss.weights) + size) * size**2 <= MAX_NEWTON_PRODUCTS

    def move(self, point: Point) -> None:
        self.point, self._hessian = (
            point,
            _hessian(self._values, self._outputs, point.probabilities, max(self.loss.resolution, 1e-11)),
        )

    def propose(self, penalty: Floats) -> tuple[Floats, float]:
        gradient = (self.point.gradient + penalty * self.point.coefficients).ravel()
        step = np.asarray(np.linalg.solve(self._hessian + np.diag(penalty.ravel()), -gradient), np.float64)
        return step.reshape(penalty.shape), float(gradient @ step)


class ProximalNewton(Solver):
    """Each step minimises a quadratic model of the loss plus the exact L1 penalty, over a working set."""

    def __init__(self, loss: CrossEntropy) -> None:
        super().__init__(loss)
        self._working, self._hessian = np.arange(0), np.empty((0, 0))
        self._loss_then = np.inf

    def cost(self, coefficients: Floats, penalty: Floats) -> float:
        return float(np.vdot(penalty, np.abs(coefficients)))

    def propose(self, penalty: Floats) -> tuple[Floats, float]:
        now, gradient, strengths = self.point.coefficients.ravel(), self.point.gradient.ravel(), penalty.ravel()
        self._renew_hessian(now, np.where((now != 0) | (strengths == 0), np.inf, np.abs(gradient) - strengths))
        working, step = self._working, np.zeros_like(now)
        pull = self._hessian @ now[working] - gradient[working]
        step[working] = solve_l1(self._hessian.__getitem__, pull, strengths[working], now[working]) - now[working]
        return step.reshape(penalty.shape), float(gradient @ step + strengths @ (abs(now + step) - abs(now)))

    def _renew_hessian(self, now: Floats, urge: Floats) -> None:
        """The last one serves while it covers every coefficient that wants to move, and the fit has barely changed."""
        if np.isin(np.flatnonzero(urge > 0), self._working).all() and abs(self.point.loss / self._loss_then - 1) < 0.01:
            return
        self._working = np.sort(np.argsort(-urge)[: 2 * np.count_nonzero(now) + 40])
        outputs, columns = np.divmod(self._working, self.point.coefficients.shape[1])
        rows, weights = self.loss.telling_rows(self.point.probabilities, max(SAMPLED_ROWS, 16 * len(columns)))
        # Covers rounding, and the curvature of rare columns that the sampled rows missed.
        damping = self.loss.resolution + (0.1 / len(rows) if len(rows) < len(self.loss.weights) else 0.0)
        values = _weighted_columns(self.loss, rows, weights, columns)
        self._hessian = _hessian(values, outputs, self.point.probabilities[:, rows], damping)
        self._loss_then = self.point.loss


def _weighted_columns(loss: CrossEntropy, rows: Ints, weights: Floats, columns: Ints) -> Floats:
    """Each coefficient's column (0 is the intercept's) as a row, times the square roots of the weights."""
    values = np.ascontiguousarray(loss.design.take(rows).columns(np.maximum(columns - 1, 0)).T)
    values[columns == 0] = 1.0
    values *= np.sqrt(weights)
    return values


def _hessian(values: Floats, outputs: Ints, probabilities: Floats, damping: float) -> Floats:
    """Among coefficients whose `outputs` ascend. Those of two different classes covary as -p * q."""
    spreads = np.sqrt(probabilities * (1 - probabilities))
    if len(probabilities) == 1:
        hessian = ((own := values * spreads) @ own.T).astype(np.float64)
    else:
        hessian = -((shared := values * probabilities[outputs]) @ shared.T).astype(np.float64)
        own = values * spreads[outputs]
        for start, end in pairwise(np.searchsorted(outputs, np.arange(len(probabilities) + 1)).tolist()):
            hessian[start:end, start:end] = own[start:end] @ own[start:end].T
    hessian.flat[:: len(hessian) + 1] += damping * hessian[0, 0] + 1e-300
    return hessian
