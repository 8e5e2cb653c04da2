"""Fitted tree ensembles as flat arrays, which predict for all trees and rows at once.

`x` is what `TreeFeatureEncoder` gives, shaped (rows, columns). A row goes right where its value is above the
threshold, so a missing value goes left.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.arrays import Floats, Ints, blocks
from app.core.stored import Stored

BLOCK_SIZE = 1 << 16  # rows times trees at once, to stay in the CPU's cache
# NumPy is fast along the last axis. From this many rows, that axis is the rows; for fewer it is the trees.
MIN_ROWS_FOR_TRANSPOSE = 48
LEVELS_PER_CHECK = 4  # checking whether all rows have reached a leaf costs as much as descending a level


@dataclass(frozen=True, eq=False)
class Trees(Stored, ABC):
    values: Floats  # (outputs, nodes of all trees); oblivious trees store only their leaves
    roots: Ints  # (trees,): each tree's first node

    @abstractmethod
    def leaves(self, x: Floats) -> Ints:
        """Each row's leaf in each tree, as a column of `values`. Shaped (rows, trees)."""

    def total(self, x: Floats) -> Floats:
        """The sum over trees, shaped (rows, outputs)."""
        sums = np.empty((len(x), len(self.values)))
        for rows in blocks(len(x), BLOCK_SIZE // max(len(self.roots), 1)):
            sums[rows] = self.values.take(self.leaves(x[rows]), axis=1).sum(axis=2, dtype=np.float64).T
        return sums


@dataclass(frozen=True, eq=False)
class ObliviousTrees(Trees, tag="oblivious_trees"):
    """All nodes of a level share one split, so a leaf's number is the levels' comparisons read as bits."""

    columns: Ints  # (depth, trees)
    thresholds: Floats  # (depth, trees)

    @cached_property
    def _bit_values(self) -> Ints:
        """2^level, shaped (depth, trees)."""
        return np.broadcast_to(1 << np.arange(len(self.columns))[:, None], self.columns.shape).astype(np.uint8)

    def leaves(self, x: Floats) -> Ints:
        if len(x) < MIN_ROWS_FOR_TRANSPOSE:
            goes_right = (x.take(self.columns, axis=1) > self.thresholds).view(np.uint8)
            leaf_numbers = np.bitwise_or.reduce(goes_right * self._bit_values, axis=1)
        else:
            by_column = np.ascontiguousarray(x.T)
            leaf_numbers = np.zeros((len(self.roots), len(x)), np.uint8)
            for columns, thresholds in zip(self.columns[::-1], self.thresholds[::-1], strict=True):
                leaf_numbers += leaf_numbers  # shifts left by one bit
                leaf_numbers += (by_column.take(columns, axis=0) > thresholds[:, None]).view(np.uint8)
            leaf_numbers = np.ascontiguousarray(leaf_numbers.T)
        leaves: Ints = leaf_numbers + self.roots
        return leaves


@dataclass(frozen=True, eq=False)
class DeepTrees(Trees, tag="deep_trees"):
    """Binary trees of any shape. A leaf is its own left child and has an infinite threshold, so rows stay in it."""

    columns: Ints  # (nodes,)
    thresholds: Floats  # (nodes,)
    lefts: Ints  # (nodes,): the left child. The right child is the node after it.

    def leaves(self, x: Floats) -> Ints:
        flat_x = x.ravel()
        row_starts = np.arange(len(x))[:, None] * x.shape[1]
        nodes: Ints = np.tile(self.roots, (len(x), 1))
        while True:
            for _ in range(LEVELS_PER_CHECK):
                parents = nodes
                goes_right = flat_x.take(self.columns.take(parents) + row_starts) > self.thresholds.take(parents)
                nodes = self.lefts.take(parents) + goes_right
            if (nodes == parents).all():
                return nodes
