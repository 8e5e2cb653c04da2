"""Feature preparation: standardised numbers, flags for missing ones, and one-hot categories."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from app.core.arrays import MAX_NUMBER, Bools, Floats, Ints, blocks, ratio
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.terms import Terms

BLOCK_CELLS = 1 << 16
# Categories get real 0/1 columns while these stay few and small; the rest are kept as indices.
MAX_DENSE_LEVELS = 256
MAX_DENSE_CELLS = 1 << 25


class PowerSums(NamedTuple):
    """Weighted sums of 1, d and d squared for each group of rows, where d is a known number minus `origin`."""

    columns: Ints
    origin: Floats  # one of the values: sums of squares about a distant zero would cancel
    has_missing: Bools
    known: Floats
    total: Floats
    squares: Floats


def power_sums(sample: Sample, weights_of: Callable[[slice], Floats]) -> PowerSums:
    """`weights_of` gives some rows' weights in each group, shaped (groups, rows)."""
    columns = np.flatnonzero(sample.levels == 0)
    origin, has_missing = _first_known(sample, columns), np.zeros(len(columns), dtype=bool)
    known, total, squares = np.zeros((3, len(weights_of(slice(0))), len(columns)))
    for rows in blocks(len(sample), BLOCK_CELLS // max(len(columns), 1)):
        shifted, weights = _pick(sample.x_of(rows), columns) - origin, weights_of(rows)
        sums = weights @ shifted
        if np.isnan(sums).any():
            missing = np.isnan(shifted)
            has_missing |= missing.any(axis=0)
            shifted[missing] = 0.0
            sums = weights @ shifted
            known += weights @ ~missing
        else:
            known += weights.sum(axis=1, keepdims=True)
        total += sums
        squares += weights @ np.square(shifted, out=shifted)
    return PowerSums(columns, origin, has_missing, known, total, squares)


@dataclass(frozen=True, eq=False)
class Standardiser(Stored, tag="standardiser"):
    """The numeric features, with the mean and standard deviation of their known training values."""

    columns: Ints
    means: Floats
    inverse_scales: Floats  # 0 for a constant feature, which thereby never counts
    has_missing: Bools

    @classmethod
    def fit(cls, sample: Sample) -> Self:
        return cls.of(power_sums(sample, lambda rows: sample.weights[None, rows]))

    @classmethod
    def of(cls, sums: PowerSums) -> Self:
        known, total, squares = sums.known.sum(axis=0), sums.total.sum(axis=0), sums.squares.sum(axis=0)
        shift = ratio(total, known, 0.0)
        numbers = cls.with_variances(sums.columns, sums.origin + shift, ratio(squares, known, 0.0) - shift**2)
        return replace(numbers, has_missing=sums.has_missing)

    @classmethod
    def with_variances(cls, columns: Ints, means: Floats, variances: Floats) -> Self:
        scales = np.sqrt(np.maximum(variances, 0.0))
        scales[scales < 1 / MAX_NUMBER] = 0.0
        return cls(columns, means, ratio(np.ones_like(scales), scales, 0.0), np.zeros(len(columns), dtype=bool))

    def standardise(self, x: Floats, out: Floats | None = None) -> tuple[Floats, Bools]:
        """Standardised values, with 0 (the mean) for missing ones, and where those were."""
        centred = _pick(x, self.columns) - self.means
        values = np.multiply(centred, self.inverse_scales, out=centred if out is None else out)
        missing = np.isnan(values)
        if np.count_nonzero(missing):
            values[missing] = 0.0
        return values, missing


@dataclass(frozen=True, eq=False)
class LevelIndex(Stored, tag="level_index"):
    """Numbers every level of every category feature as a cell. A feature's last cell means "missing"."""

    columns: Ints
    levels: Ints

    @classmethod
    def of(cls, sample: Sample) -> Self:
        columns = np.flatnonzero(sample.levels)
        return cls(columns, sample.levels[columns])

    @cached_property
    def starts(self) -> Ints:
        return np.cumsum(self.levels + 1) - (self.levels + 1)

    @cached_property
    def owners(self) -> Ints:
        """For each cell, the position of its feature in `columns`."""
        return np.repeat(np.arange(len(self.columns)), self.levels + 1)

    def cells(self, x: Floats) -> Ints:
        return np.fmin(x.take(self.columns, axis=1), self.levels).astype(np.intp) + self.starts

    def cells_of(self, sample: Sample) -> Ints:
        return sample.map_blocks(self.cells) if len(self.columns) else np.empty((len(sample), 0), np.intp)

    def add_up(self, table: Floats, x: Floats) -> Floats:
        """For each row of `x`, the sum of the table's rows for its cells."""
        total: Floats = table.take(self.cells(x).T, axis=0).sum(axis=0)
        return total


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """A matrix of `width` columns: the `dense` ones, then 0/1 columns given by where each row has its ones.

    `ones[i]` holds column numbers; `width` itself stands for a level that has no column.
    """

    dense: Floats
    ones: Ints
    width: int

    def times(self, weights: Floats) -> Floats:
        product: Floats = self.dense @ weights[: self.dense.shape[1]]
        return product + np.append(weights, 0.0)[self.ones].sum(axis=1) if self.ones.size else product

    def transposed_times(self, values: Floats) -> Floats:
        product = np.zeros(self.width)
        product[: self.dense.shape[1]] = values @ self.dense
        for columns in self.ones.T:
            product += np.bincount(columns, values, self.width)
        return product

    def take(self, rows: Ints) -> "DesignMatrix":
        return DesignMatrix(self.dense[rows], self.ones[rows], self.width)

    def columns(self, wanted: Ints) -> Floats:
        """Those columns, all dense."""
        is_dense = wanted < self.dense.shape[1]
        block = np.zeros((len(self.dense), len(wanted)), self.dense.dtype)
        block[:, is_dense] = self.dense[:, wanted[is_dense]]
        for columns in self.ones.T:
            block += columns[:, None] == wanted
        return block


@dataclass(frozen=True, eq=False)
class DesignEncoder(Stored, tag="design_encoder"):
    """Lays rows out as a `DesignMatrix`: numbers, then missing flags, then one column for each level seen."""

    numbers: Standardiser
    categories: LevelIndex
    places: Ints  # each cell's design column
    is_dense: Bools  # for each category feature
    dense_width: int
    width: int

    @classmethod
    def fit(
        cls, sample: Sample, numbers: Standardiser | None = None, *, scale: bool = True, all_dense: bool = False
    ) -> Self:
        """With `all_dense`, only the commonest levels get columns, and the others count as unseen."""
        numbers, categories = numbers or Standardiser.fit(sample), LevelIndex.of(sample)
        if not scale:
            numbers = replace(numbers, inverse_scales=np.ones_like(numbers.means))
        owners, room = categories.owners, min(MAX_DENSE_LEVELS, MAX_DENSE_CELLS // len(sample))
        counts = np.bincount(categories.cells_of(sample).ravel(), minlength=len(owners))
        if all_dense:
            room = max(room, 4 * len(categories.columns))
            counts[np.argsort(-counts, kind="stable")[room:]] = 0
        seen = counts > 0
        sizes = np.bincount(owners[seen], minlength=len(categories.columns))
        smallest_first = np.argsort(sizes, kind="stable")
        is_dense = np.empty(len(sizes), dtype=bool)
        is_dense[smallest_first] = np.cumsum(sizes[smallest_first]) <= room

        first = len(numbers.columns) + int(numbers.has_missing.sum())
        dense, sparse = np.flatnonzero(seen & is_dense[owners]), np.flatnonzero(seen & ~is_dense[owners])
        width = first + len(dense) + len(sparse)
        places = np.full(len(owners), width)
        places[np.concatenate([dense, sparse])] = np.arange(first, width)
        return cls(numbers, categories, places, is_dense, first + len(dense), width)

    def names(self, terms: Terms) -> list[str]:
        """Of the design's columns."""
        numbers, categories = self.numbers, self.categories
        names = [terms.features[column] for column in numbers.columns]
        names += [terms.missing(column) for column in numbers.columns[numbers.has_missing]]
        for cell in np.argsort(self.places, kind="stable")[: self.width - len(names)]:
            owner = categories.owners[cell]
            column, code = categories.columns[owner], cell - categories.starts[owner]
            names.append(terms.missing(column) if code == categories.levels[owner] else terms.level(column, code))
        return names

    def in_own_units(self, dense: Floats) -> Floats:
        """Rows of the design with their numbers no longer standardised."""
        numbers, values = self.numbers, dense.copy()
        count = len(numbers.columns)
        values[:, :count] = numbers.means + ratio(dense[:, :count], numbers.inverse_scales, 0.0)
        return values

    def encode(self, x: Floats, dtype: DTypeLike = np.float64) -> DesignMatrix:
        count, flagged = len(self.numbers.columns), np.flatnonzero(self.numbers.has_missing)
        dense = np.empty((len(x), self.dense_width), dtype)
        dense[:, count:] = 0.0
        for rows in blocks(len(x), BLOCK_CELLS // x.shape[1]):
            _, missing = self.numbers.standardise(x[rows], out=dense[rows, :count])
            dense[rows, count : count + len(flagged)] = missing[:, flagged]
        if not len(self.places):
            return DesignMatrix(dense, np.empty((len(x), 0), np.intp), self.width)
        places = self.places[self.categories.cells(x)]
        row, feature = np.nonzero(places < self.dense_width)
        dense[row, places[row, feature]] = 1.0
        return DesignMatrix(dense, places[:, ~self.is_dense], self.width)

    def encode_by_column(self, sample: Sample, dtype: DTypeLike) -> DesignMatrix:
        """With each dense column in one piece, which BLAS multiplies by a vector several times faster."""
        dense = np.empty((len(sample), self.dense_width), dtype, order="F")
        ones = np.empty((len(sample), np.count_nonzero(~self.is_dense)), np.intp)
        for rows in blocks(len(sample), max(BLOCK_CELLS // max(self.dense_width, 1), 64)):
            part = self.encode(sample.x_of(rows), dtype)
            dense[rows], ones[rows] = part.dense, part.ones
        return DesignMatrix(dense, ones, self.width)


def _pick(x: Floats, columns: Ints) -> Floats:
    return x if len(columns) == x.shape[1] else x.take(columns, axis=1)


def _first_known(sample: Sample, columns: Ints) -> Floats:
    values: Floats = sample.x_of(slice(1))[0, columns]
    for rows in blocks(len(sample), BLOCK_CELLS // len(sample.levels)):
        if not np.isnan(values).any():
            break
        values = np.where(np.isnan(values), np.fmin.reduce(_pick(sample.x_of(rows), columns)), values)
    return np.nan_to_num(values)
