"""A random forest (Breiman): the mean of deep trees, each on a bootstrap sample and random columns at each node.

Several trees grow together, a level at a time. Sorting by (node, bin) lines up every node's rows for one running
sum, from which each split's drop in squared error (for classes, Gini impurity) follows. With many classes, a node
separates one class, that of a random row, from the rest.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from app.core.algorithms.ensembles.bins import Bins
from app.core.algorithms.ensembles.predictors import DeepTrees
from app.core.algorithms.ensembles.tree_features import TreeFeatureEncoder
from app.core.arrays import Floats, Ints, weighted_crosstab
from app.core.contract import Learner, Model, Settings, setting, stateless_trainer
from app.core.sample import Sample
from app.core.terms import Explanation, Vocabulary

# Bound the cost of a tree on a large table. The rows that it draws are weighted to stand for the rest.
MAX_ROWS_PER_CLASS = 12_000
MAX_REGRESSION_ROWS = 48_000
BATCH_SIZE = 1 << 17  # rows times columns tried, over the trees that grow together: trades overhead against cache
MAX_SPLIT_ATTEMPTS = 3  # a node that draws only constant columns this often becomes a leaf

# A sort key packs (node, bin, position of the row) into an int64, from the high bits down.
BIN_SHIFT = 28
NODE_SHIFT = 36
POSITION_MASK = (1 << BIN_SHIFT) - 1
BIN_MASK = 255


@dataclass(frozen=True)
class ForestSettings(Settings):
    trees: int = setting(150, "How many.", ge=1, le=5000)
    depth: int = setting(32, "The most questions on the way to a leaf.", ge=1, le=128)
    min_split: int = setting(2, "Nodes with fewer rows are leaves.", search=[200, 60, 20, 6, 2], ge=2, le=10**9)


@dataclass(frozen=True, eq=False)
class ForestModel(Model, tag="forest"):
    encoder: TreeFeatureEncoder
    trees: DeepTrees
    origin: float  # subtracted from the target, so that float32 leaves keep its precision; 0 for classes

    def predict(self, x: Floats) -> Floats:
        totals = self.trees.total(self.encoder.transform(x))
        # Dividing class shares by their own sum removes float32's rounding, so that they add up to 1.
        divisor = totals.sum(axis=1, keepdims=True) if totals.shape[1] > 1 else len(self.trees.roots)
        return totals / divisor + self.origin

    def explain(self, terms: Vocabulary) -> Explanation:
        count = len(self.trees.roots)
        leaves = np.count_nonzero(np.isposinf(self.trees.thresholds))
        return {"text": f"The mean of {count} trees, with {leaves / count:,.0f} leaves each on average."}


class _Nodes(NamedTuple):
    """Arrays over nodes. The first three are as in `DeepTrees`."""

    columns: Ints
    thresholds: Floats
    lefts: Ints
    depths: Ints
    row_counts: Ints
    values: Floats  # (nodes, outputs). Inner nodes have them too, so that a tree can be cut short anywhere.


class _Splits(NamedTuple):
    order: Ints  # (rows,): a permutation that puts each node's left rows before its right rows
    columns: Ints  # (nodes,)
    bin_thresholds: Ints  # (nodes,): the last bin that goes left
    left_counts: Ints  # (nodes,): all of a node's rows if it found no split


def fit(sample: Sample, candidates: Sequence[ForestSettings], rng: Generator) -> list[ForestModel]:
    """Grows the largest forest asked for. Each candidate takes some of its trees, and cuts them short."""
    n_trees = max(settings.trees for settings in candidates)
    max_depth = max(settings.depth for settings in candidates)
    min_split = min(settings.min_split for settings in candidates)
    encoder, read_rows = TreeFeatureEncoder.fit(sample, rng, derive=False)
    origin = 0.0 if sample.classes else float(sample.y.mean())

    grower = _Grower(sample, origin, Bins.of(read_rows, sample, rng), max_depth, min_split, rng)
    batch = grower.trees_per_batch
    roots = np.concatenate([grower.grow(min(batch, n_trees - done)) for done in range(0, n_trees, batch)])
    nodes = _Nodes(*map(np.concatenate, zip(*grower.levels, strict=True)))
    values = np.ascontiguousarray(nodes.values.T)

    def truncated(settings: ForestSettings) -> ForestModel:
        is_cut = (nodes.depths >= settings.depth) | (nodes.row_counts < settings.min_split)
        thresholds = np.where(is_cut, np.inf, nodes.thresholds)
        lefts = np.where(is_cut, np.arange(len(is_cut)), nodes.lefts)
        trees = DeepTrees(values, roots[: settings.trees], nodes.columns, thresholds, lefts)
        return ForestModel(encoder, trees, origin)

    return [truncated(settings) for settings in candidates]


class _Grower:
    """Grows batches of trees breadth first. A level's rows, from all trees of the batch, are kept sorted by node."""

    def __init__(
        self, sample: Sample, origin: float, bins: Bins, max_depth: int, min_split: int, rng: Generator
    ) -> None:
        self._sample = sample
        self._bins = bins
        self._max_depth = max_depth
        self._min_split = min_split
        self._rng = rng
        n_columns = len(bins.edges)
        if sample.classes:
            self._y = sample.y
            max_features = round(math.sqrt(n_columns))  # Breiman's default
            rates = MAX_ROWS_PER_CLASS / np.bincount(sample.y)[sample.y]
        else:
            self._y = sample.y - origin
            max_features = min(round(0.4 * n_columns), 32)  # bounded, for the sake of wide tables
            rates = np.full(len(sample), MAX_REGRESSION_ROWS / len(sample))
        self._max_features = max(max_features, min(n_columns, 2))  # the columns that each node tries
        self._sampling_rates = np.minimum(rates, 1.0)  # (rows,): how often a tree draws each, on average
        self._n_nodes = 0
        self.trees_per_batch = max(int(BATCH_SIZE / (self._sampling_rates.sum() * self._max_features)), 1)
        self.levels: list[_Nodes] = []

    def grow(self, n_trees: int) -> Ints:
        """Adds a batch of trees to `levels`, and returns their roots."""
        # The Poisson bootstrap: how often each tree draws each row, shaped (trees, rows). No tree may be empty.
        draws = self._rng.poisson(self._sampling_rates, (n_trees, len(self._y)))
        draws[~draws.any(axis=1)] = 1
        row_nodes, rows = draws.nonzero()
        weights = draws[row_nodes, rows] * self._sample.weights[rows] / self._sampling_rates[rows]
        roots = self._n_nodes + np.arange(n_trees)
        depths = np.zeros(n_trees, np.intp)
        attempts = np.zeros(n_trees, np.intp)
        while len(rows):
            y = self._y[rows]
            counts = np.bincount(row_nodes)
            starts = counts.cumsum() - counts
            level = self._add_leaves(depths, counts, self._node_values(row_nodes, y, weights, starts))
            is_impure = np.maximum.reduceat(y, starts) > np.minimum.reduceat(y, starts)
            is_splittable = (
                is_impure & (counts >= self._min_split) & (depths < self._max_depth) & (attempts < MAX_SPLIT_ATTEMPTS)
            )
            if not is_splittable.any():
                break

            is_active = is_splittable[row_nodes]
            rows = rows[is_active]
            weights = weights[is_active]
            counts = counts[is_splittable]
            splits = self._best_splits(rows, weights, counts)
            # A node whose columns were all constant hands its rows to one child, which draws columns again.
            is_split = splits.left_counts < counts
            n_children = 1 + is_split
            thresholds = self._bins.edges[splits.columns, splits.bin_thresholds]
            level.columns[is_splittable] = splits.columns
            level.thresholds[is_splittable] = np.where(is_split, thresholds, np.finfo(np.float64).max)
            level.lefts[is_splittable] = self._n_nodes + n_children.cumsum() - n_children

            depths = (depths[is_splittable] + is_split).repeat(n_children)
            attempts = ((attempts[is_splittable] + 1) * ~is_split).repeat(n_children)
            child_counts = np.column_stack([splits.left_counts, counts - splits.left_counts]).ravel()
            rows = rows[splits.order]
            weights = weights[splits.order]
            row_nodes = np.arange(len(depths)).repeat(child_counts[child_counts > 0])
        return roots

    def _add_leaves(self, depths: Ints, row_counts: Ints, values: Floats) -> _Nodes:
        """Appends a level whose nodes are all leaves, until `grow` gives some of them splits."""
        ids = np.arange(self._n_nodes, self._n_nodes + len(depths))
        level = _Nodes(np.zeros_like(ids), np.full(len(ids), np.inf), ids, depths, row_counts, values)
        self.levels.append(level)
        self._n_nodes += len(ids)
        return level

    def _node_values(self, row_nodes: Ints, y: Floats, weights: Floats, starts: Ints) -> Floats:
        """Each node's class shares or mean target, shaped (nodes, outputs)."""
        if self._sample.classes:
            sums = weighted_crosstab(row_nodes, y.astype(np.intp), weights, (len(starts), self._sample.classes))
        else:
            sums = np.add.reduceat(weights * y, starts)[:, None]
        means: Floats = (sums / np.add.reduceat(weights, starts)[:, None]).astype(np.float32)
        return means

    def _best_splits(self, rows: Ints, weights: Floats, counts: Ints) -> _Splits:
        """Each node's best split among its random columns. The first `counts[0]` rows are node 0's, and so on."""
        n_columns, n_training_rows = self._bins.by_column.shape
        nodes = np.arange(len(counts))
        positions = np.arange(len(rows))
        row_nodes = nodes.repeat(counts)
        starts = counts.cumsum() - counts
        y = self._y[rows]
        if self._sample.classes:
            y = y == y[starts + self._rng.integers(counts)][row_nodes]  # a random row's class against the rest
        node_weights = np.add.reduceat(weights, starts)
        node_means = np.add.reduceat(weights * y, starts) / node_weights
        residuals = weights * (y - node_means[row_nodes])  # they add up to 0, so one running sum serves all nodes

        # Each node tries a random window of one shuffle of the columns. Shaped (max_features, nodes).
        windows = self._rng.integers(n_columns, size=len(nodes)) + np.arange(self._max_features)[:, None]
        columns = self._rng.permutation(n_columns)[windows % n_columns]

        # From here to `gains`, arrays are shaped (max_features, rows). A position stands for the split after it.
        indices = (columns * n_training_rows).repeat(counts, axis=1) + rows
        keys = self._bins.by_column.ravel().take(indices).astype(np.int64) << BIN_SHIFT
        keys += (row_nodes << NODE_SHIFT) | positions
        keys.sort(axis=1)
        order = keys & POSITION_MASK
        node_bins = keys >> BIN_SHIFT
        left_weights = weights.take(order).cumsum(axis=1) - (node_weights.cumsum() - node_weights)[row_nodes]
        weight_products = np.maximum(left_weights * (node_weights[row_nodes] - left_weights), 1e-300)
        gains = residuals.take(order).cumsum(axis=1) ** 2 / weight_products
        gains[:, :-1][node_bins[:, :-1] == node_bins[:, 1:]] = -2.0  # no threshold lies within a bin
        gains[:, starts + counts - 1] = -1.0  # all rows go left, which is chosen only if there is no split

        position_gains = gains.max(axis=0)
        best_positions = (position_gains == np.maximum.reduceat(position_gains, starts)[row_nodes]).nonzero()[0]
        last_left = best_positions[np.searchsorted(best_positions, starts)]  # each node's first best
        best_try = gains[:, last_left].argmax(axis=0)
        left_bin = node_bins[best_try, last_left] & BIN_MASK
        right_bin = node_bins[best_try, np.minimum(last_left + 1, len(rows) - 1)] & BIN_MASK
        return _Splits(
            order=order[best_try[row_nodes], positions],
            columns=columns[best_try, nodes],
            bin_thresholds=np.maximum((left_bin + right_bin - 1) // 2, 0),  # midway between the two sides
            left_counts=last_left + 1 - starts,
        )


def _min_seconds(rows: int, features: int) -> float:
    return 5e-5 * rows * math.sqrt(features)


ALGORITHM = Learner(
    name="forest",
    summary="A random forest: many deep trees, averaged. It needs little tuning.",
    settings=ForestSettings,
    min_seconds=_min_seconds,
    tasks=("classification", "regression"),
    trainer=stateless_trainer(fit),
)
