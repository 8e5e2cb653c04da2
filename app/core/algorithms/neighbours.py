"""Exact Euclidean nearest neighbours.

A float32 matrix product screens all points, with a margin for its rounding. The few that may be among the
nearest are measured again in float64, so the answer is that of a plain float64 search.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.arrays import Floats, Ints, blocks
from app.core.preparation import BLOCK_CELLS, DesignMatrix
from app.core.stored import Stored

TILE_CELLS = 1 << 22
GROUP_SIZE = 32
# A query is screened as if no further out than this many table radii, where float32 is still finite.
FARTHEST = 1e12
NEVER_NEAR = 1e36


@dataclass(frozen=True, eq=False)
class Points(Stored, tag="points"):
    """The rows of a `DesignMatrix`, searchable. Of equally distant points the earlier is the nearer."""

    dense: Floats
    ones: Ints

    def nearest(self, queries: DesignMatrix, k: int) -> tuple[Ints, Floats]:
        """The indices and distances of each query's `k` nearest points, nearest first."""
        count = len(queries.dense)
        indices, squares = np.empty((count, k), np.intp), np.empty((count, k))
        for rows in blocks(count, TILE_CELLS // len(self.dense)):
            tile = DesignMatrix(queries.dense[rows], queries.ones[rows], queries.width)
            query, point = self._screen(tile, k)
            exact = self._squared_distances(tile, query, point)
            firsts = np.searchsorted(query, np.arange(len(tile.dense)))
            best = np.lexsort((point, exact, query))[firsts[:, None] + np.arange(k)]
            indices[rows], squares[rows] = point[best], exact[best]
        return indices, np.sqrt(squares)

    @cached_property
    def _radius(self) -> float:
        return max(float(np.abs(self.dense).max(initial=0.0)), 1.0)

    @cached_property
    def _screen_matrix(self) -> Floats:
        """[q, 1] times this is |q - p|^2 - |q|^2 for each point p, in radii, padded to whole groups."""
        (count, width), points = self.dense.shape, self.dense / self._radius
        matrix = np.zeros((width + 1, count + -count % GROUP_SIZE), np.float32)
        matrix[:width, :count] = -2 * points.T
        matrix[width, :count] = np.vecdot(points, points)
        matrix[width, count:] = NEVER_NEAR
        return matrix

    def _screen(self, queries: DesignMatrix, k: int) -> tuple[Ints, Ints]:
        """(query, point) pairs, ordered by query, that include each query's `k` nearest."""
        count, width = queries.dense.shape
        extended = np.ones((count, width + 1), np.float32)
        extended[:, :width] = np.clip(queries.dense / self._radius, -FARTHEST, FARTHEST)
        rough = extended @ self._screen_matrix
        for feature in range(self.ones.shape[1]):
            differs = queries.ones[:, feature, None] != self.ones[:, feature]
            rough[:, : len(self.ones)] += differs * np.float32(2 / self._radius**2)

        # The k-th smallest group minimum is at least the k-th smallest distance, and far cheaper to find.
        size = GROUP_SIZE
        while size > 1 and 8 * k * size > len(self.dense):
            size //= 2
        grouped = rough.reshape(count, size, -1)
        minima = grouped.min(axis=1)
        bounds = np.partition(minima, k - 1, axis=1)[:, k - 1]
        norms = np.vecdot(extended[:, :width], extended[:, :width])
        rounding = 4 * (width + self.ones.shape[1] + 4) * np.finfo(np.float32).eps
        bounds += rounding * (5 * norms + 2 * np.abs(bounds)) + 1 / NEVER_NEAR

        query, group = np.nonzero(minima <= bounds[:, None])
        pair, member = np.nonzero(grouped[query, :, group] <= bounds[query, None])
        return query[pair], member * minima.shape[1] + group[pair]

    def _squared_distances(self, queries: DesignMatrix, query: Ints, point: Ints) -> Floats:
        squares = np.empty(len(query))
        for pairs in blocks(len(query), BLOCK_CELLS // max(self.dense.shape[1], 1)):
            gaps = queries.dense.take(query[pairs], axis=0) - self.dense.take(point[pairs], axis=0)
            squares[pairs] = np.vecdot(gaps, gaps)
        for asked, held in zip(queries.ones.T, self.ones.T, strict=True):
            # Two different levels are apart in two one-hot columns; an unseen level has no column.
            squares += 2 * (asked[query] != held[point]) - (asked[query] == queries.width)
        return squares
