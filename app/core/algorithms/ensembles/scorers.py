"""Tree ensembles compiled to flat arrays, scored for all trees and rows at once.

A row goes right where its signal is above the threshold, so a missing one goes left.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.arrays import Floats, Ints, blocks
from app.core.stored import Stored

BLOCK_CELLS = 1 << 16
MANY_ROWS = 48


@dataclass(frozen=True, eq=False)
class Trees(Stored, ABC):
    values: Floats  # (outputs, leaves of all trees)
    roots: Ints  # where each tree's entries start

    @abstractmethod
    def leaves(self, signals: Floats) -> Ints:
        """Each row's leaf in each tree, as a column of `values`."""

    def total(self, signals: Floats) -> Floats:
        """The sum over trees, shaped (rows, outputs)."""
        sums = np.empty((len(signals), len(self.values)))
        for rows in blocks(len(signals), BLOCK_CELLS // max(len(self.roots), 1)):
            sums[rows] = self.values.take(self.leaves(signals[rows]), axis=1).sum(axis=2, dtype=np.float64).T
        return sums


@dataclass(frozen=True, eq=False)
class ObliviousTrees(Trees, tag="oblivious_trees"):
    """Every node of a level asks the same question, so a leaf's number is just the answers read as bits."""

    columns: Ints  # (depth, trees)
    thresholds: Floats

    @cached_property
    def _bit_values(self) -> Ints:
        return np.broadcast_to(1 << np.arange(len(self.columns))[:, None], self.columns.shape).astype(np.uint8)

    def leaves(self, signals: Floats) -> Ints:
        # NumPy is fast along the last axis, so that is the rows if there are many, and otherwise the trees.
        if len(signals) < MANY_ROWS:
            bits = (signals.take(self.columns, axis=1) > self.thresholds).view(np.uint8)
            numbers = np.bitwise_or.reduce(bits * self._bit_values, axis=1)
        else:
            by_signal, numbers = np.ascontiguousarray(signals.T), np.zeros((len(self.roots), len(signals)), np.uint8)
            for columns, thresholds in zip(self.columns[::-1], self.thresholds[::-1], strict=True):
                numbers += numbers
                numbers += (by_signal.take(columns, axis=0) > thresholds[:, None]).view(np.uint8)
            numbers = np.ascontiguousarray(numbers.T)
        leaves: Ints = numbers + self.roots
        return leaves


@dataclass(frozen=True, eq=False)
class DeepTrees(Trees, tag="deep_trees"):
    """Nodes whose right child follows the left. A leaf is its own left child, and its threshold is infinite."""

    columns: Ints
    thresholds: Floats
    lefts: Ints

    def leaves(self, signals: Floats) -> Ints:
        flat, starts = signals.ravel(), np.arange(len(signals))[:, None] * signals.shape[1]
        nodes: Ints = np.tile(self.roots, (len(signals), 1))
        while True:
            for _ in range(4):  # checking for the end costs as much as a step
                before = nodes
                nodes = self.lefts.take(nodes) + (
                    flat.take(self.columns.take(nodes) + starts) > self.thresholds.take(nodes)
                )
            if (nodes == before).all():
                return nodes
