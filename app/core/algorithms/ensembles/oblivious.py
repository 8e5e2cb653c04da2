"""Chooses the splits of an oblivious tree, in which all nodes of a level ask the same question.

A split's gain is the sum, over the new leaves, of (sum of gradients)^2 / (sum of hessians + L2). Bit d of a leaf's
number is its answer at level d.
"""

from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.algorithms.ensembles.bins import BINS
from app.core.arrays import Floats, Ints


def choose_splits(
    bins: Ints, pairs: NDArray[np.complex64], depth: int, l2: float, noise: float, shift: int, rng: Generator
) -> tuple[Ints, Ints]:
    """Each level's column of `bins`, and the last bin on its left. `pairs` are gradient + hessian * 1j for each row.

    Bins are merged 2^`shift` at a time from a random start: cheap to scan, yet every edge has its turn in some tree.
    """
    width, coarse = bins.shape[1], (BINS >> shift) + 1
    starts = np.array(rng.integers(1 << shift, size=width), np.uint16)
    merged = (bins + starts) >> shift
    cells = merged * np.uint16(width) if coarse * width < 1 << 16 else merged.astype(np.intp) * width
    cells += np.arange(width, dtype=cells.dtype)
    leaf = np.zeros(len(bins), np.intp)
    left = np.empty((2, 1 << depth - 1, coarse * width), np.float32)  # sums up to each bin, by node
    left[:, :1] = _running_sums(cells, leaf, pairs, 1, width, coarse)
    jitter = 1 + noise * rng.standard_normal((depth, coarse * width), np.float32)
    columns, limits = np.empty((2, depth), np.intp)
    for level in range(depth):
        nodes = 1 << level
        best = int((_gains(left[:, :nodes], l2) * jitter[level]).argmax())
        limits[level], columns[level] = divmod(best, width)
        if level == depth - 1:
            break
        # Only the smaller side is counted; the other is what remains.
        is_right = merged[:, columns[level]] > limits[level]
        right_is_smaller = 2 * np.count_nonzero(is_right) < len(is_right)
        rows = (is_right if right_is_smaller else ~is_right).nonzero()[0]
        counted = _running_sums(cells.take(rows, axis=0), leaf.take(rows), pairs.take(rows), nodes, width, coarse)
        if right_is_smaller:
            left[:, nodes : 2 * nodes] = counted
            left[:, :nodes] -= counted
        else:
            np.subtract(left[:, :nodes], counted, out=left[:, nodes : 2 * nodes])
            left[:, :nodes] = counted
        leaf += is_right * nodes
    return columns, np.minimum(((limits + 1) << shift) - 1 - starts[columns], BINS - 1)


def _running_sums(cells: Ints, node: Ints, pairs: NDArray[np.complex64], nodes: int, width: int, coarse: int) -> Floats:
    histogram = np.zeros(nodes * coarse * width, np.complex64)
    places = cells.astype(np.intp).ravel()
    if nodes > 1:
        places += (node * (coarse * width)).repeat(width)
    np.add.at(histogram, places, pairs.repeat(width))  # one complex sum costs no more than one real sum
    sums = _triangle(coarse) @ histogram.view(np.float32).reshape(nodes, coarse, 2 * width)
    by_part: Floats = sums.reshape(nodes, -1, 2).transpose(2, 0, 1).copy()
    return by_part


@cache
def _triangle(size: int) -> Floats:
    """Multiplying by this is a cumulative sum, and several times faster."""
    return np.tri(size, dtype=np.float32)


def _gains(left: Floats, l2: float) -> Floats:
    right = left[:, :, -1:] - left
    gains = np.square(left[0])
    gains /= left[1] + l2
    right[1] += l2
    right[0] *= right[0]
    right[0] /= right[1]
    gains += right[0]
    total: Floats = gains.sum(axis=0)
    total -= total[-1]  # what the leaves gain already, with no new split
    return total
