"""One sequence of boosted trees, grown on demand, and early stopping on it.

Each tree takes a Newton step. Its splits are chosen on a random subset of the columns, and on rows drawn by
gradient-based importance sampling, which keeps rare positives. Its leaf values are then fitted on all rows.
"""

import math
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from app.core.algorithms.ensembles.bins import Bins
from app.core.algorithms.ensembles.losses import (
    LogLoss,
    PackedDerivatives,
    SquaredError,
    inverse_link,
    pack_derivatives,
    unpack_derivatives,
)
from app.core.algorithms.ensembles.oblivious import choose_splits
from app.core.algorithms.ensembles.predictors import ObliviousTrees
from app.core.arrays import Floats, Ints
from app.core.metrics.tasks import make_predictions
from app.core.sample import Sample

TREES_PER_CHECK = 10  # trades the cost of scoring the development rows against stopping exactly
MIN_TREES_NO_CHANGE = 50  # early stopping waits so many trees for an improvement, plus an eighth of the best count
RELATIVE_TOLERANCE = 5e-4  # a smaller share of the loss is no improvement
# A loss that heads for zero keeps falling by a fair share long after that has ceased to matter. Hence also:
LOG_LOSS_TOLERANCE = 0.02  # nats, summed over the development rows
RMSE_TOLERANCE = 1e-4  # a share of the target's standard deviation

GAIN_NOISE = 0.2  # lets nearly best splits win at times, so that the trees differ more
MIN_ROWS_FOR_FINE_BINS = 30_000  # from here the histograms' size matters little beside the rows that fill them
MIN_SAMPLED_ROWS = 50  # a table as small as this is not thinned further
MAX_SAMPLED_ROWS = 36_000  # bounds the cost of a tree's split search
MIN_SAMPLED_COLUMNS = 4
SAMPLING_FLOOR = 0.3  # of the mean |gradient|, added to each row's: it bounds the weight that a sampled row can get


class TreeParams(NamedTuple):
    depth: int
    learning_rate: float
    l2_regularization: float


class _Tree(NamedTuple):
    columns: Ints  # (depth,)
    thresholds: Floats  # (depth,)
    leaf_values: Floats  # (outputs, 2^depth)
    leaf_sums: PackedDerivatives  # (outputs, 2^depth)


class Booster:
    """Keeps the trees that it has grown, so asking for more continues the same sequence."""

    def __init__(self, sample: Sample, bins: Bins, params: TreeParams, rng: Generator, deadline: float) -> None:
        self._bins = bins
        self._params = params
        self._rng = rng
        self._deadline = deadline
        self._loss = LogLoss(sample) if sample.classes else SquaredError(sample)
        # Hessians shrink as classes multiply, and the penalty with them.
        self._l2_regularization = params.l2_regularization / max(sample.classes / 2, 1)
        # Drawn once. Each tree reads its rows' random numbers from a new offset.
        self._uniforms = rng.random(2 * len(sample), np.float32)
        self._raw_predictions = self._loss.initial_predictions()
        self._derivatives = np.empty(self._raw_predictions.shape, np.complex128)  # packed, (outputs, rows)
        self._trees: list[_Tree] = []
        self.baseline = self._loss.baseline

    def trees(self, start: int, stop: int) -> ObliviousTrees:
        """That slice of the sequence. It is shorter if the deadline passes, but has at least one tree."""
        while len(self._trees) < stop and (len(self._trees) <= start or monotonic() < self._deadline):
            self._trees.append(self._grow_tree())
        columns, thresholds, leaf_values, _ = zip(*self._trees[start:stop], strict=True)
        return ObliviousTrees(
            values=np.hstack(leaf_values) * self._loss.scale,
            roots=np.arange(len(leaf_values)) << self._params.depth,
            columns=np.column_stack(columns),
            thresholds=np.column_stack(thresholds),
        )

    def best_tree_count(self, x: Floats, development: Sample, max_trees: int) -> int:
        """Early stopping: grows trees until development loss has stopped falling, and returns the count at its lowest.

        `x` holds the development rows' encoded features.
        """
        tolerance = LOG_LOSS_TOLERANCE / len(development) if development.classes else RMSE_TOLERANCE * self._loss.scale
        tree_sums = np.zeros((len(development), len(self._raw_predictions)))
        best_loss = math.inf
        best_count = 0
        for count in range(TREES_PER_CHECK, max(max_trees, TREES_PER_CHECK) + 1, TREES_PER_CHECK):
            tree_sums += self.trees(count - TREES_PER_CHECK, count).total(x)
            loss = make_predictions(inverse_link(self.baseline, tree_sums), development).loss()
            if loss < min(best_loss * (1 - RELATIVE_TOLERANCE), best_loss - tolerance):
                best_loss = loss
                best_count = count
            if count - best_count >= MIN_TREES_NO_CHANGE + best_count // 8 or monotonic() > self._deadline:
                break
        return best_count

    def gains(self, n_trees: int) -> Floats:
        """How far each column's splits lowered the loss, to second order, in the first trees."""
        self.trees(0, n_trees)
        gains = np.zeros(len(self._bins.edges))
        for tree in self._trees[:n_trees]:
            scores = []
            for level in range(len(tree.columns) + 1):  # a leaf's lowest bits are its node at that level
                node_sums = tree.leaf_sums.reshape(len(tree.leaf_sums), -1, 1 << level).sum(axis=1)
                sum_gradients, sum_hessians = unpack_derivatives(node_sums)
                scores.append(np.sum(sum_gradients**2 / (sum_hessians + self._l2_regularization)))
            np.add.at(gains, tree.columns, np.diff(scores).clip(0))
        return gains

    def _grow_tree(self) -> _Tree:
        """Fits the next tree, and adds it to the raw predictions."""
        gradients, hessians = self._loss.derivatives(self._raw_predictions, self._derivatives, self._rng)
        columns, bin_thresholds = self._choose_splits(gradients, hessians)
        leaves = self._assign_leaves(columns, bin_thresholds)

        leaf_sums = np.zeros((len(self._derivatives), 1 << len(columns)), np.complex128)
        for output_sums, output_derivatives in zip(leaf_sums, self._derivatives, strict=True):
            np.add.at(output_sums, leaves, output_derivatives)
        sum_gradients, sum_hessians = unpack_derivatives(leaf_sums)
        newton_steps = sum_gradients / (sum_hessians + self._l2_regularization)
        leaf_values = self._params.learning_rate * newton_steps.clip(-self._loss.max_step, self._loss.max_step)

        self._raw_predictions += leaf_values.astype(np.float32).take(leaves, axis=1)
        return _Tree(columns, self._bins.edges[columns, bin_thresholds], leaf_values, leaf_sums)

    def _choose_splits(self, gradients: Floats, hessians: Floats) -> tuple[Ints, Ints]:
        """Each level's column, and the last bin that goes left."""
        n_rows, n_columns = self._bins.by_row.shape
        rows, derivatives = self._importance_sample(gradients, hessians)
        # Half of the columns, and a smaller share on wide tables.
        n_sampled_columns = max(min(n_columns // 2 + 1, 4 * math.isqrt(n_columns)), MIN_SAMPLED_COLUMNS)
        columns = self._rng.permutation(n_columns)[:n_sampled_columns]
        binned = self._bins.by_row.take(rows, axis=0).take(columns, axis=1)
        merge_bits = 3 if n_rows < MIN_ROWS_FOR_FINE_BINS else 2
        chosen, bin_thresholds = choose_splits(
            binned, derivatives, self._params.depth, self._l2_regularization, GAIN_NOISE, merge_bits, self._rng
        )
        return columns[chosen], bin_thresholds

    def _importance_sample(self, gradients: Floats, hessians: Floats) -> tuple[Ints, PackedDerivatives]:
        """Rows drawn with probabilities that grow with |gradient|, and their derivatives.

        Those are divided by the probabilities, so that their sums are unbiased.
        """
        n_rows = len(gradients)
        # 60% of a small table, and a falling share of a larger one.
        sample_size = max(min(0.6 * n_rows, 4000 + 0.04 * n_rows, MAX_SAMPLED_ROWS), min(n_rows, MIN_SAMPLED_ROWS))
        probabilities = np.abs(gradients)
        probabilities += SAMPLING_FLOOR * probabilities.mean() + 1e-20
        probabilities *= sample_size / probabilities.sum()
        offset = self._rng.integers(n_rows)
        rows = (self._uniforms[offset : offset + n_rows] < probabilities).nonzero()[0]
        packed = pack_derivatives(gradients.take(rows), hessians.take(rows)) / np.minimum(probabilities.take(rows), 1)
        return rows, packed.astype(np.complex64, copy=False)

    def _assign_leaves(self, columns: Ints, bin_thresholds: Ints) -> Ints:
        """Each training row's leaf, shaped (rows,)."""
        leaves = np.zeros(len(self._bins.by_row), np.uint8)
        for level, (column, threshold) in enumerate(zip(columns.tolist(), bin_thresholds.tolist(), strict=True)):
            leaves += (self._bins.by_column[column] > threshold).view(np.uint8) * (1 << level)
        return leaves.astype(np.intp)
