"""Array types and the few numerical routines that several modules share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]  # or float32, in the large working copies that say so
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# Inputs stay within this size, so that their squares and ratios are finite.
MAX_NUMBER = 1e50
MAX_EXPONENT = 700.0  # exp overflows float64 just above 709


def softmax(scores: Floats) -> Floats:
    """Probabilities along the last axis from unnormalised log-probabilities."""
    if scores.shape[-1] == 2:  # the sigmoid is faster, since NumPy reduces slowly along so short an axis
        odds_against: Floats = np.exp(np.minimum(scores[..., ::-1] - scores, MAX_EXPONENT))
        odds_against += 1.0
        return np.reciprocal(odds_against, out=odds_against)
    probabilities: Floats = np.exp(scores - scores.max(axis=-1, keepdims=True))
    probabilities /= probabilities.sum(axis=-1, keepdims=True)
    return probabilities


def ratio(numerator: NDArray[Any], denominator: NDArray[Any] | float, default: float = np.nan) -> Floats:
    """`numerator / denominator`, with `default` wherever the denominator is zero."""
    result = np.full(np.broadcast_shapes(np.shape(numerator), np.shape(denominator)), default)
    np.divide(numerator, denominator, out=result, where=denominator != 0)
    return result


def weighted_crosstab(rows: Ints, columns: Ints, weights: Floats, shape: tuple[int, int]) -> Floats:
    """A weighted cross-tabulation of the given shape: `weights[i]` is added at `[rows[i], columns[i]]`."""
    sums = np.bincount(rows * shape[1] + columns, weights, minlength=shape[0] * shape[1])
    return sums.astype(np.float64, copy=False).reshape(shape)


def blocks(n_rows: int, block_size: int) -> list[slice]:
    """Slices that cover the rows a block at a time, to bound memory and stay in the CPU's cache."""
    block_size = max(block_size, 1)
    return [slice(start, start + block_size) for start in range(0, n_rows, block_size)]


def quantile(values: Floats, q: float) -> float:
    """The quantile of the values that are not NaN, or NaN if there are none."""
    defined = values[~np.isnan(values)]
    return float(np.quantile(defined, q)) if len(defined) else np.nan


def effective_sample_size(weights: Floats) -> float:
    """Kish's effective sample size: the number of equally weighted rows that would be as informative."""
    return float(weights.sum() ** 2 / (weights @ weights))


def complement_rows(rows: Ints, n_rows: int) -> Ints:
    """The complement of `rows` in `range(n_rows)`, ascending."""
    is_other = np.ones(n_rows, dtype=bool)
    is_other[rows] = False
    return np.flatnonzero(is_other)
