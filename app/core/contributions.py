"""Feature attribution for any model: baseline Shapley values, from one antithetic pair of permutations.

Start from a baseline row and swap in the real row's values one at a time: each feature is credited with the change
that it makes. The mean over the forward and the backward order is the exact Shapley value wherever features interact
at most in pairs. Whatever the model, the contributions add up to the row's score minus the baseline's.
"""

from collections.abc import Callable

import numpy as np

from app.core.arrays import Floats, Ints, blocks

BLOCK_CELLS = 1 << 18  # bounds the hybrid rows that are scored at once, to 2 MB


def contributions(score: Callable[[Floats, Ints], Floats], x: Floats, baseline: Floats) -> tuple[Floats, Floats]:
    """Returns each row's base score, shaped (rows,), and its features' contributions, shaped (rows, features).

    `x` is shaped (rows, features) and `baseline` (features,). `score(hybrids, source_rows)` must return one number for
    each hybrid: a row with some values from `baseline`, and the rest from the row of `x` that `source_rows` names.
    """
    n_rows, n_features = x.shape
    # Each row makes one round trip from the baseline: its values come in from the left, then go out from the left.
    n_steps = 2 * n_features
    feature = np.arange(n_features)
    scores = np.empty(n_rows * n_steps)
    for block in blocks(len(scores), BLOCK_CELLS // n_features):
        source_rows, step = np.divmod(np.arange(*block.indices(len(scores))), n_steps)
        is_real = (feature < step[:, None]) & (feature >= step[:, None] - n_features)
        scores[block] = score(np.where(is_real, x[source_rows], baseline), source_rows)
    trips = scores.reshape(n_rows, n_steps)
    changes = np.diff(trips, axis=1, append=trips[:, :1])
    return trips[:, 0], (changes[:, :n_features] - changes[:, n_features:]) / 2
