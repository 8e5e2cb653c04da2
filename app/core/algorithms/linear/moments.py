"""All that least squares needs to know of the rows: covariances among the columns, and with the target."""

from functools import cached_property

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.preparation import Design

# Wider covariance matrices are never formed; their rows are computed as they are needed.
WIDEST_MATRIX = 2000


class Moments:
    def __init__(self, design: Design, y: Floats, weights: Floats) -> None:
        self.design, self._shares = design, weights / weights.sum()
        self._target_mean = float(self._shares @ y)
        self._means = design.transposed_times(self._shares)
        self.with_target = design.transposed_times(self._shares * (y - self._target_mean))
        self.has_matrix = not design.ones.size and design.width <= min(WIDEST_MATRIX, 4 * len(y))
        self._known_rows: dict[int, Floats] = {}

    def intercept(self, weights: Floats) -> Floats:
        return np.array([self._target_mean - self._means @ weights])

    @cached_property
    def matrix(self) -> Floats:
        dense, shares = self.design.dense, self._shares
        if shares.min() == shares.max():  # spares a copy of the table
            products = dense.T @ dense * shares[0]
        else:
            products = (scaled := dense * np.sqrt(shares)[:, None]).T @ scaled
        matrix: Floats = products - np.outer(self._means, self._means)
        return matrix

    @cached_property
    def variances(self) -> Floats:
        if self.has_matrix:
            return self.matrix.diagonal()
        squares, dense = self._means.copy(), self.design.dense  # a 0/1 column is its own square
        squares[: dense.shape[1]] = np.einsum("n,nj,nj->j", self._shares, dense, dense)
        return squares - self._means**2

    def times(self, weights: Floats) -> Floats:
        return self._with(self.design.times(weights))

    def rows(self, wanted: Ints) -> Floats:
        if self.has_matrix:
            return self.matrix[wanted]
        for column in set(wanted.tolist()) - self._known_rows.keys():
            self._known_rows[column] = self._with(self.design.columns(np.array([column]))[:, 0])
        return np.array([self._known_rows[column] for column in wanted]).reshape(-1, self.design.width)

    def spectrum(self) -> tuple[Floats, Floats] | None:
        """The matrix's eigenvalues and, as columns, its eigenvectors, where the table's shape makes that cheap."""
        if self.has_matrix:
            return np.linalg.eigh(self.matrix)
        if self.design.ones.size or len(self._shares) > WIDEST_MATRIX:
            return None
        centred = (self.design.dense - self._means) * np.sqrt(self._shares)[:, None]
        axes, singular_values, _ = np.linalg.svd(centred.T, full_matrices=False)
        return singular_values**2, axes

    def _with(self, values: Floats) -> Floats:
        """Each column's covariance with these values."""
        return self.design.transposed_times(self._shares * (values - self._shares @ values))
