"""All that least squares needs to know of the rows: covariances among the columns, and with the target."""

from abc import ABC, abstractmethod

import numpy as np

from app.core.arrays import Floats, Ints, blocks, other_rows
from app.core.preparation import BLOCK_CELLS, DesignMatrix

WIDEST_MATRIX = 2000


class Moments(ABC):
    means: Floats
    target_mean: float
    variances: Floats
    with_target: Floats

    @abstractmethod
    def of_rows(self, rows: Ints) -> "Moments": ...

    @abstractmethod
    def rows(self, wanted: Ints) -> Floats:
        """Rows of the covariance matrix."""

    @abstractmethod
    def times(self, weights: Floats) -> Floats:
        """The covariance matrix times a vector."""

    @abstractmethod
    def spectrum(self) -> tuple[Floats, Floats] | None:
        """Its eigenvalues and, as columns, its eigenvectors, where the table's shape makes that cheap."""

    def intercept(self, weights: Floats) -> Floats:
        return np.array([self.target_mean - self.means @ weights])


def moments_of(design: DesignMatrix, y: Floats, weights: Floats) -> Moments:
    if design.ones.size or design.width > min(WIDEST_MATRIX, 4 * len(y)):
        return _Wide(design, y, weights)
    return _Narrow(design.dense, y, weights)


class _Narrow(Moments):
    """The whole matrix, from sums of products. A subset's sums are the whole's minus those of the rows left out."""

    def __init__(self, dense: Floats, y: Floats, weights: Floats, sums: Floats | None = None) -> None:
        self._dense, self._y, self._weights, self._origin = dense, y, weights, y.mean()
        self._block = max(BLOCK_CELLS // max(dense.shape[1], 1), 1024)
        self._sums = self._sums_of(blocks(len(y), self._block)) if sums is None else sums
        averages = self._sums / self._sums[0, 0]
        self.target_mean, self.means = self._origin + averages[0, 1], averages[0, 2:]
        covariances = averages - np.outer(averages[0], averages[0])
        self._matrix: Floats = covariances[2:, 2:]
        self.with_target = covariances[1, 2:]
        self.variances = self._matrix.diagonal()

    def of_rows(self, rows: Ints) -> Moments:
        out = other_rows(rows, len(self._y))
        is_most = self._weights[out].sum() < self._sums[0, 0] / 2  # else subtracting would lose time and digits
        summed = out if is_most else rows
        sums = self._sums_of([summed[part] for part in blocks(len(summed), self._block)])
        return _Narrow(self._dense, self._y, self._weights, self._sums - sums if is_most else sums)

    def rows(self, wanted: Ints) -> Floats:
        return self._matrix[wanted]

    def times(self, weights: Floats) -> Floats:
        return self._matrix @ weights

    def spectrum(self) -> tuple[Floats, Floats]:
        return np.linalg.eigh(self._matrix)

    def _sums_of(self, parts: list[slice] | list[Ints]) -> Floats:
        """Weighted products among 1, the target and the columns."""
        sums = np.zeros((2 + self._dense.shape[1],) * 2)
        for rows in parts:
            dense = self._dense[rows] if isinstance(rows, slice) else self._dense.take(rows, axis=0)
            leading = np.ones((2, len(dense)))
            leading[1] = self._y[rows] - self._origin
            if ((weights := self._weights[rows]) != 1).any():
                dense, leading = dense * np.sqrt(weights)[:, None], leading * np.sqrt(weights)
            sums[:2, :2] += np.inner(leading, leading)
            sums[:2, 2:] += leading @ dense
            sums[2:, 2:] += dense.T @ dense
        sums[2:, :2] = sums[:2, 2:].T
        return sums


class _Wide(Moments):
    """Too many columns for the matrix, so its rows are computed as they are needed."""

    def __init__(self, design: DesignMatrix, y: Floats, weights: Floats) -> None:
        self._design, self._y, self._shares = design, y, weights / weights.sum()
        self.target_mean, self.means = float(self._shares @ y), design.transposed_times(self._shares)
        self.with_target = self._with(y)
        squares, dense = self.means.copy(), design.dense  # a 0/1 column is its own square
        squares[: dense.shape[1]] = np.einsum("n,nj,nj->j", self._shares, dense, dense)
        self.variances = squares - self.means**2
        self._known_rows: dict[int, Floats] = {}

    def of_rows(self, rows: Ints) -> Moments:
        return _Wide(self._design.take(rows), self._y[rows], self._shares[rows])

    def rows(self, wanted: Ints) -> Floats:
        for column in set(wanted.tolist()) - self._known_rows.keys():
            self._known_rows[column] = self._with(self._design.columns(np.array([column]))[:, 0])
        return np.array([self._known_rows[column] for column in wanted]).reshape(-1, self._design.width)

    def times(self, weights: Floats) -> Floats:
        return self._with(self._design.times(weights))

    def spectrum(self) -> tuple[Floats, Floats] | None:
        if self._design.ones.size or len(self._y) > WIDEST_MATRIX:
            return None
        centred = (self._design.dense - self.means) * np.sqrt(self._shares)[:, None]
        axes, singular_values, _ = np.linalg.svd(centred.T, full_matrices=False)
        return singular_values**2, axes

    def _with(self, values: Floats) -> Floats:
        """Each column's covariance with these values."""
        return self._design.transposed_times(self._shares * (values - self._shares @ values))
