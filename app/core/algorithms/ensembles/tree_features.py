"""Turns features into numbers that trees can split on.

A category with few levels becomes 0/1 columns. One with many becomes each level's mean target and its count.
On request there are also ratios of amounts, and amounts against what is usual for a level: a price per item
against that product's other sales. Trees can only approximate those with many steps.

In training, a row's own fold is left out of every mean, so its own label never enters its encoding.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints, cross_sums, ratio
from app.core.preparation import LevelIndex
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.subsets import balanced_subsample

FOLDS = 10
PRIOR_ROWS = 1.0
MIN_MISSING = 0.005
MAX_ONE_HOT = 4
MAX_CLASS_MEANS = 10
MAX_AMOUNTS = 16
MAX_RATIOS = 8
# Amounts are set against their level's usual size for this many categories, each with this many levels or more.
MAX_PEER_GROUPS, MIN_PEER_LEVELS, MAX_PEER_AMOUNTS = 3, 20, 4


@dataclass(frozen=True, eq=False)
class TreeFeatureEncoder(Stored, tag="tree_feature_encoder"):
    numbers: Ints
    negated: Ints  # numbers with gaps come negated too, so that missing rows can join either side of a split
    categories: LevelIndex
    # Lookups: signal i is `table[offsets[i] + cell]`, for the row's cell of category `owners[i]`.
    owners: Ints
    offsets: Ints
    table: Floats
    # Signal i is log(x[numerators[i]] / x[denominators[i]]), with no divisor where `denominators[i]` is -1.
    # The last `peer_count` of these are added to the last lookups, which hold minus their level's mean of the same.
    numerators: Ints
    denominators: Ints
    peer_count: int

    def of(self, x: Floats) -> Floats:
        if len(self.numbers) == x.shape[1] and not (len(self.numerators) or len(self.negated)):
            return x
        looked_up = self.table.take(self.categories.cells(x).take(self.owners, axis=1) + self.offsets)
        return self._assemble(x, looked_up)

    def _assemble(self, x: Floats, looked_up: Floats) -> Floats:
        parts = [x.take(self.numbers, axis=1), -x.take(self.negated, axis=1), looked_up]
        if len(self.numerators):
            logs, plain = _log_ratios(x, self.numerators, self.denominators), len(self.numerators) - self.peer_count
            looked_up[:, looked_up.shape[1] - self.peer_count :] += logs[:, plain:]
            parts.append(logs[:, :plain])
        return np.concatenate(parts, axis=1)

    @classmethod
    def fit(cls, sample: Sample, rng: Generator, *, derive: bool) -> tuple[Self, Callable[[Ints | slice], Floats]]:
        """The signals, and what gives their values for some of the sample's own rows."""
        categories, targets = LevelIndex.of(sample), _targets(sample)
        cells, means = categories.cells_of(sample), _FoldMeans(sample, rng)
        lookups: list[tuple[int, Floats, Floats]] = []  # owner, value for each code, value for each row
        crowded = []
        for owner, (start, levels) in enumerate(zip(categories.starts, categories.levels, strict=True)):
            codes = cells[:, owner] - start
            counts = np.bincount(codes, minlength=levels + 1).astype(np.float64)
            if len(seen := np.flatnonzero(counts)) <= max(MAX_ONE_HOT, sample.classes):
                flags = [(np.arange(levels + 1) == code).astype(np.float64) for code in seen[int(len(seen) == 2) :]]
                lookups += [(owner, flag, flag[codes]) for flag in flags]
                continue
            lookups += [(owner, *means.of(target, codes, levels + 1, PRIOR_ROWS)) for target in targets]
            lookups.append((owner, counts, counts[codes] - 1))
            if len(seen) >= MIN_PEER_LEVELS:
                crowded.append((owner, codes, levels + 1))

        ratios, amounts = _telling_amounts(sample, targets, rng) if derive else ([], [])
        peers = [(group, pair) for group in crowded[:MAX_PEER_GROUPS] for pair in amounts[:MAX_PEER_AMOUNTS]]
        for (owner, codes, size), (numerators, denominators) in peers:
            logs = sample.map_blocks(
                partial(_log_ratios, numerators=np.array([numerators]), denominators=np.array([denominators]))
            )[:, 0]
            lookups.append((owner, *means.of(-logs, codes, size, 0.0)))

        owners = np.array([owner for owner, _, _ in lookups], np.intp)
        sizes = categories.levels[owners] + 1
        tops, bottoms = np.array(ratios + [pair for _, pair in peers], np.intp).reshape(-1, 2).T.copy()
        table = np.concatenate([np.empty(0), *(values for _, values, _ in lookups)])
        offsets = sizes.cumsum() - sizes - categories.starts[owners]
        is_number = sample.levels == 0
        gaps = sample.map_blocks(lambda x: np.isnan(x).sum(axis=0, keepdims=True)).sum(axis=0)
        negated = np.flatnonzero(is_number & (gaps > MIN_MISSING * len(sample)))
        signals = cls(np.flatnonzero(is_number), negated, categories, owners, offsets, table, tops, bottoms, len(peers))
        if is_number.all() and not (ratios or len(negated)):
            return signals, sample.x_of

        def values_of(rows: Ints | slice) -> Floats:
            x = sample.x_of(rows)
            return signals._assemble(x, np.array([own[rows] for _, _, own in lookups]).reshape(-1, len(x)).T)

        return signals, values_of


class _FoldMeans:
    def __init__(self, sample: Sample, rng: Generator) -> None:
        self._weights, self._folds = sample.weights / sample.weights.mean(), rng.permutation(len(sample)) % FOLDS

    def of(self, values: Floats, codes: Ints, size: int, prior_rows: float) -> tuple[Floats, Floats]:
        """Each level's mean, shrunk towards the overall one; and each row's, without the rows of its fold."""
        weights = self._weights * ~np.isnan(values)
        counts, sums = (
            cross_sums(codes, self._folds, w, (size, FOLDS)) for w in (weights, weights * np.nan_to_num(values))
        )
        # Column f is without fold f, and the last column is with everything.
        counts, sums = (table @ (1 - np.eye(FOLDS, FOLDS + 1)) for table in (counts, sums))
        prior = ratio(sums.sum(axis=0), counts.sum(axis=0), 0.0)
        means = ratio(sums + prior_rows * prior, counts + prior_rows)
        return means[:, -1], means[codes, self._folds]


def _targets(sample: Sample) -> Floats:
    """What levels are summed up by: the value, or membership of the commonest classes."""
    if not sample.classes:
        return sample.y[None]
    classes = np.array([1]) if sample.classes == 2 else np.argsort(-sample.class_shares())[:MAX_CLASS_MEANS]
    return np.asarray(sample.y == classes[:, None], np.float64)


def _log_ratios(x: Floats, numerators: Ints, denominators: Ints) -> Floats:
    """Missing unless both amounts are positive."""
    top, bottom = x.take(numerators, axis=1), np.where(denominators < 0, 1.0, x.take(denominators, axis=1))
    is_known = (top > 0) & (bottom > 0)
    logs: Floats = np.log(np.where(is_known, top, np.nan)) - np.log(np.where(is_known, bottom, 1.0))
    return logs


def _telling_amounts(
    sample: Sample, targets: Floats, rng: Generator
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """Ratios that say more of the target than either of their amounts; then those and the amounts, best first."""
    rows = balanced_subsample(sample, 4000, rng)
    x, targets = sample.x_of(rows), targets[:, rows]
    is_amount = (sample.levels == 0) & ((x > 0).sum(axis=0) >= 0.98 * np.isfinite(x).sum(axis=0))
    columns = [column for column in np.flatnonzero(is_amount).tolist() if len(np.unique(x[:, column])) > 20]

    def power(numerators: int, denominators: int) -> float:
        """The target's variance that a coarse step function of the ratio explains."""
        order = np.argsort(_log_ratios(x, np.array([numerators]), np.array([denominators]))[:, 0])
        starts = np.linspace(0, len(rows), min(len(rows) // 20, 32), endpoint=False).astype(np.intp)
        sums = np.add.reduceat(targets[:, order] - targets.mean(axis=1, keepdims=True), starts, axis=1)
        return float((sums**2 / np.diff(starts, append=len(rows))).sum())

    alone = {(column, -1): power(column, -1) for column in columns}
    best = sorted(columns, key=lambda column: -alone[column, -1])[:MAX_AMOUNTS]
    paired = {pair: power(*pair) for pair in combinations(best, 2)}
    better = [pair for pair in paired if paired[pair] > 1.05 * max(alone[column, -1] for column in pair)]
    ratios = sorted(better, key=lambda pair: -paired[pair])[:MAX_RATIOS]
    return ratios, sorted([*ratios, *alone], key=lambda pair: -(alone | paired)[pair])
