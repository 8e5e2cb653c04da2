"""One sequence of boosted trees, grown as far as it is asked for.

Each tree takes a Newton step. Its splits are chosen on some columns and on a sample of rows that favours large
gradients, which keeps rare positives; its leaves are then fitted on all rows.
"""

import math
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from app.core.algorithms.ensembles.bins import Bins
from app.core.algorithms.ensembles.gradients import LogLoss, SquaredError, output_of
from app.core.algorithms.ensembles.oblivious import choose_splits
from app.core.algorithms.ensembles.scorers import ObliviousTrees
from app.core.arrays import Floats, Ints
from app.core.metrics.tasks import make_predictions
from app.core.sample import Sample

CHECK_EVERY, PATIENCE, MIN_GAIN = 10, 50, 5e-4
TRIFLING_NATS, TRIFLING_SPREAD = 0.02, 1e-4  # over all development rows; of the target's standard deviation
SPLIT_NOISE = 0.2
ROWS_FOR_FINE_BINS, MAX_SAMPLED_ROWS = 30_000, 36_000


class Shape(NamedTuple):
    depth: int
    learning_rate: float
    strength: float


class _Tree(NamedTuple):
    columns: Ints
    thresholds: Floats
    values: Floats


class Rounds:
    def __init__(self, sample: Sample, bins: Bins, shape: Shape, rng: Generator, deadline: float) -> None:
        self._bins, self._shape, self._rng, self._deadline = bins, shape, rng, deadline
        self._loss = LogLoss(sample) if sample.classes else SquaredError(sample)
        self._l2 = shape.strength / max(sample.classes / 2, 1)  # hessians shrink as classes multiply
        self._luck = rng.random(2 * len(sample), np.float32)  # each tree reads it from a new place
        self._scores = self._loss.first_scores()
        self._pairs = np.empty(self._scores.shape, np.complex128)
        self._grown: list[_Tree] = []
        self.start = self._loss.start

    def trees(self, first: int, end: int) -> ObliviousTrees:
        """Fewer than were asked for if time runs out, but at least one."""
        while len(self._grown) < end and (len(self._grown) <= first or monotonic() < self._deadline):
            self._grown.append(self._grow())
        columns, thresholds, values = zip(*self._grown[first:end], strict=True)
        roots = np.arange(len(values)) << self._shape.depth
        leaf_values = np.hstack(values) * self._loss.unit
        return ObliviousTrees(leaf_values, roots, np.column_stack(columns), np.column_stack(thresholds))

    def best_count(self, signals: Floats, development: Sample, max_trees: int) -> int:
        """Grows trees until the loss on these rows has long stopped falling."""
        totals, least, best = np.zeros((len(development), len(self._scores))), math.inf, 0
        # Where the loss heads for zero it always falls by a fair share, long after that has ceased to matter.
        trifle = TRIFLING_NATS / len(development) if development.classes else TRIFLING_SPREAD * self._loss.unit
        for end in range(CHECK_EVERY, max(max_trees, CHECK_EVERY) + 1, CHECK_EVERY):
            totals += self.trees(end - CHECK_EVERY, end).total(signals)
            loss = make_predictions(output_of(self.start, totals), development).loss()
            if loss < min(least * (1 - MIN_GAIN), least - trifle):
                least, best = loss, end
            if end - best >= PATIENCE + best // 8 or monotonic() > self._deadline:
                break
        return best

    def _grow(self) -> _Tree:
        columns, limits = self._splits(*self._loss.derivatives(self._scores, self._pairs, self._rng))
        bits = np.zeros(self._scores.shape[1], np.uint8)
        for level, (column, limit) in enumerate(zip(columns.tolist(), limits.tolist(), strict=True)):
            bits += (self._bins.by_column[column] > limit).view(np.uint8) * (1 << level)
        leaf, sums = bits.astype(np.intp), np.zeros((len(self._scores), 1 << len(columns)), np.complex128)
        for own_sums, own_pairs in zip(sums, self._pairs, strict=True):
            np.add.at(own_sums, leaf, own_pairs)
        steps = (sums.real / (sums.imag + self._l2)).clip(-self._loss.longest_step, self._loss.longest_step)
        values = self._shape.learning_rate * steps
        self._scores += values.astype(np.float32).take(leaf, axis=1)
        return _Tree(columns, self._bins.edges[columns, limits], values)

    def _splits(self, gradient: Floats, hessian: Floats) -> tuple[Ints, Ints]:
        rng, (rows, width) = self._rng, self._bins.by_row.shape
        sampled_rows = max(min(0.6 * rows, 4000 + 0.04 * rows, MAX_SAMPLED_ROWS), min(rows, 50))
        chances = np.abs(gradient)
        chances += 0.3 * chances.mean() + 1e-20
        chances *= sampled_rows / chances.sum()
        picked = (self._luck[rng.integers(rows) :][:rows] < chances).nonzero()[0]
        pairs = (gradient.take(picked) + 1j * hessian.take(picked)) / np.minimum(chances.take(picked), 1)

        offered = rng.permutation(width)[: max(min(width // 2 + 1, 4 * math.isqrt(width)), 4)]
        bins = self._bins.by_row.take(picked, axis=0).take(offered, axis=1)
        shift = 3 if rows < ROWS_FOR_FINE_BINS else 2
        chosen, limits = choose_splits(
            bins, pairs.astype(np.complex64, copy=False), self._shape.depth, self._l2, SPLIT_NOISE, shift, rng
        )
        return offered[chosen], limits
