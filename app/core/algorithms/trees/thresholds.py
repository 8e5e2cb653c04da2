"""The exact best threshold of every number at a node, under any criterion.

Each number's sorted rows are cut into stretches. Class counts at the stretches' ends bound every score
inside them, so only the few stretches that could hold the best threshold are scored row by row.

Counts have classes on their first axis and numbers on their second. `below` is the weight up to a
threshold, and `known` the weight of all rows that have the number.
"""

from math import isqrt
from typing import NamedTuple, Protocol

import numpy as np

from app.core.algorithms.trees.table import NEAR, Rows, Table
from app.core.arrays import Bools, Floats, Ints, blocks

BLOCK_CELLS = 1 << 18
FEW_COUNTS = 10_000  # up to here, scoring every threshold costs less than bounding them


class Criterion(Protocol):
    def min_side(self, known_weight: Floats) -> Floats:
        """The weight that each side of a threshold needs. It is above `NEAR`."""

    def scores(self, below: Floats, known: Floats) -> Floats:
        """Higher is better."""

    def ceilings(self, below: Floats, known: Floats) -> Floats:
        """What no score can exceed between neighbours along the last axis."""

    def floors(self, reached: Floats, candidates: Ints) -> Floats:
        """For each number, the score under which a threshold is of no use, given one that it has reached."""


class Thresholds(NamedTuple):
    """One for each number, lying between two ranks. Only a score that reaches its floor is sure to be the best."""

    scores: Floats
    candidates: Ints
    below: Floats
    known: Floats
    lower_ranks: Ints
    upper_ranks: Ints


def best_thresholds(
    table: Table, rows: Rows, labels: Ints, classes: int, criterion: Criterion, tolerance: float
) -> Thresholds:
    """Scores within `tolerance` are tied, and ties go to the lowest threshold."""
    parts = [
        _search(table, numbers, rows, labels, classes, criterion, tolerance)
        for numbers in blocks(len(table.numbers), BLOCK_CELLS // len(labels))
    ]
    if len(parts) == 1:
        return parts[0]
    return Thresholds._make(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))


def _search(
    table: Table, numbers: slice, rows: Rows, labels: Ints, classes: int, criterion: Criterion, tolerance: float
) -> Thresholds:
    ranks, order = _sort(table.ranks[numbers].take(rows.ids, axis=1), len(table.y))
    count, size = order.shape
    by_class = (labels == np.arange(classes)[:, None]) * rows.weights
    known = _known(table, numbers, rows, by_class)
    weights = None if (rows.weights == 1).all() else rows.weights.take(order)
    is_candidate = _changes(ranks, table.last_alike[numbers])
    is_candidate &= _sides_suffice(size, weights, known.sum(axis=0), criterion)
    candidates = is_candidate.sum(axis=1, dtype=np.int32)

    if order.size * classes <= FEW_COUNTS:
        below = by_class.take(order, axis=1).cumsum(axis=2)
        scores = np.where(is_candidate, criterion.scores(below, known[..., None]), -np.inf)
        lines, at = _first_best(scores, np.arange(count), tolerance)
        places = at
    else:
        length = max(isqrt(size) // 3, 8)
        edges = np.minimum(_counts_at_edges(labels, order, weights, classes, length), known[..., None])
        is_open = _open_stretches(edges, known, is_candidate, candidates, length, criterion, tolerance)
        owners, stretches = is_open.nonzero()
        inside = np.minimum(stretches[:, None] * length + np.arange(length), size - 1)
        cells = inside + owners[:, None] * size
        below = by_class.take(order.take(cells), axis=1).cumsum(axis=2) + edges[:, owners, stretches, None]
        scores = np.where(is_candidate.take(cells), criterion.scores(below, known[:, owners, None]), -np.inf)
        lines, at = _first_best(scores, owners, tolerance)
        places = inside[lines, at]
    lower = np.arange(count) * size + places
    upper = ranks.take(lower + 1, mode="clip")
    return Thresholds(scores[lines, at], candidates, below[:, lines, at], known, ranks.take(lower), upper)


def _sort(ranks: Ints, rank_limit: int) -> tuple[Ints, Ints]:
    """Each number's ranks in order, and the places that they came from. One sort of packed keys gives both."""
    size = ranks.shape[1]
    bits = (size - 1).bit_length()
    keys = ranks if rank_limit << bits <= 1 << 32 else ranks.astype(np.int64)
    keys <<= bits
    keys |= np.arange(size, dtype=keys.dtype)
    keys.sort(axis=1)
    order = (keys & ((1 << bits) - 1)).astype(np.intp)
    keys >>= bits
    return keys, order


def _known(table: Table, numbers: slice, rows: Rows, by_class: Floats) -> Floats:
    features = table.numbers[numbers]
    known: Floats = by_class.sum(axis=1, keepdims=True).repeat(len(features), axis=1)
    if len(gaps := table.has_missing[features].nonzero()[0]):
        known[:, gaps] = by_class @ ~np.isnan(table.columns[features[gaps, None], rows.ids]).T
    return known


def _changes(ranks: Ints, last_alike: Ints) -> Bools:
    """The places after which the value changes."""
    alike = last_alike.take(ranks + np.arange(0, last_alike.size, last_alike.shape[1])[:, None])
    changes = np.zeros(ranks.shape, dtype=bool)
    np.greater(ranks[:, 1:], alike[:, :-1], out=changes[:, :-1])
    return changes


def _sides_suffice(size: int, weights: Floats | None, known_weight: Floats, criterion: Criterion) -> Bools:
    """The places with enough known weight on both sides. Missing values sort last, so they hold none."""
    passed = np.arange(1.0, size + 1) if weights is None else weights.cumsum(axis=1)
    least = criterion.min_side(known_weight) - NEAR
    return (passed >= least[:, None]) & (passed <= (known_weight - least)[:, None])


def _counts_at_edges(labels: Ints, order: Ints, weights: Floats | None, classes: int, length: int) -> Floats:
    """The weight of each class before the first stretch, and after each one."""
    count, size = order.shape
    edges = (size - 1) // length + 2
    cells = (labels * (count * edges)).take(order)
    cells += np.arange(size) // length + 1
    cells += np.arange(count)[:, None] * edges
    counts = np.bincount(cells.ravel(), None if weights is None else weights.ravel(), classes * count * edges)
    return counts.reshape(classes, count, edges).cumsum(axis=2, dtype=np.float64)


def _open_stretches(
    edges: Floats,
    known: Floats,
    is_candidate: Bools,
    candidates: Ints,
    length: int,
    criterion: Criterion,
    tolerance: float,
) -> Bools:
    """Those that could hold the best threshold."""
    starts = np.arange(0, is_candidate.shape[1], length)
    at_edges = criterion.scores(edges[..., 1:-1], known[..., None])
    reached = at_edges.max(axis=1, where=is_candidate[:, starts[1:] - 1], initial=-np.inf)
    floors = criterion.floors(reached, candidates) - tolerance
    is_open: Bools = criterion.ceilings(edges, known[..., None]) >= floors[:, None]
    is_open &= np.logical_or.reduceat(is_candidate, starts, axis=1)
    is_open[:, 0] |= ~is_open.any(axis=1)  # every number gets an answer
    return is_open


def _first_best(scores: Floats, owners: Ints, tolerance: float) -> tuple[Ints, Ints]:
    """Each number's best line of scores, and the best place in it. `owners` has the number of each line."""
    tops = scores.max(axis=1)
    if len(owners) == owners[-1] + 1:
        return owners, (scores >= (tops - tolerance)[:, None]).argmax(axis=1)
    firsts = owners.searchsorted(np.arange(owners[-1] + 1))
    enough = np.maximum.reduceat(tops, firsts) - tolerance
    good = (tops >= enough[owners]).nonzero()[0]
    lines = good[good.searchsorted(firsts)]
    return lines, (scores[lines] >= enough[:, None]).argmax(axis=1)
