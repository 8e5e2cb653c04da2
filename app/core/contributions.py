"""Splits a score among the features, for any model.

Start from a typical row and swap in the real row's values one at a time: each feature is credited with the change
that it makes. The mean over the forward and the backward order is the Shapley value wherever features interact
at most in pairs. Whatever the model, the credits add up to the row's score minus the typical row's.
"""

from collections.abc import Callable

import numpy as np

from app.core.arrays import Floats, Ints, blocks

BLOCK_CELLS = 1 << 18


def contributions(score: Callable[[Floats, Ints], Floats], rows: Floats, typical: Floats) -> tuple[Floats, Floats]:
    """Each row's base score and its features' credits. `score` gets mixed rows, and whose mixture each is."""
    count, width = rows.shape
    # One loop of 2 * width steps: the real values come in from the left, then go out again from the left.
    scores, feature = np.empty(count * 2 * width), np.arange(width)
    for part in blocks(len(scores), BLOCK_CELLS // width):
        owner, step = np.divmod(np.arange(*part.indices(len(scores)))[:, None], 2 * width)
        is_real = (feature < step) & (feature >= step - width)
        scores[part] = score(np.where(is_real, rows[owner[:, 0]], typical), owner[:, 0])
    loops = scores.reshape(count, 2 * width)
    changes = np.diff(loops, axis=1, append=loops[:, :1])
    return loops[:, 0], (changes[:, :width] - changes[:, width:]) / 2
