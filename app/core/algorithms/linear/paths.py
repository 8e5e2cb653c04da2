"""Regularisation paths: from one set of moments, the coefficients under each of a list of settings.

Each path returns one vector shaped (columns,) for each setting, in the order given.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from app.core.algorithms.active_set import solve_l1
from app.core.algorithms.linear.moments import Moments
from app.core.arrays import Floats

# Variance below this, where a standardised column has 1, is rounding: the columns are dependent.
RANK_TOLERANCE = 1e-12
MIN_PIVOT = 1e3 * RANK_TOLERANCE  # higher, as each step of a Cholesky factorisation adds to the rounding
CG_TOLERANCE = 1e-16  # of the squared residual, relative to that of zero coefficients: eight digits
MAX_CG_ITERATIONS = 2000  # bounds the time on an ill-conditioned system


def ridge_path(moments: Moments, strengths: Sequence[float]) -> list[Floats]:
    """One eigendecomposition serves every strength. Where that is too costly, conjugate gradients solve for each.

    With no penalty, dependent columns get the smallest coefficients that fit.
    """
    decomposition = moments.eigendecomposition()
    if decomposition is None:
        return _warm_started_path(partial(_conjugate_gradients, moments), strengths, len(moments.means))
    eigenvalues, eigenvectors = decomposition
    is_nonzero = eigenvalues > RANK_TOLERANCE * max(eigenvalues.max(initial=0.0), 1.0)
    eigenvalues = eigenvalues[is_nonzero]
    eigenvectors = eigenvectors[:, is_nonzero]
    projections = moments.target_covariances @ eigenvectors
    return [eigenvectors @ (projections / (eigenvalues + strength)) for strength in strengths]


def lasso_path(moments: Moments, strengths: Sequence[float]) -> list[Floats]:
    def solve(strength: float, start: Floats) -> Floats:
        if not strength:
            return ridge_path(moments, [0.0])[0]
        return solve_l1(moments.covariance_rows, moments.target_covariances, np.full(len(start), strength), start)

    return _warm_started_path(solve, strengths, len(moments.means))


def forward_path(moments: Moments, sizes: Sequence[int]) -> list[Floats]:
    """For each size, ordinary least squares on the first so many columns of one forward selection."""
    selected = _select_forward(moments, max(sizes))
    path: list[Floats] = []
    for size in sizes:
        columns = np.array(selected[:size], np.intp)
        covariances = moments.covariance_rows(columns)[:, columns]
        coefficients = np.zeros(len(moments.means))
        coefficients[columns] = np.linalg.solve(covariances, moments.target_covariances[columns])
        path.append(coefficients)
    return path


def _select_forward(moments: Moments, max_columns: int) -> list[int]:
    """Each step adds the column that lowers the residual sum of squares most: a pivoted Cholesky factorisation."""
    # Both are partial: they leave out what the selected columns explain.
    variances = moments.variances.copy()
    target_covariances = moments.target_covariances.copy()
    cholesky = np.zeros((min(max_columns, len(variances)), len(variances)))  # (steps, columns)
    selected: list[int] = []
    for step in range(len(cholesky)):
        gains = np.where(variances > MIN_PIVOT, target_covariances**2 / np.maximum(variances, RANK_TOLERANCE), 0.0)
        if gains.max() <= RANK_TOLERANCE**2 * np.max(moments.target_covariances**2):
            break
        best = int(gains.argmax())
        selected.append(best)
        pivot = np.sqrt(variances[best])
        covariances = moments.covariance_rows(np.array([best]))[0]
        cholesky[step] = (covariances - cholesky[:step, best] @ cholesky[:step]) / pivot
        target_covariances -= cholesky[step] * target_covariances[best] / pivot
        variances -= cholesky[step] ** 2
    return selected


def _warm_started_path(
    solve: Callable[[float, Floats], Floats], strengths: Sequence[float], width: int
) -> list[Floats]:
    """Calls `solve(strength, start)` from the strongest penalty to the weakest, starting from the last solution."""
    solutions: dict[float, Floats] = {}
    coefficients = np.zeros(width)
    for strength in sorted(set(strengths), reverse=True):
        coefficients = solve(strength, coefficients)
        solutions[strength] = coefficients
    return [solutions[strength] for strength in strengths]


def _conjugate_gradients(moments: Moments, strength: float, start: Floats) -> Floats:
    """Solves (covariances + strength * I) w = target covariances, with the diagonal (Jacobi) preconditioner."""
    diagonal = np.maximum(moments.variances, 0.0) + strength + RANK_TOLERANCE
    coefficients = start.copy()
    residual = moments.target_covariances - moments.matvec(start) - strength * start
    direction = residual / diagonal
    squared_norm = residual @ (residual / diagonal)
    tolerance = CG_TOLERANCE * (moments.target_covariances @ (moments.target_covariances / diagonal))
    for _ in range(MAX_CG_ITERATIONS):
        if squared_norm <= tolerance:
            break
        product = moments.matvec(direction) + strength * direction
        step_size = squared_norm / (direction @ product)
        coefficients += step_size * direction
        residual -= step_size * product
        previous_squared_norm = squared_norm
        squared_norm = residual @ (residual / diagonal)
        direction = residual / diagonal + squared_norm / previous_squared_norm * direction
    return coefficients
