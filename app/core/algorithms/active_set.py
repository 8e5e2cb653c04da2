"""The exact solver behind both L1 penalties: minimise  w'Hw / 2 - c'w + sum of penalty * |w|.

Once the signs of the solution are known it is one linear system. Starting from a guess, solve that system,
drop the weights that would change sign, admit the zero weights that are pulled harder than their penalty, and
repeat (the feature-sign search of Lee, Battle, Raina and Ng, moving several weights at a time).
"""

from collections.abc import Callable

import numpy as np

from app.core.arrays import Bools, Floats, Ints

# Dependent columns would make the system singular. With this ridge the step runs along their common
# direction until one of them reaches zero and leaves.
RIDGE = 1e-11
MAX_ROUNDS = 10_000


def solve_l1(rows_of: Callable[[Ints], Floats], pull: Floats, penalty: Floats, start: Floats) -> Floats:
    """`rows_of` gives rows of H, and `pull` is c. Only rows of weights that become nonzero are asked for."""
    weights, signs, is_free = start.copy(), np.sign(start), penalty == 0
    slack = 1e-9 * np.abs(pull).max()
    for _ in range(MAX_ROUNDS):
        active = np.flatnonzero((signs != 0) | is_free)
        rows = rows_of(active)
        weights[active], is_minimum = _step(
            rows[:, active], pull[active], penalty[active], weights[active], signs[active] * ~is_free[active]
        )
        if not is_minimum.all():
            signs[active[~is_minimum]] = 0
            continue
        remaining = pull - weights[active] @ rows
        excess = np.abs(remaining) - penalty
        excess[active] = 0.0
        if excess.max() <= slack:
            break
        admitted = np.argsort(-excess)[: min(np.count_nonzero(excess > slack), max(len(active), 8))]
        signs[admitted] = np.sign(remaining[admitted])
    return weights


def _step(hessian: Floats, pull: Floats, penalty: Floats, weights: Floats, signs: Floats) -> tuple[Floats, Bools]:
    """Moves towards the minimum under these signs. Also says which weights keep their place."""
    if not len(weights):
        return weights, signs != 0
    pull = pull - penalty * signs
    remaining = pull - hessian @ weights
    hessian.flat[:: len(weights) + 1] *= 1 + RIDGE
    aim = weights + np.linalg.solve(hessian, remaining)
    if not (flips := aim * signs < 0).any():
        return aim, ~flips
    if (wrong_from_the_start := flips & (weights == 0)).any():
        return weights, ~wrong_from_the_start
    # Stopping at the first flip always helps; zeroing every flip usually helps more.
    reach = np.full(len(weights), np.inf)
    reach[flips] = weights[flips] / (weights - aim)[flips]
    first = reach == reach.min()
    options = [(np.where(first, 0.0, weights + reach.min() * (aim - weights)), ~first), (aim * ~flips, ~flips)]
    return min(options, key=lambda option: float(option[0] @ (hessian @ option[0] / 2 - pull)))
