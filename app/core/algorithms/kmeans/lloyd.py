"""Lloyd's algorithm, restarted from several greedy k-means++ seedings (Arthur and Vassilvitskii).

Points are shaped (rows, width), and centres (k, width).
"""

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints, blocks, ratio, weighted_crosstab

RESTARTS = 10  # each may end in another local minimum
MAX_ITERATIONS = 300  # as in scikit-learn
# Restarts compete on a subsample, so their cost does not grow with the table. Only the best is finished on all rows.
SUBSAMPLE_ROWS_PER_CLUSTER = 400
MIN_SUBSAMPLE_ROWS = 2000
# Iterations end once the centres' squared shifts add up to less than this share of the columns' mean variance.
TOLERANCE = 1e-4
BLOCK_ROWS = 2048  # bounds the (rows, k) arrays, so that they can stay in the CPU's cache


def find_centres(points: Floats, weights: Floats, k: int, rng: Generator) -> Floats:
    """At most `k` centres, the heaviest cluster's first. The points must be centred."""
    rows = np.sort(rng.permutation(len(points))[: max(SUBSAMPLE_ROWS_PER_CLUSTER * k, MIN_SUBSAMPLE_ROWS)])
    subsample = _Lloyd(points.take(rows, axis=0), weights[rows])
    fits = (subsample.run(subsample.kmeans_plusplus(k, rng)) for _ in range(RESTARTS))
    centres, cluster_weights = min(fits, key=lambda fit: _relative_inertia(*fit))
    if len(rows) < len(points):
        centres, cluster_weights = _Lloyd(points, weights).run(centres)
    heaviest_first = np.argsort(-cluster_weights, kind="stable")
    return centres[heaviest_first[: np.count_nonzero(cluster_weights)]]


def _relative_inertia(centres: Floats, cluster_weights: Floats) -> float:
    """The inertia minus the points' total sum of squares, given that the centres are their clusters' means."""
    return -float(cluster_weights @ np.vecdot(centres, centres))


class _Lloyd:
    def __init__(self, points: Floats, weights: Floats) -> None:
        self._points = points
        self._weights = weights
        self._squared_norms = np.vecdot(points, points)
        self._tolerance = TOLERANCE * np.average(self._squared_norms, weights=weights) / max(points.shape[1], 1)

    def kmeans_plusplus(self, k: int, rng: Generator) -> Floats:
        """At most `k` of the points, to start from.

        Each is the best of 2 + log(k) candidates, drawn in proportion to their squared distance from those chosen.
        """
        chosen: list[int] = []
        closest = np.full(len(self._points), np.inf)  # each point's squared distance from the nearest one chosen
        potentials = self._weights
        while len(chosen) < k and potentials.any():
            trials = 2 + int(np.log(k)) if chosen else 1
            candidates = np.searchsorted(potentials.cumsum(), rng.random(trials) * potentials.sum())
            candidates = np.minimum(candidates, len(potentials) - 1)  # rounding may carry a draw past the end
            products = 2 * self._points[candidates] @ self._points.T
            squared_distances = self._squared_norms[candidates, None] - products + self._squared_norms
            closest_with = np.minimum(squared_distances.clip(0), closest)  # (candidates, points)
            best = (closest_with @ self._weights).argmin()
            chosen.append(candidates[best])
            closest = closest_with[best]
            potentials = closest * self._weights
        return self._points[chosen]

    def run(self, centres: Floats) -> tuple[Floats, Floats]:
        """Iterates from these centres. Returns the final ones, and the weights of their clusters.

        The clusters' sums are updated incrementally, from only the points that change cluster.
        """
        labels = self._assign(centres)
        sums, cluster_weights = self._cluster_sums(np.arange(len(labels)), labels, len(centres))
        for _ in range(MAX_ITERATIONS):
            has_points = np.bincount(labels, minlength=len(centres)) > 0
            cluster_weights *= has_points  # subtraction may have left an empty cluster a rounding error
            old_centres = centres
            centres = np.where(has_points[:, None], ratio(sums, cluster_weights[:, None], 0.0), centres)
            if np.sum((centres - old_centres) ** 2) <= self._tolerance:
                break
            old_labels = labels
            labels = self._assign(centres)
            moved = np.flatnonzero(labels != old_labels)
            joined_sums, joined_weights = self._cluster_sums(moved, labels[moved], len(centres))
            sums += joined_sums
            cluster_weights += joined_weights
            left_sums, left_weights = self._cluster_sums(moved, old_labels[moved], len(centres))
            sums -= left_sums
            cluster_weights -= left_weights
        return centres, cluster_weights

    def _assign(self, centres: Floats) -> Ints:
        """Each point's nearest centre: the c with the largest p . c - |c|^2 / 2, which takes one matrix product."""
        labels = np.empty(len(self._points), np.intp)
        half_squared_norms = np.vecdot(centres, centres) / 2
        transposed = np.ascontiguousarray(centres.T)
        for rows in blocks(len(labels), BLOCK_ROWS):
            closeness = self._points[rows] @ transposed
            closeness -= half_squared_norms
            closeness.argmax(axis=1, out=labels[rows])
        return labels

    def _cluster_sums(self, rows: Ints, labels: Ints, k: int) -> tuple[Floats, Floats]:
        """For each cluster, the weighted sum of its points among `rows`, and their weight."""
        sums = np.zeros((k, self._points.shape[1]))
        for block in blocks(len(rows), BLOCK_ROWS):
            block_rows = rows[block]
            count = len(block_rows)
            membership = weighted_crosstab(labels[block], np.arange(count), self._weights[block_rows], (k, count))
            sums += membership @ self._points.take(block_rows, axis=0)
        return sums, np.bincount(labels, self._weights[rows], k).astype(np.float64)
