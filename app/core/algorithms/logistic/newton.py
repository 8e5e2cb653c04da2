"""Solvers that form the Hessian: Newton's method for few coefficients, and proximal Newton for L1.

The Hessian numbers the coefficients as `ravel` does: output by output, each with its intercept first.
"""

from itertools import pairwise

import numpy as np

from app.core.algorithms.active_set import solve_l1
from app.core.algorithms.logistic.loss import MIN_HESSIAN_ROWS, CrossEntropy, Iterate
from app.core.algorithms.logistic.solver import Solver
from app.core.arrays import Floats, Ints

# Multiplications to form and solve one Hessian. Beyond this, the many cheap steps of L-BFGS are preferred.
MAX_NEWTON_PRODUCTS = 3_000_000
MIN_DAMPING = 1e-11  # keeps the Hessian invertible where columns are dependent and unpenalised

# The working set has twice as many coefficients as are nonzero, and this many more, so that it can grow from none.
WORKING_SET_SPARE = 40
HESSIAN_ROWS_PER_COEFFICIENT = 16  # a larger Hessian needs a larger sample to be well conditioned
MAX_LOSS_CHANGE = 0.01  # relative; after a larger one the Hessian counts as stale


class Newton(Solver):
    """Damped Newton steps, with the Hessian of all rows and coefficients."""

    def __init__(self, loss: CrossEntropy) -> None:
        super().__init__(loss)
        coefficients = self.iterate.coefficients
        self._outputs, columns = np.divmod(np.arange(coefficients.size), coefficients.shape[1])
        self._features = _weighted_features(loss, np.arange(len(loss.weights)), loss.weights, columns)
        self.move_to(self.iterate)

    @staticmethod
    def is_affordable(loss: CrossEntropy) -> bool:
        coefficient_count = len(loss.targets) * (loss.design.width + 1)
        return (len(loss.weights) + coefficient_count) * coefficient_count**2 <= MAX_NEWTON_PRODUCTS

    def move_to(self, iterate: Iterate) -> None:
        self.iterate = iterate
        damping = max(self.loss.rounding_error, MIN_DAMPING)
        self._hessian = _compute_hessian(self._features, self._outputs, iterate.probabilities, damping)

    def search_direction(self, strengths: Floats) -> tuple[Floats, float]:
        gradient = (self.iterate.gradient + strengths * self.iterate.coefficients).ravel()
        hessian = self._hessian + np.diag(strengths.ravel())
        try:
            solution = np.linalg.solve(hessian, -gradient)
        except np.linalg.LinAlgError:  # with no penalty, a separable first class has no curvature left to damp with
            solution = np.linalg.lstsq(hessian, -gradient)[0]
        direction = np.asarray(solution, np.float64)
        return direction.reshape(strengths.shape), float(gradient @ direction)


class ProximalNewton(Solver):
    """Each step minimises a quadratic model of the loss plus the exact L1 penalty, over a working set.

    The working set holds the nonzero and unpenalised coefficients, and the zero ones with the largest KKT violations.
    Its Hessian is estimated from an importance sample of the rows.
    """

    def __init__(self, loss: CrossEntropy) -> None:
        super().__init__(loss)
        self._working_set = np.arange(0)
        self._hessian = np.empty((0, 0))
        self._loss_at_hessian = np.inf

    def penalty(self, coefficients: Floats, strengths: Floats) -> float:
        return float(np.vdot(strengths, np.abs(coefficients)))

    def search_direction(self, strengths: Floats) -> tuple[Floats, float]:
        coefficients = self.iterate.coefficients.ravel()
        gradient = self.iterate.gradient.ravel()
        strengths = strengths.ravel()
        is_active = (coefficients != 0) | (strengths == 0)
        kkt_violations = np.where(is_active, np.inf, np.abs(gradient) - strengths)  # infinity ranks the active first
        if self._is_hessian_stale(kkt_violations):
            self._update_working_set(kkt_violations)

        working = self._working_set
        start = coefficients[working]
        linear_term = self._hessian @ start - gradient[working]
        direction = np.zeros_like(coefficients)
        direction[working] = solve_l1(self._hessian.__getitem__, linear_term, strengths[working], start) - start
        slope = gradient @ direction + strengths @ (abs(coefficients + direction) - abs(coefficients))
        return direction.reshape(self.iterate.coefficients.shape), float(slope)

    def _is_hessian_stale(self, kkt_violations: Floats) -> bool:
        """A Hessian is reused while its working set has every violator, and the loss has barely changed."""
        covers_violators = np.isin(np.flatnonzero(kkt_violations > 0), self._working_set).all()
        return not (covers_violators and abs(self.iterate.loss / self._loss_at_hessian - 1) < MAX_LOSS_CHANGE)

    def _update_working_set(self, kkt_violations: Floats) -> None:
        """Chooses the working set, and computes its Hessian."""
        size = 2 * np.count_nonzero(self.iterate.coefficients) + WORKING_SET_SPARE
        self._working_set = np.sort(np.argsort(-kkt_violations)[:size])
        outputs, columns = np.divmod(self._working_set, self.iterate.coefficients.shape[1])
        sample_size = max(MIN_HESSIAN_ROWS, HESSIAN_ROWS_PER_COEFFICIENT * len(columns))
        rows, weights = self.loss.importance_sample(self.iterate.probabilities, sample_size)
        damping = self.loss.rounding_error
        if len(rows) < len(self.loss.weights):  # a tenth of a row's curvature, for rare columns that the sample missed
            damping += 0.1 / len(rows)
        features = _weighted_features(self.loss, rows, weights, columns)
        self._hessian = _compute_hessian(features, outputs, self.iterate.probabilities[:, rows], damping)
        self._loss_at_hessian = self.iterate.loss


def _weighted_features(loss: CrossEntropy, rows: Ints, weights: Floats, columns: Ints) -> Floats:
    """The design's values times the square roots of the rows' weights, shaped (columns, rows).

    Column 0 is the intercept's, so the design's are numbered from 1.
    """
    features = np.ascontiguousarray(loss.design.take(rows).columns(np.maximum(columns - 1, 0)).T)
    features[columns == 0] = 1.0
    features *= np.sqrt(weights)
    return features


def _compute_hessian(features: Floats, outputs: Ints, probabilities: Floats, damping: float) -> Floats:
    """The Hessian among some coefficients, given each one's weighted feature and its output, in ascending order.

    The block of one class is X' diag(p (1 - p)) X, and that between two classes is -X' diag(p q) X.
    `damping` times the first intercept's entry is added to the diagonal (Levenberg damping).
    """
    deviations = np.sqrt(probabilities * (1 - probabilities))
    if len(probabilities) == 1:
        within = features * deviations
        hessian = (within @ within.T).astype(np.float64)
    else:
        between = features * probabilities[outputs]
        hessian = -(between @ between.T).astype(np.float64)
        within = features * deviations[outputs]
        for start, end in pairwise(np.searchsorted(outputs, np.arange(len(probabilities) + 1)).tolist()):
            hessian[start:end, start:end] = within[start:end] @ within[start:end].T
    hessian.flat[:: len(hessian) + 1] += damping * hessian[0, 0] + 1e-300  # never exactly zero
    return hessian
