"""Exact Euclidean nearest neighbours, by brute force in two stages (filter and refine).

A float32 matrix product screens all points, with a margin for its rounding. The few that may be among the
nearest are measured again in float64, so the answer is that of a plain float64 search.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.arrays import Floats, Ints, blocks
from app.core.preparation import BLOCK_CELLS, DesignMatrix
from app.core.stored import Stored

MAX_PAIRS_PER_BLOCK = 1 << 22  # of a query and a point: 16 MB of float32 distances
# Points are screened in groups, by each group's minimum. Larger groups are quicker to rank, but give a looser bound.
MAX_GROUP_SIZE = 32
MIN_GROUPS_PER_NEIGHBOUR = 8  # so that the k nearest points seldom share a group
# For screening, a query's coordinates are clipped to this many times the points' largest, so float32 stays finite.
MAX_COORDINATE = 1e12
PADDING_DISTANCE = 1e36  # beyond that of any real point, and still finite in float32
UNDERFLOW_MARGIN = 1e-36  # for products too small for float32, whose error is not relative


@dataclass(frozen=True, eq=False)
class NeighbourIndex(Stored, tag="points"):
    """The rows of a `DesignMatrix`, ready to search. Of equally distant points, the earlier counts as nearer."""

    dense: Floats  # (points, dense columns)
    ones: Ints  # (points, sparse categories): the design column of each one's level

    def nearest(self, queries: DesignMatrix, k: int) -> tuple[Ints, Floats]:
        """The indices and distances of each query's nearest points, nearest first. Both are shaped (queries, k)."""
        query_count = len(queries.dense)
        indices = np.empty((query_count, k), np.intp)
        squared_distances = np.empty((query_count, k))
        for rows in blocks(query_count, MAX_PAIRS_PER_BLOCK // len(self.dense)):
            block = DesignMatrix(queries.dense[rows], queries.ones[rows], queries.width)
            query, point = self._screen(block, k)
            exact = self._squared_distances(block, query, point)
            starts = np.searchsorted(query, np.arange(len(block.dense)))
            best = np.lexsort((point, exact, query))[starts[:, None] + np.arange(k)]
            indices[rows] = point[best]
            squared_distances[rows] = exact[best]
        return indices, np.sqrt(squared_distances)

    @cached_property
    def _scale(self) -> float:
        """The unit of screening, in which no point has a coordinate above 1."""
        return max(float(np.abs(self.dense).max(initial=0.0)), 1.0)

    @cached_property
    def _screen_matrix(self) -> Floats:
        """[q, 1] times this is |q - p|^2 - |q|^2 for each point p. Shaped (width + 1, points padded to full groups)."""
        count, width = self.dense.shape
        points = self.dense / self._scale
        padding = -count % MAX_GROUP_SIZE
        matrix = np.zeros((width + 1, count + padding), np.float32)
        matrix[:width, :count] = -2 * points.T
        matrix[width, :count] = np.vecdot(points, points)
        matrix[width, count:] = PADDING_DISTANCE
        return matrix

    def _screen(self, queries: DesignMatrix, k: int) -> tuple[Ints, Ints]:
        """Candidate (query, point) pairs, ordered by query, that include each query's `k` nearest."""
        count, width = queries.dense.shape
        augmented = np.ones((count, width + 1), np.float32)
        augmented[:, :width] = np.clip(queries.dense / self._scale, -MAX_COORDINATE, MAX_COORDINATE)
        approximate = augmented @ self._screen_matrix
        for feature in range(self.ones.shape[1]):
            differs = queries.ones[:, feature, None] != self.ones[:, feature]
            approximate[:, : len(self.ones)] += differs * np.float32(2 / self._scale**2)

        # The k-th smallest group minimum is an upper bound on the k-th smallest distance, and far cheaper to find.
        group_size = MAX_GROUP_SIZE
        while group_size > 1 and MIN_GROUPS_PER_NEIGHBOUR * k * group_size > len(self.dense):
            group_size //= 2
        grouped = approximate.reshape(count, group_size, -1)  # (queries, members, groups)
        minima = grouped.min(axis=1)
        bounds = np.partition(minima, k - 1, axis=1)[:, k - 1]

        # Widen it by the worst rounding of a float32 dot product, which grows with the terms' number and size.
        squared_norms = np.vecdot(augmented[:, :width], augmented[:, :width])
        relative_error = 4 * (width + self.ones.shape[1] + 4) * np.finfo(np.float32).eps
        bounds += relative_error * (5 * squared_norms + 2 * np.abs(bounds)) + UNDERFLOW_MARGIN

        query, group = np.nonzero(minima <= bounds[:, None])
        pair, member = np.nonzero(grouped[query, :, group] <= bounds[query, None])
        return query[pair], member * minima.shape[1] + group[pair]

    def _squared_distances(self, queries: DesignMatrix, query: Ints, point: Ints) -> Floats:
        """In float64, for each (query, point) pair."""
        squared_distances = np.empty(len(query))
        for pairs in blocks(len(query), BLOCK_CELLS // max(self.dense.shape[1], 1)):
            differences = queries.dense.take(query[pairs], axis=0) - self.dense.take(point[pairs], axis=0)
            squared_distances[pairs] = np.vecdot(differences, differences)
        for query_levels, point_levels in zip(queries.ones.T, self.ones.T, strict=True):
            # Two different levels are apart in two one-hot columns; an unseen level has no column.
            is_unseen = query_levels[query] == queries.width
            squared_distances += 2 * (query_levels[query] != point_levels[point]) - is_unseen
        return squared_distances
