"""Array types and the few numerical routines that several modules share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]  # or float32, in the large working copies that say so
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# Inputs stay within this size, so that their squares and ratios are finite.
MAX_NUMBER = 1e50


def softmax(scores: Floats) -> Floats:
    """Probabilities along the last axis from unnormalised log-probabilities."""
    if scores.shape[-1] == 2:  # NumPy reduces slowly along so short an axis
        odds_against: Floats = np.exp(np.minimum(scores[..., ::-1] - scores, 700.0))
        odds_against += 1.0
        return np.reciprocal(odds_against, out=odds_against)
    shares: Floats = np.exp(scores - scores.max(axis=-1, keepdims=True))
    shares /= shares.sum(axis=-1, keepdims=True)
    return shares


def ratio(above: NDArray[Any], below: NDArray[Any] | float, otherwise: float = np.nan) -> Floats:
    """`above / below`, and `otherwise` where `below` is zero."""
    result = np.full(np.broadcast_shapes(np.shape(above), np.shape(below)), otherwise)
    np.divide(above, below, out=result, where=below != 0)
    return result


def cross_sums(rows: Ints, columns: Ints, weights: Floats, shape: tuple[int, int]) -> Floats:
    """A table of the given shape that adds up the weights in each (row, column) cell."""
    sums = np.bincount(rows * shape[1] + columns, weights, minlength=shape[0] * shape[1])
    return sums.astype(np.float64, copy=False).reshape(shape)


def blocks(count: int, size: int) -> list[slice]:
    """Slices that cover `count` rows in pieces, to bound memory and stay in the CPU's cache."""
    size = max(size, 1)
    return [slice(start, start + size) for start in range(0, count, size)]


def quantile(values: Floats, share: float) -> float:
    """Among the values that are defined; NaN if none is."""
    defined = values[~np.isnan(values)]
    return float(np.quantile(defined, share)) if len(defined) else np.nan


def effective_rows(weights: Floats) -> float:
    """Uneven weights are worth fewer rows: this many even ones (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights))


def other_rows(rows: Ints, count: int) -> Ints:
    """Those of `count` rows that are not among `rows`."""
    is_other = np.ones(count, dtype=bool)
    is_other[rows] = False
    return np.flatnonzero(is_other)
