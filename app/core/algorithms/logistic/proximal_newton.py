"""L1-penalised fits: each step minimises a quadratic model of the loss plus the exact penalty."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from app.core.algorithms.active_set import solve_l1
from app.core.algorithms.logistic.loss import CrossEntropy, Point
from app.core.arrays import Floats, Ints

MOST_STEPS = 500
SAMPLED_ROWS = 4096


def l1_path(loss: CrossEntropy, strengths: Sequence[float], tolerance: float) -> list[Floats]:
    """The coefficients for each strength. Each fit starts from the one before, so go from strong to weak."""
    point, path = loss.start(), []
    for strength in strengths:
        penalty = np.full_like(point.coefficients, strength)
        penalty[:, 0] = 0.0
        point, solution = _minimise(loss, point, penalty, tolerance)
        path.append(solution)
    return path


def _minimise(loss: CrossEntropy, point: Point, penalty: Floats, tolerance: float) -> tuple[Point, Floats]:
    def cost(coefficients: Floats) -> float:
        return float(np.vdot(penalty, np.abs(coefficients)))

    for _ in range(MOST_STEPS):
        working = _working_set(point, penalty)
        hessian, now = _hessian(loss, point, *working), point.coefficients[working]
        step = np.zeros_like(penalty)
        step[working] = (
            solve_l1(hessian.__getitem__, hessian @ now - point.gradient[working], penalty[working], now) - now
        )
        slope = float(np.vdot(point.gradient, step)) + cost(point.coefficients + step) - cost(point.coefficients)
        if loss.is_settled(point, slope, tolerance):
            return point, point.coefficients + step
        if (moved := loss.descend(point, step, slope, cost)) is None:
            break
        point = moved
    return point, point.coefficients


def _working_set(point: Point, penalty: Floats) -> tuple[Ints, Ints]:
    """The outputs and columns of the coefficients in use, and of those that most want to be."""
    is_used = (point.coefficients != 0) | (penalty == 0)
    excess = np.where(is_used, np.inf, np.abs(point.gradient) - penalty).ravel()
    count = min(np.count_nonzero(excess > 0), 2 * np.count_nonzero(is_used) + 50)
    return np.divmod(np.sort(np.argsort(-excess)[:count]), penalty.shape[1])


def _hessian(loss: CrossEntropy, point: Point, outputs: Ints, columns: Ints) -> Floats:
    rows, weights = loss.telling_rows(point, max(SAMPLED_ROWS, 16 * len(columns)))
    values = loss.design.take(rows).columns(columns - 1)
    values[:, columns == 0] = 1.0
    values *= np.sqrt(weights)[:, None]
    probabilities = point.probabilities[:, rows]
    hessian = np.zeros((len(columns), len(columns)))
    if len(probabilities) > 1:
        shared = values * probabilities[outputs].T
        hessian -= shared.T @ shared
    for output, (start, end) in enumerate(pairwise(np.searchsorted(outputs, np.arange(len(probabilities) + 1)))):
        own = values[:, start:end] * np.sqrt(probabilities[output] * (1 - probabilities[output]))[:, None]
        hessian[start:end, start:end] = own.T @ own
    # Covers rounding, and the curvature of rare columns that the sampled rows missed.
    unsampled = 0.1 / len(rows) if len(rows) < len(loss.weights) else 0.0
    hessian[np.diag_indices_from(hessian)] += (loss.resolution + unsampled) * hessian[0, 0]
    return hessian
