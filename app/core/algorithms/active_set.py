"""The exact solver behind both L1 penalties: minimise  w'Hw / 2 - c'w + sum of penalty * |w|.

H is the Hessian and c the linear term. Once the signs of the solution are known, it is one linear system. Starting
from a guess, solve that system, drop the weights that would change sign, admit the zero weights that violate the
KKT condition |c - Hw| <= penalty, and repeat. This is an active-set method: the feature-sign search of Lee, Battle,
Raina and Ng, moving several weights at a time.
"""

from collections.abc import Callable

import numpy as np

from app.core.arrays import Bools, Floats, Ints

# Dependent columns would make the system singular. With this relative ridge on the diagonal, the step runs along
# their common direction until one of them reaches zero and leaves.
RIDGE = 1e-11
KKT_TOLERANCE = 1e-9  # a violation below this share of the largest |c| is taken for rounding
MIN_GROWTH = 8  # an iteration may double the active set, or add this many weights to a smaller one
MAX_ITERATIONS = 10_000  # in case rounding makes the active set cycle


def solve_l1(hessian_rows: Callable[[Ints], Floats], linear_term: Floats, penalty: Floats, start: Floats) -> Floats:
    """The minimising weights, searched for from `start`. All vectors are shaped (weights,).

    `hessian_rows` returns the given rows of H. It is asked only for those of active weights.
    """
    weights = start.copy()
    signs = np.sign(start)
    is_unpenalised = penalty == 0
    tolerance = KKT_TOLERANCE * np.abs(linear_term).max()
    for _ in range(MAX_ITERATIONS):
        active = np.flatnonzero((signs != 0) | is_unpenalised)
        rows = hessian_rows(active)
        required_signs = signs[active] * ~is_unpenalised[active]
        weights[active], stays_active = _feature_sign_step(
            rows[:, active], linear_term[active], penalty[active], weights[active], required_signs
        )
        if not stays_active.all():
            signs[active[~stays_active]] = 0
            continue
        negative_gradient = linear_term - weights[active] @ rows
        kkt_violations = np.abs(negative_gradient) - penalty
        kkt_violations[active] = 0.0
        if kkt_violations.max() <= tolerance:
            break
        growth = min(np.count_nonzero(kkt_violations > tolerance), max(len(active), MIN_GROWTH))
        admitted = np.argsort(-kkt_violations)[:growth]
        signs[admitted] = np.sign(negative_gradient[admitted])
    return weights


def _feature_sign_step(
    hessian: Floats, linear_term: Floats, penalty: Floats, weights: Floats, signs: Floats
) -> tuple[Floats, Bools]:
    """Moves the active weights towards the minimum under these signs, where 0 allows either.

    Returns the new weights, and which of them stay active. Overwrites the diagonal of `hessian`.
    """
    if not len(weights):
        return weights, signs != 0
    linear_term = linear_term - penalty * signs  # under fixed signs, the penalty is linear
    negative_gradient = linear_term - hessian @ weights
    hessian.flat[:: len(weights) + 1] *= 1 + RIDGE
    minimum = weights + np.linalg.solve(hessian, negative_gradient)
    flips = minimum * signs < 0
    if not flips.any():
        return minimum, ~flips
    wrongly_admitted = flips & (weights == 0)
    if wrongly_admitted.any():
        return weights, ~wrongly_admitted

    # Stopping at the first zero crossing always lowers the objective. Zeroing every flip usually lowers it more.
    crossings = np.full(len(weights), np.inf)  # as shares of the whole step
    crossings[flips] = weights[flips] / (weights - minimum)[flips]
    crosses_first = crossings == crossings.min()
    stopped = np.where(crosses_first, 0.0, weights + crossings.min() * (minimum - weights))
    projected = minimum * ~flips
    if projected @ (hessian @ projected / 2 - linear_term) < stopped @ (hessian @ stopped / 2 - linear_term):
        return projected, ~flips
    return stopped, ~crosses_first
