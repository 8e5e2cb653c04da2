"""Training rows arranged for the split search, and how a test partitions them."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.sample import Sample

EPSILON = 1e-6  # weights and scores that differ by less are tied
RESOLUTION = 1e-5  # C4.5 takes numbers this close as equal
MAX_COPIES = 32  # rows with a missing value go down every branch, up to about this many times the node's rows in all


class WeightedRows(NamedTuple):
    """Some rows of a training set. A row that met a missing value on the way has only part of its weight."""

    ids: Ints
    weights: Floats

    def take(self, positions: Bools | Ints | slice) -> "WeightedRows":
        return WeightedRows(self.ids[positions], self.weights[positions])


class SplitTest(NamedTuple):
    """A number takes branch 0 up to the threshold and branch 1 above it. A category's branches are its codes."""

    feature: int
    threshold: float = math.nan  # NaN for a category


class TrainingSet:
    """Numbers are replaced by their ranks once, so that a node sorts small integers.

    Each level that occurs in each category gets a slot, so that one `bincount` counts them all.
    """

    def __init__(self, sample: Sample) -> None:
        self.columns = np.ascontiguousarray(sample.x.T)  # (features, rows)
        self.y = sample.y.astype(np.intp)
        self.n_classes = sample.classes
        # The algorithms take weights as counts of evidence, so the average row must weigh 1.
        weights = sample.weights / sample.weights.max()
        self.rows = WeightedRows(np.arange(len(sample)), weights / weights.mean())
        self.has_missing: Bools = np.isnan(self.columns.max(axis=1))  # (features,)
        self.numbers = np.flatnonzero(sample.levels == 0)
        self.categories = np.flatnonzero(sample.levels)

        # Each feature's distinct values in order, then NaN if any is missing. A rank is a position among them.
        self.unique_values: list[Floats] = []
        ranks = np.empty(self.columns.shape, np.uint32)
        for feature, column in enumerate(self.columns):
            values, ranks[feature] = np.unique(column, return_inverse=True)
            self.unique_values.append(values)
        n_ranks = np.array([len(values) for values in self.unique_values])
        self.n_distinct = n_ranks - self.has_missing  # (features,)

        self.ranks = ranks[self.numbers]  # (numbers, rows)
        self.last_tied_ranks = np.zeros(self.ranks.shape, np.uint32)  # by number and rank
        for number, feature in enumerate(self.numbers.tolist()):
            self.last_tied_ranks[number, : n_ranks[feature]] = _last_tied_ranks(self.unique_values[feature])

        n_slots = n_ranks[self.categories]
        self.slots = ranks[self.categories] + (n_slots.cumsum() - n_slots)[:, None]  # (categories, rows)
        self.slot_categories = np.arange(len(n_slots)).repeat(n_slots)  # (slots,): positions in `categories`
        self.slot_codes = np.concatenate([[], *(self.unique_values[feature] for feature in self.categories)])

    def class_counts(self, rows: WeightedRows) -> Floats:
        return np.bincount(self.y[rows.ids], rows.weights, self.n_classes).astype(np.float64, copy=False)

    def level_counts(self, rows: WeightedRows, labels: Ints, n_classes: int) -> tuple[Ints, Floats]:
        """Slots, and the rows' counts in them by label, shaped (classes, slots). Missing values are left out."""
        row_slots = self.slots.take(rows.ids, axis=1)
        slots = np.arange(len(self.slot_codes))
        if len(slots) > 4 * row_slots.size:  # a small node must not pay for thousands of absent levels
            slots, row_slots = np.unique(row_slots, return_inverse=True)
        weights = np.broadcast_to(rows.weights, row_slots.shape).ravel()
        counts = np.bincount((row_slots + labels * len(slots)).ravel(), weights, n_classes * len(slots))
        is_level = ~np.isnan(self.slot_codes[slots])
        return slots[is_level], counts.reshape(n_classes, -1).compress(is_level, axis=1)

    def threshold_test(self, number: int, lower_rank: int, upper_rank: int) -> SplitTest:
        """The test that separates two ranks of `numbers[number]`.

        As in C4.5, its threshold is the greatest training value that is at most halfway between them.
        """
        feature = int(self.numbers[number])
        values = self.unique_values[feature][lower_rank : upper_rank + 1]
        low = values[0].item()
        high = values[-1].item()
        middle = (low + high) / 2 + 2 * math.ulp(max(-low, high))  # rounding must not hide a value exactly halfway
        return SplitTest(feature, float(values[values[:-1].searchsorted(middle, side="right") - 1]))

    def partition(self, rows: WeightedRows, test: SplitTest) -> dict[int, WeightedRows]:
        """The rows of each branch that some known value takes.

        A row without the value goes down all of those as fractional rows, in proportion to the branches' weights.
        """
        values = self.columns[test.feature][rows.ids]
        if not self.has_missing[test.feature]:
            return _partition_known(rows, values, test.threshold)
        is_missing = np.isnan(values)
        if not is_missing.any():
            return _partition_known(rows, values, test.threshold)

        missing = rows.take(is_missing)
        known = rows.take(~is_missing)
        branches = _partition_known(known, values[~is_missing], test.threshold)
        # Across very many branches, each takes a sample of the missing rows, or the work would be quadratic.
        stride = 1 + len(branches) * len(missing.ids) // (MAX_COPIES * len(values))
        known_weight = known.weights.sum()
        for index, (branch, (ids, weights)) in enumerate(branches.items()):
            copied = missing.take(slice(index % stride, None, stride))
            share = weights.sum() / known_weight
            if stride > 1:
                share *= missing.weights.sum() / copied.weights.sum()
            branches[branch] = WeightedRows(
                np.concatenate([ids, copied.ids]), np.concatenate([weights, copied.weights * share])
            )
        return branches


def _last_tied_ranks(values: Floats) -> Ints:
    """For each of the sorted values, the rank of the last one that is too close for a threshold to separate them."""
    interquartile_range = values[len(values) * 3 // 4] - values[len(values) // 4]
    # A number in tiny units must still split.
    resolution = min(RESOLUTION, interquartile_range / 100) if interquartile_range > 0 else 0.0
    return values.searchsorted(values + resolution, side="right") - 1


def _partition_known(rows: WeightedRows, values: Floats, threshold: float) -> dict[int, WeightedRows]:
    if not math.isnan(threshold):
        sides = (values <= threshold).nonzero()[0], (values > threshold).nonzero()[0]
        return {branch: rows.take(positions) for branch, positions in enumerate(sides) if len(positions)}
    order = values.argsort(kind="stable")
    codes = values[order]
    boundaries = [0, *((codes[1:] != codes[:-1]).nonzero()[0] + 1).tolist(), len(codes)]
    return {int(codes[start]): rows.take(order[start:end]) for start, end in pairwise(boundaries) if start < end}
