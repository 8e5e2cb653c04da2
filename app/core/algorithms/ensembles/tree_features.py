"""Turns features into numbers that trees can split on.

A category with few levels is one-hot encoded. One with many gets target encoding (each level's mean target) and
count encoding. Target encoding is out-of-fold for the training rows, so a row's label never enters its own encoding.

With `derive` there are two more kinds of column, which trees could only approximate with many splits:
- log ratios of two amounts, such as total / quantity. An amount is a number that is nearly always positive;
- relative amounts: the log of an amount or ratio, less its mean within the row's level of a category. An example is
  a price per item against that product's other sales.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints, ratio, weighted_crosstab
from app.core.preparation import LevelIndex
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.subsets import balanced_subsample

FOLDS = 10  # of the out-of-fold means: with more, training rows are encoded more like new ones
PRIOR_ROWS = 1.0  # target encoding shrinks a level's mean by adding this many rows of the overall mean
MIN_MISSING_SHARE = 0.005  # a number with fewer gaps is not worth a negated copy
MIN_LEVELS_FOR_RELATIVE = 20  # with fewer, trees can split on the category and then on the amount

# Bounds on the number of columns made, and so on the cost of every tree.
MAX_ONE_HOT_LEVELS = 4
MAX_ENCODED_CLASSES = 10
MAX_RATIOS = 8
MAX_RELATIVE_CATEGORIES = 3
MAX_RELATIVE_AMOUNTS = 4

# The screening that picks amounts and ratios.
MAX_SCREENING_ROWS = 4000  # bounds its cost
MAX_PAIRED_AMOUNTS = 16  # pairs grow with the square of this
MIN_POSITIVE_SHARE = 0.98  # an amount may have a few zeros or refunds
MIN_DISTINCT_AMOUNTS = 21  # a number with fewer values is more likely a code or a count
MIN_RATIO_ADVANTAGE = 1.05  # a ratio must explain this many times more than either of its amounts
ROWS_PER_SCREENING_BIN = 20  # with the next, keeps the step function too coarse to fit much noise
MAX_SCREENING_BINS = 32

NO_DENOMINATOR = -1


class _Ratio(NamedTuple):
    """Two features by their positions. Without a denominator, it is a plain amount."""

    numerator: int
    denominator: int = NO_DENOMINATOR

    def logs(self, x: Floats) -> Floats:
        return _log_ratios(x, np.array([self.numerator]), np.array([self.denominator]))[:, 0]


class _Lookup(NamedTuple):
    """An output column whose value depends on the row's level of one category."""

    category: int  # its position among the categories
    by_level: Floats  # (levels + 1,): for new rows. The last is for a missing value.
    by_row: Floats  # (rows,): for the training rows


@dataclass(frozen=True, eq=False)
class TreeFeatureEncoder(Stored, tag="tree_feature_encoder"):
    """Its output columns are the numbers, the negated numbers, the lookups, and then the log ratios."""

    numbers: Ints  # the features that pass unchanged
    negated: Ints  # numbers with gaps come negated too, so that missing rows can join either side of a split
    categories: LevelIndex
    # Lookup i is `table[offsets[i] + cell]`, where `cell` is the row's level of category `owners[i]` in `categories`.
    owners: Ints
    offsets: Ints
    table: Floats
    # Log ratio i is log(x[numerators[i]] / x[denominators[i]]), unless that is NO_DENOMINATOR.
    numerators: Ints
    denominators: Ints
    # The number of relative amounts. So many of the last log ratios are no columns themselves. They are added to the
    # last lookups, which hold minus each level's mean log ratio.
    peer_count: int

    def transform(self, x: Floats) -> Floats:
        """Encodes new rows: (rows, features) in, (rows, output columns) out."""
        if len(self.numbers) == x.shape[1] and not (len(self.numerators) or len(self.negated)):
            return x
        looked_up = self.table.take(self.categories.cells(x).take(self.owners, axis=1) + self.offsets)
        return self._assemble(x, looked_up)

    def _assemble(self, x: Floats, looked_up: Floats) -> Floats:
        """All output columns, given the lookups' values, shaped (rows, lookups). It changes those in place."""
        parts = [x.take(self.numbers, axis=1), -x.take(self.negated, axis=1), looked_up]
        if len(self.numerators):
            logs = _log_ratios(x, self.numerators, self.denominators)
            n_ratios = len(self.numerators) - self.peer_count
            looked_up[:, looked_up.shape[1] - self.peer_count :] += logs[:, n_ratios:]
            parts.append(logs[:, :n_ratios])
        return np.concatenate(parts, axis=1)

    @classmethod
    def fit(cls, sample: Sample, rng: Generator, *, derive: bool) -> tuple[Self, Callable[[Ints | slice], Floats]]:
        """The encoder for new rows, and a function that gives the out-of-fold encoding of `sample`'s rows by number."""
        categories = LevelIndex.of(sample)
        cells = categories.sample_cells(sample)
        targets = _targets(sample)
        means = _OutOfFoldMeans(sample, rng)

        lookups: list[_Lookup] = []
        large_categories = []
        for category, (start, levels) in enumerate(zip(categories.starts, categories.levels, strict=True)):
            codes = cells[:, category] - start
            counts = np.bincount(codes, minlength=levels + 1).astype(np.float64)
            seen = np.flatnonzero(counts)
            if len(seen) <= max(MAX_ONE_HOT_LEVELS, sample.classes):
                for code in seen[1:] if len(seen) == 2 else seen:  # one column tells two levels apart
                    one_hot = (np.arange(levels + 1) == code).astype(np.float64)
                    lookups.append(_Lookup(category, one_hot, one_hot[codes]))
                continue
            lookups += [_Lookup(category, *means.of(target, codes, levels + 1, PRIOR_ROWS)) for target in targets]
            lookups.append(_Lookup(category, counts, counts[codes] - 1))  # a row does not count itself
            if len(seen) >= MIN_LEVELS_FOR_RELATIVE:
                large_categories.append((category, codes, levels + 1))

        ratios, amounts = _screen_amounts(sample, targets, rng) if derive else ([], [])
        relative_amounts = []
        for category, codes, n_codes in large_categories[:MAX_RELATIVE_CATEGORIES]:
            for amount in amounts[:MAX_RELATIVE_AMOUNTS]:
                logs = sample.map_blocks(amount.logs)
                lookups.append(_Lookup(category, *means.of(-logs, codes, n_codes, prior_rows=0.0)))
                relative_amounts.append(amount)

        owners = np.array([lookup.category for lookup in lookups], np.intp)
        sizes = categories.levels[owners] + 1
        numerators, denominators = np.array(ratios + relative_amounts, np.intp).reshape(-1, 2).T.copy()
        is_number = sample.levels == 0
        missing_counts = sample.map_blocks(lambda x: np.isnan(x).sum(axis=0, keepdims=True)).sum(axis=0)
        encoder = cls(
            numbers=np.flatnonzero(is_number),
            negated=np.flatnonzero(is_number & (missing_counts > MIN_MISSING_SHARE * len(sample))),
            categories=categories,
            owners=owners,
            offsets=sizes.cumsum() - sizes - categories.starts[owners],
            table=np.concatenate([np.empty(0), *(lookup.by_level for lookup in lookups)]),
            numerators=numerators,
            denominators=denominators,
            peer_count=len(relative_amounts),
        )
        if is_number.all() and not (ratios or len(encoder.negated)):
            return encoder, sample.x_rows

        def read_rows(rows: Ints | slice) -> Floats:
            x = sample.x_rows(rows)
            looked_up = np.array([lookup.by_row[rows] for lookup in lookups]).reshape(-1, len(x)).T
            return encoder._assemble(x, looked_up)

        return encoder, read_rows


class _OutOfFoldMeans:
    """Weighted means by level, over one random assignment of the rows to folds."""

    def __init__(self, sample: Sample, rng: Generator) -> None:
        self._weights = sample.weights / sample.weights.mean()
        self._folds = rng.permutation(len(sample)) % FOLDS

    def of(self, values: Floats, codes: Ints, n_codes: int, prior_rows: float) -> tuple[Floats, Floats]:
        """Each level's mean of `values`, shaped (n_codes,), and each row's level's mean without its fold, (rows,).

        Means are shrunk towards the overall mean by `prior_rows`. NaN values are left out.
        """
        weights = self._weights * ~np.isnan(values)
        # After this product, column f sums all folds but f, and the last column sums them all.
        other_folds = 1 - np.eye(FOLDS, FOLDS + 1)
        counts = weighted_crosstab(codes, self._folds, weights, (n_codes, FOLDS)) @ other_folds
        sums = weighted_crosstab(codes, self._folds, weights * np.nan_to_num(values), (n_codes, FOLDS)) @ other_folds
        prior = ratio(sums.sum(axis=0), counts.sum(axis=0), 0.0)
        means = ratio(sums + prior_rows * prior, counts + prior_rows)
        return means[:, -1], means[codes, self._folds]


def _targets(sample: Sample) -> Floats:
    """What target encoding averages, shaped (targets, rows): the value, or 0/1 for each of the commonest classes."""
    if not sample.classes:
        return sample.y[None]
    classes = np.array([1]) if sample.classes == 2 else np.argsort(-sample.class_shares())[:MAX_ENCODED_CLASSES]
    return np.asarray(sample.y == classes[:, None], np.float64)


def _log_ratios(x: Floats, numerators: Ints, denominators: Ints) -> Floats:
    """Shaped (rows, ratios). A log ratio is NaN unless both amounts are positive."""
    above = x.take(numerators, axis=1)
    below = np.where(denominators == NO_DENOMINATOR, 1.0, x.take(denominators, axis=1))
    is_defined = (above > 0) & (below > 0)
    logs: Floats = np.log(np.where(is_defined, above, np.nan)) - np.log(np.where(is_defined, below, 1.0))
    return logs


def _screen_amounts(sample: Sample, targets: Floats, rng: Generator) -> tuple[list[_Ratio], list[_Ratio]]:
    """Two lists, best first: the ratios that predict better than their amounts, and those with the plain amounts."""
    rows = balanced_subsample(sample, MAX_SCREENING_ROWS, rng)
    x = sample.x_rows(rows)
    targets = targets[:, rows]
    is_positive = (sample.levels == 0) & ((x > 0).sum(axis=0) >= MIN_POSITIVE_SHARE * np.isfinite(x).sum(axis=0))
    amounts = [
        _Ratio(feature)
        for feature in np.flatnonzero(is_positive).tolist()
        if len(np.unique(x[:, feature])) >= MIN_DISTINCT_AMOUNTS
    ]
    scores = {amount: _explained_variance(amount.logs(x), targets) for amount in amounts}

    def best_first(candidates: list[_Ratio]) -> list[_Ratio]:
        return sorted(candidates, key=lambda candidate: -scores[candidate])

    useful_ratios = []
    for first, second in combinations(best_first(amounts)[:MAX_PAIRED_AMOUNTS], 2):
        pair = _Ratio(first.numerator, second.numerator)
        scores[pair] = _explained_variance(pair.logs(x), targets)
        if scores[pair] > MIN_RATIO_ADVANTAGE * max(scores[first], scores[second]):
            useful_ratios.append(pair)
    ratios = best_first(useful_ratios)[:MAX_RATIOS]
    return ratios, best_first(ratios + amounts)


def _explained_variance(values: Floats, targets: Floats) -> float:
    """The targets' sum of squares that a step function over quantile bins of `values` explains."""
    n_bins = min(len(values) // ROWS_PER_SCREENING_BIN, MAX_SCREENING_BINS)
    starts = np.linspace(0, len(values), n_bins, endpoint=False).astype(np.intp)
    centred = targets[:, np.argsort(values)] - targets.mean(axis=1, keepdims=True)
    sums = np.add.reduceat(centred, starts, axis=1)
    return float((sums**2 / np.diff(starts, append=len(values))).sum())
