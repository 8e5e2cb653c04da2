"""Weights for a whole list of settings from one set of moments, in the order asked for."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from app.core.algorithms.active_set import solve_l1
from app.core.algorithms.linear.moments import Moments
from app.core.arrays import Floats

# Variance below this, where a standardised column has 1, is rounding: the columns are dependent.
NEGLIGIBLE = 1e-12
MAX_ITERATIONS = 2000


def ridge_path(moments: Moments, strengths: Sequence[float]) -> list[Floats]:
    """With no penalty, dependent columns get the smallest weights that fit."""
    if spectrum := moments.spectrum():
        variances, axes = spectrum
        is_real = variances > NEGLIGIBLE * max(variances.max(initial=0.0), 1.0)
        variances, axes = variances[is_real], axes[:, is_real]
        along = moments.with_target @ axes
        return [axes @ (along / (variances + strength)) for strength in strengths]
    return _warm_started(partial(_conjugate_gradients, moments), strengths, len(moments.means))


def lasso_path(moments: Moments, strengths: Sequence[float]) -> list[Floats]:
    def solve(strength: float, start: Floats) -> Floats:
        if not strength:
            return ridge_path(moments, [0.0])[0]
        return solve_l1(moments.rows, moments.with_target, np.full(len(start), strength), start)

    return _warm_started(solve, strengths, len(moments.means))


def forward_path(moments: Moments, sizes: Sequence[int]) -> list[Floats]:
    """Each step adds the column that lowers the residual sum of squares most: a pivoted Cholesky factorisation."""
    variances, with_target = moments.variances.copy(), moments.with_target.copy()  # of what is still unexplained
    factor = np.zeros((min(max(sizes), len(variances)), len(variances)))
    chosen: list[int] = []
    for step in range(len(factor)):
        gains = np.where(variances > 1e3 * NEGLIGIBLE, with_target**2 / np.maximum(variances, NEGLIGIBLE), 0.0)
        if gains.max() <= NEGLIGIBLE**2 * np.max(moments.with_target**2):
            break
        chosen.append(best := int(gains.argmax()))
        spread = np.sqrt(variances[best])
        factor[step] = (moments.rows(np.array([best]))[0] - factor[:step, best] @ factor[:step]) / spread
        with_target -= factor[step] * with_target[best] / spread
        variances -= factor[step] ** 2

    path: list[Floats] = []
    for size in sizes:
        columns, weights = np.array(chosen[:size], np.intp), np.zeros(len(variances))
        weights[columns] = np.linalg.solve(moments.rows(columns)[:, columns], moments.with_target[columns])
        path.append(weights)
    return path


def _warm_started(solve: Callable[[float, Floats], Floats], strengths: Sequence[float], width: int) -> list[Floats]:
    """Solves from the strongest penalty to the weakest, each time starting from the last answer."""
    found: dict[float, Floats] = {}
    for strength in sorted(set(strengths), reverse=True):
        found[strength] = solve(strength, next(reversed(found.values()), np.zeros(width)))
    return [found[strength] for strength in strengths]


def _conjugate_gradients(moments: Moments, strength: float, start: Floats) -> Floats:
    scales = np.maximum(moments.variances, 0.0) + strength + NEGLIGIBLE
    weights, residual = start.copy(), moments.with_target - moments.times(start) - strength * start
    direction, size = residual / scales, residual @ (residual / scales)
    enough = 1e-16 * (moments.with_target @ (moments.with_target / scales))
    for _ in range(MAX_ITERATIONS):
        if size <= enough:
            break
        change = moments.times(direction) + strength * direction
        length = size / (direction @ change)
        weights += length * direction
        residual -= length * change
        size, previous = residual @ (residual / scales), size
        direction = residual / scales + size / previous * direction
    return weights
