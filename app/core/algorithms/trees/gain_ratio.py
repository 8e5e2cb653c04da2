"""C4.5's choice of a test: the best gain ratio among the tests with at least average gain.

Information is in bits, summed over the rows' weights: counts c with total n hold n log n - sum(c log c).
A gain counts only rows with a known value, and the other rows are one more branch of the split information.
"""

from dataclasses import dataclass

import numpy as np

from app.core.algorithms.trees.table import NEAR, Rows, Table, Test
from app.core.algorithms.trees.thresholds import best_thresholds
from app.core.arrays import Floats, Ints

TINY = 1e-300
AVERAGE_SLACK = 1e-3
SIDE_SHARE, MAX_LEAST_SIDE = 0.1, 25
MANY_LEVELS = 0.3  # per training row. Such a category's gain is inflated, so it stays out of the average.


def information(counts: Floats) -> Floats:
    """Classes are on the first axis."""
    bits: Floats = _n_log_n(counts.sum(axis=0)) - _n_log_n(counts).sum(axis=0)
    return bits


def _n_log_n(counts: Floats) -> Floats:
    result: Floats = np.maximum(counts, TINY)
    np.log2(result, out=result)
    result *= counts
    return result


@dataclass(frozen=True)
class Gain:
    """The criterion for thresholds."""

    min_leaf: float
    classes: int

    def min_side(self, known_weight: Floats) -> Floats:
        return np.maximum(np.minimum(known_weight * (SIDE_SHARE / self.classes), MAX_LEAST_SIDE), self.min_leaf)

    def scores(self, below: Floats, known: Floats) -> Floats:
        return information(known) - information(below) - information(known - below)

    def ceilings(self, below: Floats, known: Floats) -> Floats:
        # The gain is a convex term for each class, less a convex term in the sides' sizes. With the last
        # replaced by its tangent, the classes separate, and each is greatest at one end of the stretch.
        sizes = below.sum(axis=0)
        left = (sizes[..., :-1] + sizes[..., 1:]) / 2
        log_left, log_right = (np.log2(np.maximum(side, TINY)) for side in (left, known.sum(axis=0) - left))
        terms, slope = _n_log_n(below) + _n_log_n(known - below), log_left - log_right
        greatest = np.maximum(terms[..., :-1] - slope * below[..., :-1], terms[..., 1:] - slope * below[..., 1:])
        ceilings: Floats = information(known) + greatest.sum(axis=0) - known.sum(axis=0) * log_right
        return ceilings

    def floors(self, reached: Floats, candidates: Ints) -> Floats:
        return np.maximum(reached, _cost_of_choosing(candidates))


def _cost_of_choosing(candidates: Ints) -> Floats:
    bits: Floats = np.log2(np.maximum(candidates, 1))
    return bits


class Chooser:
    def __init__(self, table: Table, min_leaf: float) -> None:
        self.table, self.min_leaf = table, min_leaf
        self.is_averaged = table.distinct < MANY_LEVELS * len(table.y)
        self.is_averaged[table.numbers] = True
        self.is_averaged |= not self.is_averaged.any()

    def choose(self, rows: Rows, counts: Floats) -> Test | None:
        """None where the rows, whose weights by class are `counts`, make a leaf."""
        table, total = self.table, float(counts.sum())
        if total < 2 * self.min_leaf - NEAR or total - counts.max() < NEAR:
            return None
        labels, classes = table.y[rows.ids], int(np.count_nonzero(counts))
        if classes < table.classes:
            labels = np.maximum((counts > 0).cumsum() - 1, 0)[labels]

        gains, spreads = np.empty((2, len(table.columns)))  # a gain is NaN where a feature offers no test
        if len(table.categories):
            gains[table.categories], spreads[table.categories] = self._categories(rows, labels, classes, total)
        if len(table.numbers):
            found = best_thresholds(table, rows, labels, classes, Gain(self.min_leaf, table.classes), NEAR * total)
            net = found.scores - _cost_of_choosing(found.candidates)
            below, known = found.below.sum(axis=0), found.known.sum(axis=0)
            gains[table.numbers] = np.where(net > NEAR * total, net, np.nan)
            spreads[table.numbers] = information(np.array([below, known - below, total - known]))

        feature = self._best(gains, spreads, total)
        if feature is None or feature in table.categories:
            return None if feature is None else Test(feature)
        number = int(table.numbers.searchsorted(feature))
        return table.between(number, int(found.lower_ranks[number]), int(found.upper_ranks[number]))

    def _categories(self, rows: Rows, labels: Ints, classes: int, total: float) -> tuple[Floats, Floats]:
        """Each one's gain and split information."""
        slots, counts = self.table.level_counts(rows, labels, classes)
        owners, count = self.table.slot_owners[slots], len(self.table.categories)
        sizes = counts.sum(axis=0)
        cells = owners + count * np.arange(classes)[:, None]
        known = np.bincount(cells.ravel(), counts.ravel(), classes * count).reshape(classes, count).astype(float)
        gains = information(known) - np.bincount(owners, information(counts), count)
        spreads = total * np.log2(total) - np.bincount(owners, _n_log_n(sizes), count)
        is_allowed = np.bincount(owners, sizes >= self.min_leaf - NEAR, count) >= 2
        return np.where(is_allowed, gains, np.nan), spreads - _n_log_n(total - known.sum(axis=0))

    def _best(self, gains: Floats, spreads: Floats, total: float) -> int | None:
        averaged = gains[self.is_averaged & ~np.isnan(gains)]
        if not len(averaged):
            return None
        best, best_ratio = None, 0.0
        for feature in (gains >= averaged.sum() / len(averaged) - AVERAGE_SLACK * total).nonzero()[0].tolist():
            if (ratio := gains[feature] / spreads[feature]) > best_ratio + NEAR:
                best, best_ratio = feature, ratio
        return best
