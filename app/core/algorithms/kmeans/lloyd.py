"""Lloyd's iterations from greedy k-means++ starts (Arthur and Vassilvitskii)."""

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, Ints, blocks, cross_sums, ratio

RESTARTS = 10
MAX_ITERATIONS = 300
# Restarts compete on this many rows for each cluster, and only the winner is finished on all rows.
ROWS_PER_CLUSTER = 400
# Iterations end once the centres' squared moves add up to less than this share of a column's mean variance.
TOLERANCE = 1e-4
TILE_ROWS = 2048


def find_centres(points: Floats, weights: Floats, k: int, rng: Generator) -> Floats:
    """At most `k` centres, the heaviest cluster's first. The points must be centred."""
    picked = np.sort(rng.permutation(len(points))[: max(ROWS_PER_CLUSTER * k, 2000)])
    some = _Cloud(points.take(picked, axis=0), weights[picked])
    centres, masses = min((some.settle(some.seed(k, rng)) for _ in range(RESTARTS)), key=lambda fit: some.cost(*fit))
    if len(picked) < len(points):
        centres, masses = _Cloud(points, weights).settle(centres)
    heaviest_first = np.argsort(-masses, kind="stable")
    return centres[heaviest_first[: np.count_nonzero(masses)]]


class _Cloud:
    def __init__(self, points: Floats, weights: Floats) -> None:
        self._points, self._weights, self._norms = points, weights, np.vecdot(points, points)
        self._enough = TOLERANCE * np.average(self._norms, weights=weights) / max(points.shape[1], 1)

    def seed(self, k: int, rng: Generator) -> Floats:
        """Each centre is the best of a few draws that favour points far from the centres so far."""
        chosen: list[int] = []
        squares, odds = np.full(len(self._points), np.inf), self._weights
        while len(chosen) < k and odds.any():
            drawn = np.searchsorted(odds.cumsum(), rng.random(2 + int(np.log(k)) if chosen else 1) * odds.sum())
            drawn = np.minimum(drawn, len(odds) - 1)
            options = self._norms[drawn, None] - 2 * self._points[drawn] @ self._points.T + self._norms
            options = np.minimum(options.clip(0), squares)
            best = (options @ self._weights).argmin()
            chosen.append(drawn[best])
            squares, odds = options[best], options[best] * self._weights
        return self._points[chosen]

    def settle(self, centres: Floats) -> tuple[Floats, Floats]:
        """The final centres and their clusters' weights. Only points that change cluster touch the sums."""
        cluster = self._nearest(centres)
        sums, masses = self._totals(np.arange(len(cluster)), cluster, len(centres))
        for _ in range(MAX_ITERATIONS):
            is_filled = np.bincount(cluster, minlength=len(centres)) > 0
            masses *= is_filled
            previous, centres = centres, np.where(is_filled[:, None], ratio(sums, masses[:, None], 0.0), centres)
            if np.sum((centres - previous) ** 2) <= self._enough:
                break
            before, cluster = cluster, self._nearest(centres)
            moved = np.flatnonzero(cluster != before)
            for sign, owner in ((1, cluster), (-1, before)):
                own_sums, own_masses = self._totals(moved, owner[moved], len(centres))
                sums += sign * own_sums
                masses += sign * own_masses
        return centres, masses

    def cost(self, centres: Floats, masses: Floats) -> float:
        """The inertia, less a constant, of centres that are their clusters' means."""
        return -float(masses @ np.vecdot(centres, centres))

    def _nearest(self, centres: Floats) -> Ints:
        cluster, halves = np.empty(len(self._points), np.intp), np.vecdot(centres, centres) / 2
        columns = np.ascontiguousarray(centres.T)
        for rows in blocks(len(cluster), TILE_ROWS):
            closeness = self._points[rows] @ columns
            closeness -= halves
            closeness.argmax(axis=1, out=cluster[rows])
        return cluster

    def _totals(self, rows: Ints, cluster: Ints, k: int) -> tuple[Floats, Floats]:
        sums = np.zeros((k, self._points.shape[1]))
        for part in blocks(len(rows), TILE_ROWS):
            own = rows[part]
            membership = cross_sums(cluster[part], np.arange(len(own)), self._weights[own], (k, len(own)))
            sums += membership @ self._points.take(own, axis=0)
        return sums, np.bincount(cluster, self._weights[rows], k).astype(np.float64)
