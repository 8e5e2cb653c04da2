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
from app.core.algorithms.ensembles.scorers import DeepTrees
from app.core.algorithms.ensembles.tree_features import TreeFeatureEncoder
from app.core.arrays import Floats, Ints, cross_sums
from app.core.contract import Learner, Model, Settings, setting, stateless_trainer
from app.core.sample import Sample
from app.core.terms import Explanation, Terms

# A tree sees at most this many rows of each class, or four times as many values, weighted to stand for the rest.
MAX_ROWS = 12_000
CELLS_AT_ONCE = 1 << 17
MAX_IDLE_LEVELS = 3


@dataclass(frozen=True)
class ForestSettings(Settings):
    trees: int = setting(150, "How many.", ge=1, le=5000)
    depth: int = setting(32, "The most questions on the way to a leaf.", ge=1, le=128)
    min_split: int = setting(2, "Nodes with fewer rows are leaves.", search=[200, 60, 20, 6, 2], ge=2, le=10**9)


@dataclass(frozen=True, eq=False)
class ForestModel(Model, tag="forest"):
    encoder: TreeFeatureEncoder
    trees: DeepTrees
    origin: float  # values are held as float32, about this

    def predict(self, x: Floats) -> Floats:
        totals = self.trees.total(self.encoder.of(x))
        return (
            totals / (totals.sum(axis=1, keepdims=True) if totals.shape[1] > 1 else len(self.trees.roots)) + self.origin
        )

    def explain(self, terms: Terms) -> Explanation:
        count, leaves = len(self.trees.roots), np.count_nonzero(np.isposinf(self.trees.thresholds))
        return {"text": f"The mean of {count} trees, with {leaves / count:,.0f} leaves each on average."}


class _Nodes(NamedTuple):
    columns: Ints
    thresholds: Floats
    lefts: Ints
    depths: Ints
    counts: Ints
    values: Floats  # (nodes, outputs)


def fit(sample: Sample, candidates: Sequence[ForestSettings], rng: Generator) -> list[ForestModel]:
    """Grows the largest forest asked for. Each other candidate is a part of it."""
    encoder, values_of = TreeFeatureEncoder.fit(sample, rng, derive=False)
    origin = 0.0 if sample.classes else float(sample.y.mean())
    trees, depth = (max(getattr(settings, name) for settings in candidates) for name in ("trees", "depth"))
    grower = _Grower(sample, origin, Bins.of(values_of, sample, rng), depth, min(s.min_split for s in candidates), rng)
    roots = np.concatenate([grower.grow(min(grower.at_once, trees - done)) for done in range(0, trees, grower.at_once)])
    nodes = _Nodes(*map(np.concatenate, zip(*grower.levels, strict=True)))
    outputs = np.ascontiguousarray(nodes.values.T)

    def model(settings: ForestSettings) -> ForestModel:
        is_cut = (nodes.depths >= settings.depth) | (nodes.counts < settings.min_split)
        thresholds, lefts = (
            np.where(is_cut, np.inf, nodes.thresholds),
            np.where(is_cut, np.arange(len(is_cut)), nodes.lefts),
        )
        return ForestModel(
            encoder, DeepTrees(outputs, roots[: settings.trees], nodes.columns, thresholds, lefts), origin
        )

    return list(map(model, candidates))


class _Grower:
    def __init__(self, sample: Sample, origin: float, bins: Bins, depth: int, min_split: int, rng: Generator) -> None:
        self._sample, self._bins, self._depth, self._min_split, self._rng = sample, bins, depth, min_split, rng
        self._y = sample.y if sample.classes else sample.y - origin
        width = len(bins.edges)
        self._tried = max(round(math.sqrt(width)) if sample.classes else min(round(0.4 * width), 32), min(width, 2))
        crowd = np.bincount(sample.y)[sample.y] if sample.classes else np.full(len(sample), len(sample) / 4)
        self._rates = np.minimum(MAX_ROWS / crowd, 1.0)
        self.at_once = max(int(CELLS_AT_ONCE / (self._rates.sum() * self._tried)), 1)
        self.levels: list[_Nodes] = []
        self._size = 0

    def grow(self, trees: int) -> Ints:
        """Adds trees to `levels`, and returns their roots."""
        draws = self._rng.poisson(self._rates, (trees, len(self._y)))
        draws[~draws.any(axis=1)] = 1
        node, rows = draws.nonzero()
        weights, roots = (
            draws[node, rows] * self._sample.weights[rows] / self._rates[rows],
            self._size + np.arange(trees),
        )
        depths, idle = np.zeros((2, trees), np.intp)
        while len(rows):
            counts, y = np.bincount(node), self._y[rows]
            starts = counts.cumsum() - counts
            is_mixed = np.maximum.reduceat(y, starts) > np.minimum.reduceat(y, starts)
            is_open = is_mixed & (counts >= self._min_split) & (depths < self._depth) & (idle < MAX_IDLE_LEVELS)
            self._size += len(counts)
            level = _Nodes(
                np.zeros_like(counts),
                np.full(len(counts), np.inf),
                np.arange(self._size - len(counts), self._size),
                depths,
                counts,
                self._means(node, y, weights, starts),
            )
            self.levels.append(level)
            if not is_open.any():
                break
            stays = is_open[node]
            rows, weights, counts = rows[stays], weights[stays], counts[is_open]
            order, columns, limits, left_counts = self._split(rows, weights, counts)
            # A node whose columns were all constant hands its rows to one child, which draws again.
            is_split = left_counts < counts
            children = 1 + is_split
            level.columns[is_open] = columns
            level.thresholds[is_open] = np.where(is_split, self._bins.edges[columns, limits], np.finfo(np.float64).max)
            level.lefts[is_open] = self._size + children.cumsum() - children
            depths, idle = (
                (depths[is_open] + is_split).repeat(children),
                ((idle[is_open] + 1) * ~is_split).repeat(children),
            )
            sizes = np.column_stack([left_counts, counts - left_counts]).ravel()
            rows, weights, node = rows[order], weights[order], np.arange(len(depths)).repeat(sizes[sizes > 0])
        return roots

    def _means(self, node: Ints, y: Floats, weights: Floats, starts: Ints) -> Floats:
        if self._sample.classes:
            sums = cross_sums(node, y.astype(np.intp), weights, (len(starts), self._sample.classes))
        else:
            sums = np.add.reduceat(weights * y, starts)[:, None]
        means: Floats = (sums / np.add.reduceat(weights, starts)[:, None]).astype(np.float32)
        return means

    def _split(self, rows: Ints, weights: Floats, counts: Ints) -> tuple[Ints, Ints, Ints, Ints]:
        """An order with each node's left rows first; and each node's column, last left bin and left rows."""
        rng, bins, nodes, places = self._rng, self._bins.by_column, np.arange(len(counts)), np.arange(len(rows))
        node, starts, y = nodes.repeat(counts), counts.cumsum() - counts, self._y[rows]
        if self._sample.classes:
            y = y == y[starts + rng.integers(counts)][node]
        totals = np.add.reduceat(weights, starts)
        centred = weights * (y - (np.add.reduceat(weights * y, starts) / totals)[node])  # adds up to 0 in each node
        turns = rng.integers(len(bins), size=len(nodes)) + np.arange(self._tried)[:, None]
        tried = rng.permutation(len(bins))[turns % len(bins)]
        keys = bins.ravel().take((tried * bins.shape[1]).repeat(counts, axis=1) + rows).astype(np.int64) << 28
        keys += node << 36 | places
        keys.sort(axis=1)
        order, steps = keys & (1 << 28) - 1, keys >> 28

        left = weights.take(order).cumsum(axis=1) - (totals.cumsum() - totals)[node]
        gains = centred.take(order).cumsum(axis=1) ** 2 / np.maximum(left * (totals[node] - left), 1e-300)
        gains[:, :-1][steps[:, :-1] == steps[:, 1:]] = -2.0  # no threshold lies within a bin
        gains[:, starts + counts - 1] = -1.0  # no split, which is chosen only if there is no other
        best = gains.max(axis=0)
        winners = (best == np.maximum.reduceat(best, starts)[node]).nonzero()[0]
        last = winners[np.searchsorted(winners, starts)]
        slot = gains[:, last].argmax(axis=0)
        low, high = steps[slot, last] & 255, steps[slot, np.minimum(last + 1, len(rows) - 1)] & 255
        return order[slot[node], places], tried[slot, nodes], np.maximum((low + high - 1) // 2, 0), last + 1 - starts


ALGORITHM = Learner(
    name="forest",
    summary="A random forest: many deep trees, averaged. It needs little tuning.",
    settings=ForestSettings,
    min_seconds=lambda rows, features: 5e-5 * rows * features**0.5,
    tasks=("classification", "regression"),
    trainer=stateless_trainer(fit),
)
