"""Builds a design matrix: standardised numbers with mean imputation, missing indicators, and one-hot categories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from app.core.arrays import MAX_NUMBER, Bools, Floats, Ints, blocks, ratio
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.terms import Vocabulary

BLOCK_CELLS = 1 << 16  # 512 kB of float64, so that a block stays in the CPU's cache
MIN_BLOCK_ROWS = 64  # in a column-major copy, so that each column is written in runs
# One-hot columns are stored densely, for BLAS, within these limits. The rest are stored as indices.
MAX_DENSE_LEVELS = 256  # bounds the work for each row
MAX_DENSE_CELLS = 1 << 25  # bounds the memory, to 256 MB of float64
MIN_LEVELS_PER_FEATURE = 4  # on average, with `all_dense`: otherwise a very long table would lose its categories


class ShiftedSums(NamedTuple):
    """Shifted sums and sums of squares, which give means and variances in one pass.

    With d = value - origin, they are the weighted sums of 1, d and d squared over the known values of each numeric
    feature, for each group of rows.
    """

    columns: Ints  # (numbers,): the numeric features
    origin: Floats  # (numbers,): one of the values, since sums of squares about a distant zero would cancel
    has_missing: Bools  # (numbers,)
    known: Floats  # (groups, numbers): the sums of 1
    total: Floats  # (groups, numbers): the sums of d
    squares: Floats  # (groups, numbers): the sums of d squared


def shifted_sums(sample: Sample, group_weights: Callable[[slice], Floats]) -> ShiftedSums:
    """`group_weights(rows)` gives each of those rows' weight in each group, shaped (groups, rows)."""
    columns = np.flatnonzero(sample.levels == 0)
    origin = _any_known_values(sample, columns)
    has_missing = np.zeros(len(columns), dtype=bool)
    n_groups = len(group_weights(slice(0)))
    known, total, squares = np.zeros((3, n_groups, len(columns)))
    for rows in blocks(len(sample), BLOCK_CELLS // max(len(columns), 1)):
        shifted = _take_columns(sample.x_rows(rows), columns) - origin
        weights = group_weights(rows)
        sums = weights @ shifted
        if np.isnan(sums).any():  # cheaper than looking for NaN in the whole block
            missing = np.isnan(shifted)
            has_missing |= missing.any(axis=0)
            shifted[missing] = 0.0
            sums = weights @ shifted
            known += weights @ ~missing
        else:
            known += weights.sum(axis=1, keepdims=True)
        total += sums
        squares += weights @ np.square(shifted, out=shifted)
    return ShiftedSums(columns, origin, has_missing, known, total, squares)


@dataclass(frozen=True, eq=False)
class Standardiser(Stored, tag="standardiser"):
    """The numeric features, with the mean and standard deviation of their known training values."""

    columns: Ints
    means: Floats
    inverse_scales: Floats  # 1 / standard deviation, or 0 for a constant feature, which is thus ignored
    has_missing: Bools

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        return cls.of(shifted_sums(sample, lambda rows: sample.weights[None, rows]))

    @classmethod
    def of(cls, sums: ShiftedSums) -> Self:
        """From the sums of all groups together."""
        total_weights = sums.known.sum(axis=0)
        shifted_means = ratio(sums.total.sum(axis=0), total_weights, 0.0)
        variances = ratio(sums.squares.sum(axis=0), total_weights, 0.0) - shifted_means**2
        standardiser = cls.with_variances(sums.columns, sums.origin + shifted_means, variances)
        return replace(standardiser, has_missing=sums.has_missing)

    @classmethod
    def with_variances(cls, columns: Ints, means: Floats, variances: Floats) -> Self:
        scales = np.sqrt(np.maximum(variances, 0.0))
        scales[scales < 1 / MAX_NUMBER] = 0.0  # dividing by less could overflow later squares
        return cls(columns, means, ratio(np.ones_like(scales), scales, 0.0), np.zeros(len(columns), dtype=bool))

    def standardise(self, x: Floats, out: Floats | None = None) -> tuple[Floats, Bools]:
        """The standardised values, with 0 (the mean) where missing, and the missing mask. Both are (rows, numbers)."""
        centred = _take_columns(x, self.columns) - self.means
        values = np.multiply(centred, self.inverse_scales, out=centred if out is None else out)
        missing = np.isnan(values)
        if np.count_nonzero(missing):
            values[missing] = 0.0
        return values, missing


@dataclass(frozen=True, eq=False)
class LevelIndex(Stored, tag="level_index"):
    """Gives every level of every category feature one index, its "cell", so that one table can hold them all.

    Each feature's cells are consecutive: one for each level, then one for a missing value.
    """

    columns: Ints  # (categories,): the category features
    levels: Ints  # (categories,): how many levels each has

    @classmethod
    def of(cls, sample: Sample) -> Self:
        columns = np.flatnonzero(sample.levels)
        return cls(columns, sample.levels[columns])

    @cached_property
    def starts(self) -> Ints:
        """Each feature's first cell."""
        return np.cumsum(self.levels + 1) - (self.levels + 1)

    @cached_property
    def owners(self) -> Ints:
        """For each cell, the position of its feature in `columns`."""
        return np.repeat(np.arange(len(self.columns)), self.levels + 1)

    def cells(self, x: Floats) -> Ints:
        """Each value's cell, shaped (rows, categories). `fmin` turns NaN into the feature's last cell."""
        return np.fmin(x.take(self.columns, axis=1), self.levels).astype(np.intp) + self.starts

    def sample_cells(self, sample: Sample) -> Ints:
        return sample.map_blocks(self.cells) if len(self.columns) else np.empty((len(sample), 0), np.intp)

    def sum_lookups(self, table: Floats, x: Floats) -> Floats:
        """`one_hot(x) @ table`, by look-up. `table` is shaped (cells, outputs), and the result (rows, outputs)."""
        total: Floats = table.take(self.cells(x).T, axis=0).sum(axis=0)
        return total


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """A matrix X of `width` columns: first the dense ones, then sparse one-hot columns that are stored as indices."""

    dense: Floats  # (rows, dense columns)
    ones: Ints  # (rows, sparse features): the column of each 1, or `width` for a level that has no column
    width: int

    def times(self, weights: Floats) -> Floats:
        """X @ weights: from (width,) to (rows,)."""
        product: Floats = self.dense @ weights[: self.dense.shape[1]]
        if self.ones.size:
            product = product + np.append(weights, 0.0)[self.ones].sum(axis=1)
        return product

    def rmatvec(self, values: Floats) -> Floats:
        """X.T @ values: from (rows,) to (width,)."""
        product = np.zeros(self.width)
        product[: self.dense.shape[1]] = values @ self.dense
        for columns in self.ones.T:
            product += np.bincount(columns, values, self.width)
        return product

    def take(self, rows: Ints) -> "DesignMatrix":
        return DesignMatrix(self.dense[rows], self.ones[rows], self.width)

    def columns(self, indices: Ints) -> Floats:
        """X[:, indices] as a dense array."""
        is_dense = indices < self.dense.shape[1]
        block = np.zeros((len(self.dense), len(indices)), self.dense.dtype)
        block[:, is_dense] = self.dense[:, indices[is_dense]]
        for columns in self.ones.T:
            block += columns[:, None] == indices
        return block


@dataclass(frozen=True, eq=False)
class DesignEncoder(Stored, tag="design_encoder"):
    """Encodes rows as a `DesignMatrix`: numbers, then missing indicators, then a column for each level seen."""

    numbers: Standardiser
    categories: LevelIndex
    places: Ints  # (cells,): each level's column in the design, or `width` if it has none
    is_dense: Bools  # (categories,): whether the feature's one-hot columns are stored densely
    dense_width: int
    width: int

    @classmethod
    def fit(
        cls, sample: Sample, numbers: Standardiser | None = None, *, scale: bool = True, all_dense: bool = False
    ) -> Self:
        """Without `scale`, numbers are only centred.

        With `all_dense`, only the most common levels get columns, and the others count as unseen.
        """
        numbers = numbers or Standardiser.fit(sample)
        if not scale:
            numbers = replace(numbers, inverse_scales=np.ones_like(numbers.means))
        categories = LevelIndex.of(sample)
        feature_of = categories.owners
        counts = np.bincount(categories.sample_cells(sample).ravel(), minlength=len(feature_of))
        max_dense = min(MAX_DENSE_LEVELS, MAX_DENSE_CELLS // len(sample))
        if all_dense:
            max_dense = max(max_dense, MIN_LEVELS_PER_FEATURE * len(categories.columns))
            counts[np.argsort(-counts, kind="stable")[max_dense:]] = 0
        is_seen = counts > 0

        # The features with the fewest levels are stored densely, for as long as they fit.
        cardinalities = np.bincount(feature_of[is_seen], minlength=len(categories.columns))
        smallest_first = np.argsort(cardinalities, kind="stable")
        is_dense = np.empty(len(cardinalities), dtype=bool)
        is_dense[smallest_first] = np.cumsum(cardinalities[smallest_first]) <= max_dense
        dense_levels = np.flatnonzero(is_seen & is_dense[feature_of])
        sparse_levels = np.flatnonzero(is_seen & ~is_dense[feature_of])

        numeric_width = len(numbers.columns) + int(numbers.has_missing.sum())
        dense_width = numeric_width + len(dense_levels)
        width = dense_width + len(sparse_levels)
        places = np.full(len(feature_of), width)
        places[np.concatenate([dense_levels, sparse_levels])] = np.arange(numeric_width, width)
        return cls(numbers, categories, places, is_dense, dense_width, width)

    def names(self, terms: Vocabulary) -> list[str]:
        """The names of the design's columns, in order."""
        names = [terms.features[column] for column in self.numbers.columns]
        names += [terms.missing(column) for column in self.numbers.columns[self.numbers.has_missing]]
        for cell in np.argsort(self.places, kind="stable")[: self.width - len(names)]:
            category = self.categories.owners[cell]
            column = self.categories.columns[category]
            code = cell - self.categories.starts[category]
            is_missing = code == self.categories.levels[category]
            names.append(terms.missing(column) if is_missing else terms.level(column, code))
        return names

    def unstandardise(self, dense: Floats) -> Floats:
        """A copy of dense rows of the design, with the standardisation of their numbers undone."""
        n_numbers = len(self.numbers.columns)
        values = dense.copy()
        values[:, :n_numbers] = self.numbers.means + ratio(dense[:, :n_numbers], self.numbers.inverse_scales, 0.0)
        return values

    def encode(self, x: Floats, dtype: DTypeLike = np.float64) -> DesignMatrix:
        n_numbers = len(self.numbers.columns)
        with_indicator = np.flatnonzero(self.numbers.has_missing)
        dense = np.empty((len(x), self.dense_width), dtype)
        dense[:, n_numbers:] = 0.0
        for rows in blocks(len(x), BLOCK_CELLS // x.shape[1]):
            _, missing = self.numbers.standardise(x[rows], out=dense[rows, :n_numbers])
            dense[rows, n_numbers : n_numbers + len(with_indicator)] = missing[:, with_indicator]
        if not len(self.places):
            return DesignMatrix(dense, np.empty((len(x), 0), np.intp), self.width)
        ones = self.places[self.categories.cells(x)]
        row, category = np.nonzero(ones < self.dense_width)
        dense[row, ones[row, category]] = 1.0
        return DesignMatrix(dense, ones[:, ~self.is_dense], self.width)

    def encode_column_major(self, sample: Sample, dtype: DTypeLike) -> DesignMatrix:
        """`encode` in column-major (Fortran) order, which BLAS multiplies by a vector several times faster."""
        dense = np.empty((len(sample), self.dense_width), dtype, order="F")
        ones = np.empty((len(sample), np.count_nonzero(~self.is_dense)), np.intp)
        for rows in blocks(len(sample), max(BLOCK_CELLS // max(self.dense_width, 1), MIN_BLOCK_ROWS)):
            block = self.encode(sample.x_rows(rows), dtype)
            dense[rows] = block.dense
            ones[rows] = block.ones
        return DesignMatrix(dense, ones, self.width)


def _take_columns(x: Floats, columns: Ints) -> Floats:
    """`x[:, columns]` for ascending columns, with no copy if that is all of them."""
    return x if len(columns) == x.shape[1] else x.take(columns, axis=1)


def _any_known_values(sample: Sample, columns: Ints) -> Floats:
    """One known value from each column, read from as few rows as possible. It is 0 for a column that has none."""
    values: Floats = sample.x_rows(slice(1))[0, columns]
    for rows in blocks(len(sample), BLOCK_CELLS // len(sample.levels)):
        if not np.isnan(values).any():
            break
        values = np.where(np.isnan(values), np.fmin.reduce(_take_columns(sample.x_rows(rows), columns)), values)
    return np.nan_to_num(values)
