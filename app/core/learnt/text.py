"""Scores texts by ridge regression on the TF-IDF of their hashed n-grams.

A text's hash gives its fold, and its score always comes from the fit without that fold. So a text that repeats cannot
carry its own target into its score, and it scores in service as it did in training.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.arrays import Floats, Ints, blocks, ratio
from app.core.learnt.columns import ColumnLearner, Learnt, target_matrix
from app.core.sample import Sample
from app.core.stored import Stored

BUCKETS = 1 << 18
FOLDS = 7
STRENGTH = 1.0  # of the penalty, beside the squared errors of rows whose vectors have length one
ITERATIONS = 15  # of conjugate gradients. Stopping early is a penalty too
MAX_WORK = 12_000_000  # n-grams times fits times targets, in one iteration. Beyond it, a sample of the texts is fitted
BLOCK_CELLS = 1 << 18


@dataclass(frozen=True, eq=False)
class TextScores(Stored, tag="text_scores"):
    """For each target, how far above its mean a text puts it. A class's is a share, and a value's is in deviations."""

    buckets: Ints  # those that training saw in two texts or more
    tables: NDArray[np.float32]  # (folds, buckets + 1, 1 + targets): IDF squared, then times each weight. The last is 0

    def of(self, buckets: Sequence[int]) -> list[float]:
        """For one text's n-grams."""
        squares, *sums = self.tables[sum(buckets) % FOLDS].take(self._places.take(buckets), axis=0).sum(axis=0).tolist()
        return [total / squares**0.5 if squares else 0.0 for total in sums]

    @cached_property
    def _places(self) -> Ints:
        places = np.full(BUCKETS, len(self.buckets), np.int32)
        places[self.buckets] = np.arange(len(self.buckets))
        return places


class TextLearner(ColumnLearner):
    def __init__(self, columns: Ints, text_of: Floats, buckets: Ints, lengths: Ints) -> None:
        """`text_of` numbers each row's text. `buckets` has each text's n-grams in turn, `lengths` of them."""
        super().__init__(columns)
        self._text_of = np.nan_to_num(text_of, nan=-1).astype(np.intp)
        self._buckets = buckets
        self._owners = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        self._lengths = lengths
        self._fold_of = np.bincount(self._owners, buckets, len(lengths)).astype(np.intp) % FOLDS

    def learn(self, sample: Sample, rows: Ints, rng: Generator) -> Learnt:
        n_texts = len(self._lengths)
        rows = rows[self._text_of[rows] >= 0]
        texts = self._text_of[rows]
        weights, means = _by_text(texts, target_matrix(sample, rows), sample, rows, n_texts)
        fold_of = self._fold_of
        share = MAX_WORK / max(self._lengths @ (weights > 0) * FOLDS * means.shape[1], 1)
        weights *= rng.random(n_texts) < share

        is_fitted = weights[self._owners] > 0
        frequencies = np.bincount(np.unique(self._pairs[is_fitted]) % BUCKETS, minlength=BUCKETS)
        used = np.flatnonzero(frequencies >= 2)
        idf = 1 + np.log((1 + np.count_nonzero(weights)) / (1 + frequencies[used]))
        places = np.full(BUCKETS, -1, np.int32)
        places[used] = np.arange(len(used))
        grams = places[self._buckets]
        owners, grams, is_fitted = self._owners[grams >= 0], grams[grams >= 0], is_fitted[grams >= 0]
        lengths = np.sqrt(np.bincount(owners, idf[grams] ** 2, n_texts))
        entries = (idf[grams] / lengths[owners]).astype(np.float32)

        fitted = _Sparse(owners[is_fitted], grams[is_fitted], entries[is_fitted], n_texts)
        by_fit = weights[:, None] * (fold_of[:, None] != np.arange(FOLDS))
        coefficients = _ridge(fitted, len(used), by_fit, means)
        scores = np.column_stack(
            [
                np.bincount(owners, entries * coefficients[grams, fold_of[owners], target], n_texts)
                for target in range(means.shape[1])
            ]
        )
        if scores.shape[1] > 2:  # as a cell holds them: the two best classes' leads over the third
            scores = np.maximum(scores - np.sort(scores, axis=1)[:, -3:-2], 0)
        tables = np.zeros((FOLDS, len(used) + 1, 1 + means.shape[1]), np.float32)
        tables[:, :-1, 0] = idf**2
        tables[:, :-1, 1:] = idf[:, None] * coefficients.transpose(1, 0, 2)
        values = np.vstack([scores, np.full(scores.shape[1], np.nan)])[self._text_of]
        return Learnt(values, TextScores(used.astype(np.int32), tables))

    @property
    def _pairs(self) -> Ints:
        """One number for each pair of a text and a bucket."""
        return self._owners.astype(np.int64) * BUCKETS + self._buckets


def _by_text(texts: Ints, targets: Floats, sample: Sample, rows: Ints, n_texts: int) -> tuple[Floats, Floats]:
    """Each text's weight, and its mean of each centred target. A text that repeats counts for more, but less so."""
    if not len(rows):
        return np.zeros(n_texts), np.zeros((n_texts, targets.shape[1]))
    row_weights = sample.weights[rows] / sample.weights[rows].mean()
    centred = targets - row_weights @ targets / len(rows)
    if not sample.classes:
        centred /= centred.std() or 1
    totals = np.bincount(texts, row_weights, n_texts)
    sums = np.column_stack([np.bincount(texts, row_weights * target, n_texts) for target in centred.T])
    counts = np.bincount(texts, minlength=n_texts).astype(np.float64)
    return ratio(totals, np.sqrt(counts), 0.0), ratio(sums, totals[:, None], 0.0)


class _Sparse:
    """A matrix by its entries, in the order of their rows."""

    def __init__(self, rows: Ints, columns: Ints, entries: Floats, n_rows: int) -> None:
        self._rows = rows
        self._columns = columns
        self._entries = entries
        self._n_rows = n_rows

    def transposed(self, n_columns: int) -> "_Sparse":
        order = self._columns.argsort()
        return _Sparse(self._columns[order], self._rows[order], self._entries[order], n_columns)

    def __matmul__(self, dense: NDArray[Any]) -> NDArray[Any]:
        """Both `dense` and the product have a row for each vector, which keeps the sums contiguous."""
        product = np.zeros((len(dense), self._n_rows), np.float32)
        for rows, starts, block in self._blocks:
            for vector, result in zip(dense, product, strict=True):
                terms = vector.take(self._columns[block])
                terms *= self._entries[block]
                result[rows] += np.add.reduceat(terms, starts)
        return product

    @cached_property
    def _blocks(self) -> list[tuple[Ints, Ints, slice]]:
        parts = blocks(len(self._rows), BLOCK_CELLS)
        return [(*np.unique(self._rows[block], return_index=True), block) for block in parts]


def _ridge(matrix: _Sparse, width: int, weights: Floats, targets: Floats) -> Floats:
    """Shaped (width, fits, targets), from `weights` shaped (texts, fits) and `targets` (texts, targets)."""
    transposed = matrix.transposed(width)
    n_fits, n_targets = weights.shape[1], targets.shape[1]
    weights = weights.T.repeat(n_targets, axis=0).astype(np.float32)
    residuals = transposed @ (weights * np.tile(targets.T, (n_fits, 1)).astype(np.float32))
    coefficients = np.zeros_like(residuals)
    directions = residuals.copy()
    sizes = np.vecdot(residuals, residuals)
    for _ in range(ITERATIONS):
        images = transposed @ (weights * (matrix @ directions)) + STRENGTH * directions
        steps = ratio(sizes, np.vecdot(directions, images), 0.0).astype(np.float32)[:, None]
        coefficients += steps * directions
        residuals -= steps * images
        sizes, earlier = np.vecdot(residuals, residuals), sizes
        directions = residuals + ratio(sizes, earlier, 0.0).astype(np.float32)[:, None] * directions
    return coefficients.T.reshape(width, n_fits, n_targets)
