"""The sufficient statistics of least squares: weighted means, and covariances among the columns and with the target."""

from abc import ABC, abstractmethod

import numpy as np

from app.core.arrays import Floats, Ints, blocks, complement_rows
from app.core.preparation import BLOCK_CELLS, DesignMatrix

# The largest side of a matrix that is formed and decomposed: memory grows with its square, and time with its cube.
MAX_MATRIX_SIZE = 2000
MAX_COLUMNS_PER_ROW = 4  # on a wider table, an SVD of the rows is cheaper than the Gram matrix
MIN_BLOCK_ROWS = 1024  # each block adds to the whole Gram matrix, which smaller ones would not repay


class Moments(ABC):
    means: Floats  # (columns,)
    target_mean: float
    variances: Floats  # (columns,)
    target_covariances: Floats  # (columns,)

    @abstractmethod
    def subset(self, rows: Ints) -> "Moments":
        """The moments of these training rows alone."""

    @abstractmethod
    def covariance_rows(self, columns: Ints) -> Floats:
        """These columns' rows of the covariance matrix, shaped (these columns, all columns)."""

    @abstractmethod
    def matvec(self, vector: Floats) -> Floats:
        """The covariance matrix times a vector."""

    @abstractmethod
    def eigendecomposition(self) -> tuple[Floats, Floats] | None:
        """The covariance matrix's eigenvalues and, as columns, its eigenvectors. None where that is too costly."""

    def intercept(self, coefficients: Floats) -> Floats:
        """The best intercept for these coefficients, shaped (1,)."""
        return np.array([self.target_mean - self.means @ coefficients])


def compute_moments(design: DesignMatrix, y: Floats, weights: Floats) -> Moments:
    if design.ones.size or design.width > min(MAX_MATRIX_SIZE, MAX_COLUMNS_PER_ROW * len(y)):
        return _MatrixFreeMoments(design, y, weights)
    return _GramMoments(design.dense, y, weights)


class _GramMoments(Moments):
    """Holds the whole covariance matrix, which comes from the weighted Gram matrix of [1, target, columns].

    A fold's Gram matrix is found by downdating: it is that of all rows minus that of the rows left out.
    """

    def __init__(self, dense: Floats, y: Floats, weights: Floats, gram: Floats | None = None) -> None:
        self._dense = dense
        self._y = y
        self._weights = weights
        self._target_shift = y.mean()  # products about a distant zero would cancel
        self._block_rows = max(BLOCK_CELLS // max(dense.shape[1], 1), MIN_BLOCK_ROWS)
        self._gram = self._compute_gram(blocks(len(y), self._block_rows)) if gram is None else gram
        mean_products = self._gram / self._gram[0, 0]
        self.target_mean = self._target_shift + mean_products[0, 1]
        self.means = mean_products[0, 2:]
        covariances = mean_products - np.outer(mean_products[0], mean_products[0])
        self._covariances: Floats = covariances[2:, 2:]
        self.target_covariances = covariances[1, 2:]
        self.variances = self._covariances.diagonal()

    def subset(self, rows: Ints) -> Moments:
        left_out = complement_rows(rows, len(self._y))
        # Subtracting most of the weight would lose both time and digits.
        can_downdate = self._weights[left_out].sum() < self._gram[0, 0] / 2
        summed = left_out if can_downdate else rows
        gram = self._compute_gram([summed[block] for block in blocks(len(summed), self._block_rows)])
        return _GramMoments(self._dense, self._y, self._weights, self._gram - gram if can_downdate else gram)

    def covariance_rows(self, columns: Ints) -> Floats:
        return self._covariances[columns]

    def matvec(self, vector: Floats) -> Floats:
        return self._covariances @ vector

    def eigendecomposition(self) -> tuple[Floats, Floats]:
        return np.linalg.eigh(self._covariances)

    def _compute_gram(self, row_blocks: list[slice] | list[Ints]) -> Floats:
        """Over the rows of these blocks, shaped (2 + columns, 2 + columns). Entry [0, 0] is their total weight."""
        gram = np.zeros((2 + self._dense.shape[1],) * 2)
        for rows in row_blocks:
            dense = self._dense[rows] if isinstance(rows, slice) else self._dense.take(rows, axis=0)
            ones_and_target = np.ones((2, len(dense)))
            ones_and_target[1] = self._y[rows] - self._target_shift
            weights = self._weights[rows]
            if (weights != 1).any():
                dense = dense * np.sqrt(weights)[:, None]
                ones_and_target = ones_and_target * np.sqrt(weights)
            gram[:2, :2] += np.inner(ones_and_target, ones_and_target)
            gram[:2, 2:] += ones_and_target @ dense
            gram[2:, 2:] += dense.T @ dense
        gram[2:, :2] = gram[:2, 2:].T
        return gram


class _MatrixFreeMoments(Moments):
    """For designs that are too wide for a covariance matrix. Its rows and products are computed when needed."""

    def __init__(self, design: DesignMatrix, y: Floats, weights: Floats) -> None:
        self._design = design
        self._y = y
        self._weights = weights / weights.sum()
        self.target_mean = float(self._weights @ y)
        self.means = design.rmatvec(self._weights)
        self.target_covariances = self._covariances_with(y)
        mean_squares = self.means.copy()  # a 0/1 column is its own square
        mean_squares[: design.dense.shape[1]] = np.einsum("n,nj,nj->j", self._weights, design.dense, design.dense)
        self.variances = mean_squares - self.means**2
        self._cached_rows: dict[int, Floats] = {}

    def subset(self, rows: Ints) -> Moments:
        return _MatrixFreeMoments(self._design.take(rows), self._y[rows], self._weights[rows])

    def covariance_rows(self, columns: Ints) -> Floats:
        for column in set(columns.tolist()) - self._cached_rows.keys():
            self._cached_rows[column] = self._covariances_with(self._design.columns(np.array([column]))[:, 0])
        return np.array([self._cached_rows[column] for column in columns]).reshape(-1, self._design.width)

    def matvec(self, vector: Floats) -> Floats:
        return self._covariances_with(self._design.times(vector))

    def eigendecomposition(self) -> tuple[Floats, Floats] | None:
        """By a thin SVD of the rows, which leaves out only eigenvalues that are zero."""
        if self._design.ones.size or len(self._y) > MAX_MATRIX_SIZE:
            return None
        centred = (self._design.dense - self.means) * np.sqrt(self._weights)[:, None]
        eigenvectors, singular_values, _ = np.linalg.svd(centred.T, full_matrices=False)
        return singular_values**2, eigenvectors

    def _covariances_with(self, values: Floats) -> Floats:
        """Each column's covariance with `values`, which are shaped (rows,)."""
        return self._design.rmatvec(self._weights * (values - self._weights @ values))
