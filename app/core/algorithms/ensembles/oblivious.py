"""Chooses the splits of an oblivious tree, in which all nodes of a level share one column and threshold.

A split's gain is the sum, over the new leaves, of sum_gradients^2 / (sum_hessians + l2_regularization). Bit d of a
leaf's number is 1 if its rows went right at level d.

A node's histogram has a slot for each pair of a coarse bin and a column, numbered `coarse_bin * n_columns + column`.
"""

from functools import cache

import numpy as np
from numpy.random import Generator

from app.core.algorithms.ensembles.bins import BINS
from app.core.algorithms.ensembles.losses import PackedDerivatives
from app.core.arrays import Floats, Ints

# The first axis of an array of sums.
GRADIENTS = 0
HESSIANS = 1


def choose_splits(
    binned: Ints,
    derivatives: PackedDerivatives,
    depth: int,
    l2_regularization: float,
    gain_noise: float,
    merge_bits: int,
    rng: Generator,
) -> tuple[Ints, Ints]:
    """Each level's column of `binned`, and the last bin that goes left. Both are shaped (depth,).

    `binned` is (rows, columns) uint8, and `derivatives` is (rows,) complex64. Each gain is multiplied by a random
    factor about 1, whose standard deviation is `gain_noise`.

    Bins are merged into coarse bins, 2^`merge_bits` at a time from a random offset. Those are cheap to scan, yet every
    edge has its turn in some tree.
    """
    n_columns = binned.shape[1]
    n_bins = (BINS >> merge_bits) + 1
    n_slots = n_bins * n_columns
    offsets = np.array(rng.integers(1 << merge_bits, size=n_columns), np.uint16)
    coarse = (binned + offsets) >> merge_bits
    slots = coarse * np.uint16(n_columns) if n_slots < 1 << 16 else coarse.astype(np.intp) * n_columns
    slots += np.arange(n_columns, dtype=slots.dtype)

    row_nodes = np.zeros(len(binned), np.intp)
    left_sums = np.empty((2, 1 << (depth - 1), n_slots), np.float32)
    left_sums[:, :1] = _cumulative_histograms(slots, row_nodes, derivatives, 1, n_bins)
    noise = 1 + gain_noise * rng.standard_normal((depth, n_slots), np.float32)
    columns = np.empty(depth, np.intp)
    coarse_thresholds = np.empty(depth, np.intp)
    for level in range(depth):
        n_nodes = 1 << level
        best_slot = int((_split_gains(left_sums[:, :n_nodes], l2_regularization) * noise[level]).argmax())
        coarse_thresholds[level], columns[level] = divmod(best_slot, n_columns)
        if level == depth - 1:
            break
        # The subtraction trick: build histograms for the smaller side only. The other's are the parents' less those.
        goes_right = coarse[:, columns[level]] > coarse_thresholds[level]
        right_is_smaller = 2 * np.count_nonzero(goes_right) < len(goes_right)
        rows = (goes_right if right_is_smaller else ~goes_right).nonzero()[0]
        smaller_sums = _cumulative_histograms(
            slots.take(rows, axis=0), row_nodes.take(rows), derivatives.take(rows), n_nodes, n_bins
        )
        # A left child keeps its parent's number, and a right child adds `n_nodes` to it.
        if right_is_smaller:
            left_sums[:, n_nodes : 2 * n_nodes] = smaller_sums
            left_sums[:, :n_nodes] -= smaller_sums
        else:
            np.subtract(left_sums[:, :n_nodes], smaller_sums, out=left_sums[:, n_nodes : 2 * n_nodes])
            left_sums[:, :n_nodes] = smaller_sums
        row_nodes += goes_right * n_nodes
    bin_thresholds = ((coarse_thresholds + 1) << merge_bits) - 1 - offsets[columns]
    return columns, np.minimum(bin_thresholds, BINS - 1)


def _cumulative_histograms(
    slots: Ints, row_nodes: Ints, derivatives: PackedDerivatives, n_nodes: int, n_bins: int
) -> Floats:
    """The sums of gradients and of hessians up to each bin, shaped (2, nodes, slots). `slots` is (rows, columns)."""
    n_columns = slots.shape[1]
    histograms = np.zeros(n_nodes * n_bins * n_columns, np.complex64)
    indices = slots.astype(np.intp).ravel()
    if n_nodes > 1:
        indices += (row_nodes * (n_bins * n_columns)).repeat(n_columns)
    np.add.at(histograms, indices, derivatives.repeat(n_columns))
    # Viewed as floats, each packed sum is a gradient followed by a hessian.
    cumulative = _lower_triangle(n_bins) @ histograms.view(np.float32).reshape(n_nodes, n_bins, 2 * n_columns)
    unpacked: Floats = cumulative.reshape(n_nodes, -1, 2).transpose(2, 0, 1).copy()
    return unpacked


@cache
def _lower_triangle(size: int) -> Floats:
    """Multiplying by this matrix of ones is a cumulative sum, and several times faster than `cumsum`."""
    return np.tri(size, dtype=np.float32)


def _split_gains(left_sums: Floats, l2_regularization: float) -> Floats:
    """The gain of splitting every node at each slot, shaped (slots,). `left_sums` is (2, nodes, slots)."""
    right_sums = left_sums[:, :, -1:] - left_sums  # the last slot holds the node's totals
    gains = np.square(left_sums[GRADIENTS])
    gains /= left_sums[HESSIANS] + l2_regularization
    # The same for the right side, in place.
    right_gains = right_sums[GRADIENTS]
    right_hessians = right_sums[HESSIANS]
    right_hessians += l2_regularization
    right_gains *= right_gains
    right_gains /= right_hessians
    gains += right_gains
    level_gains: Floats = gains.sum(axis=0)
    level_gains -= level_gains[-1]  # the last slot sends every row left, which is no split
    return level_gains
