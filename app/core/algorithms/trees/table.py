"""Training rows arranged for the split search, and how a test divides them."""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.sample import Sample

NEAR = 1e-6  # weights and scores that differ by less are tied
RESOLUTION = 1e-5  # C4.5 takes numbers this close as equal
MAX_COPIES = 32  # of a node's rows, when those with a missing value go down all its branches


class Rows(NamedTuple):
    """Some rows of a table. A row that met a missing value on the way has only part of its weight."""

    ids: Ints
    weights: Floats

    def where(self, chosen: Bools | Ints | slice) -> "Rows":
        return Rows(self.ids[chosen], self.weights[chosen])


class Test(NamedTuple):
    """A number takes branch 0 up to the threshold and branch 1 above it. A category's branches are its codes."""

    feature: int
    threshold: float = math.nan


class Table:
    """Numbers are ranked once, so that a node sorts small integers. Each level that occurs gets a slot."""

    def __init__(self, sample: Sample) -> None:
        self.columns = np.ascontiguousarray(sample.x.T)
        self.y, self.classes = sample.y.astype(np.intp), sample.classes
        # The algorithms take weights as counts of evidence, so the average row must weigh 1.
        weights = sample.weights / sample.weights.max()
        self.rows = Rows(np.arange(len(sample)), weights / weights.mean())
        self.has_missing: Bools = np.isnan(self.columns.max(axis=1))
        self.numbers, self.categories = np.flatnonzero(sample.levels == 0), np.flatnonzero(sample.levels)

        # Each column's distinct values in order, then NaN if any is missing.
        self.values: list[Floats] = []
        ranks = np.empty(self.columns.shape, np.uint32)
        for feature, column in enumerate(self.columns):
            values, ranks[feature] = np.unique(column, return_inverse=True)
            self.values.append(values)
        sizes = np.array([len(values) for values in self.values])
        self.distinct = sizes - self.has_missing
        self.ranks = ranks[self.numbers]
        self.last_alike = np.zeros(self.ranks.shape, np.uint32)  # by number and rank
        for number, feature in enumerate(self.numbers.tolist()):
            self.last_alike[number, : sizes[feature]] = _last_alike(self.values[feature])

        slots = sizes[self.categories]
        self.slots = ranks[self.categories] + (slots.cumsum() - slots)[:, None]
        self.slot_owners = np.arange(len(slots)).repeat(slots)
        self.slot_codes = np.concatenate([[], *(self.values[feature] for feature in self.categories)])

    def class_counts(self, rows: Rows) -> Floats:
        return np.bincount(self.y[rows.ids], rows.weights, self.classes).astype(np.float64, copy=False)

    def level_counts(self, rows: Rows, labels: Ints, classes: int) -> tuple[Ints, Floats]:
        """The slots of levels, and their weights shaped (classes, slots). Missing values are left out."""
        cells, slots = self.slots.take(rows.ids, axis=1), np.arange(len(self.slot_codes))
        if len(slots) > 4 * cells.size:  # a small node must not pay for thousands of absent levels
            slots, cells = np.unique(cells, return_inverse=True)
        weights = np.broadcast_to(rows.weights, cells.shape).ravel()
        counts = np.bincount((cells + labels * len(slots)).ravel(), weights, classes * len(slots))
        is_level = ~np.isnan(self.slot_codes[slots])
        return slots[is_level], counts.reshape(classes, -1).compress(is_level, axis=1)

    def between(self, number: int, lower_rank: int, upper_rank: int) -> Test:
        """The test at the greatest training value that is at most halfway between two of a number's values."""
        feature = int(self.numbers[number])
        values = self.values[feature][lower_rank : upper_rank + 1]
        low, high = values[0].item(), values[-1].item()
        middle = (low + high) / 2 + 2 * math.ulp(max(-low, high))  # rounding must not hide a value exactly halfway
        return Test(feature, float(values[values[:-1].searchsorted(middle, side="right") - 1]))

    def divide(self, rows: Rows, test: Test) -> dict[int, Rows]:
        """The branches that known values take. The other rows go down each of them, in proportion."""
        values = self.columns[test.feature][rows.ids]
        if not (self.has_missing[test.feature] and (is_missing := np.isnan(values)).any()):
            return _branches(rows, values, test.threshold)
        unknown, known = rows.where(is_missing), rows.where(~is_missing)
        branches = _branches(known, values[~is_missing], test.threshold)
        # Across very many branches, each takes a sample of the unknown rows, or the work would be quadratic.
        stride = 1 + len(branches) * len(unknown.ids) // (MAX_COPIES * len(values))
        known_weight = known.weights.sum()
        for index, (code, (ids, weights)) in enumerate(branches.items()):
            taken = unknown.where(slice(index % stride, None, stride))
            share = weights.sum() / known_weight * (unknown.weights.sum() / taken.weights.sum() if stride > 1 else 1)
            branches[code] = Rows(np.concatenate([ids, taken.ids]), np.concatenate([weights, taken.weights * share]))
        return branches


def _last_alike(values: Floats) -> Ints:
    """For each rank, the last one that is too close for a threshold to separate them."""
    spread = values[len(values) * 3 // 4] - values[len(values) // 4]
    resolution = min(RESOLUTION, spread / 100) if spread > 0 else 0.0  # a number in tiny units must still split
    return values.searchsorted(values + resolution, side="right") - 1


def _branches(rows: Rows, values: Floats, threshold: float) -> dict[int, Rows]:
    if not math.isnan(threshold):
        sides = (values <= threshold).nonzero()[0], (values > threshold).nonzero()[0]
        return {code: rows.where(places) for code, places in enumerate(sides) if len(places)}
    order = values.argsort(kind="stable")
    codes = values[order]
    edges = [0, *((codes[1:] != codes[:-1]).nonzero()[0] + 1).tolist(), len(codes)]
    return {int(codes[start]): rows.where(order[start:end]) for start, end in pairwise(edges) if start < end}
