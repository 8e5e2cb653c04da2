"""The exact best threshold of every number at a node, under any criterion, by branch and bound.

Each number's sorted rows are cut into segments. The class counts at a segment's ends give an upper bound on every
score inside it, so only the few segments that could hold the best threshold are scored row by row.

Counts are shaped (classes, numbers, ...). `left` counts the rows up to a threshold, and `known` all rows in which the
number is not missing. A position among the sorted rows stands for the threshold just after it.
"""

from math import isqrt
from typing import NamedTuple, Protocol

import numpy as np

from app.core.algorithms.trees.training_set import EPSILON, TrainingSet, WeightedRows
from app.core.arrays import Bools, Floats, Ints, blocks

BLOCK_CELLS = 1 << 18  # numbers times rows searched at once, which bounds memory
MAX_EXHAUSTIVE_SIZE = (
    10_000  # up to so many classes times numbers times rows, scoring every threshold costs less than bounding
)
MIN_SEGMENT_ROWS = 8  # a shorter segment would save little over scoring its rows


class Criterion(Protocol):
    def min_side_weight(self, known_weight: Floats) -> Floats:
        """The weight that each side of a threshold needs, shaped (numbers,). It is above `EPSILON`."""

    def scores(self, left: Floats, known: Floats) -> Floats:
        """The score of each threshold, shaped like `left` without its class axis. Higher is better."""

    def upper_bounds(self, left: Floats, known: Floats) -> Floats:
        """What no score in a segment exceeds, shaped (numbers, segments). `left` has the counts at their ends."""

    def min_useful_scores(self, best_scores: Floats, n_candidates: Ints) -> Floats:
        """For each number, the score under which a threshold cannot be chosen, given the best ones so far."""


class Thresholds(NamedTuple):
    """One for each number, lying between two ranks. It is sure to be the best only if its score is useful."""

    scores: Floats  # (numbers,); -inf where no threshold is allowed
    n_candidates: Ints  # (numbers,): how many thresholds were allowed
    left: Floats  # (classes, numbers)
    known: Floats  # (classes, numbers)
    lower_ranks: Ints  # (numbers,)
    upper_ranks: Ints  # (numbers,)


def best_thresholds(
    data: TrainingSet, rows: WeightedRows, labels: Ints, n_classes: int, criterion: Criterion, tolerance: float
) -> Thresholds:
    """`labels` has a class for each of `rows`. Scores within `tolerance` tie, and ties go to the lowest threshold."""
    parts = [
        _search_block(data, numbers, rows, labels, n_classes, criterion, tolerance)
        for numbers in blocks(len(data.numbers), BLOCK_CELLS // len(labels))
    ]
    if len(parts) == 1:
        return parts[0]
    return Thresholds._make(np.concatenate(field, axis=-1) for field in zip(*parts, strict=True))


def _search_block(
    data: TrainingSet,
    numbers: slice,
    rows: WeightedRows,
    labels: Ints,
    n_classes: int,
    criterion: Criterion,
    tolerance: float,
) -> Thresholds:
    ranks, order = _sort_with_order(data.ranks[numbers].take(rows.ids, axis=1), len(data.y))
    n_numbers, n_rows = order.shape
    class_weights = (labels == np.arange(n_classes)[:, None]) * rows.weights  # (classes, rows)
    known = _known_counts(data, numbers, rows, class_weights)
    sorted_weights = None if (rows.weights == 1).all() else rows.weights.take(order)
    is_candidate = _is_value_change(ranks, data.last_tied_ranks[numbers])
    is_candidate &= _has_enough_weight(n_rows, sorted_weights, known.sum(axis=0), criterion)
    n_candidates = is_candidate.sum(axis=1, dtype=np.int32)

    # Either way, `scores` is shaped (scored segments, segment rows).
    if order.size * n_classes <= MAX_EXHAUSTIVE_SIZE:  # each number's rows are one segment
        left = class_weights.take(order, axis=1).cumsum(axis=2)
        scores = np.where(is_candidate, criterion.scores(left, known[..., None]), -np.inf)
        best_segments, best_offsets = _first_best(scores, np.arange(n_numbers), tolerance)
        best_positions = best_offsets
    else:
        segment_rows = max(isqrt(n_rows) // 3, MIN_SEGMENT_ROWS)  # balances bounding them against scoring them
        boundary_counts = _boundary_counts(labels, order, sorted_weights, n_classes, segment_rows)
        boundary_counts = np.minimum(boundary_counts, known[..., None])  # without the missing rows, which sort last
        segment_numbers, segments = _promising_segments(
            boundary_counts, known, is_candidate, n_candidates, segment_rows, criterion, tolerance
        ).nonzero()
        positions = np.minimum(segments[:, None] * segment_rows + np.arange(segment_rows), n_rows - 1)
        indices = positions + segment_numbers[:, None] * n_rows
        left = class_weights.take(order.take(indices), axis=1).cumsum(axis=2)
        left += boundary_counts[:, segment_numbers, segments, None]
        scores = np.where(is_candidate.take(indices), criterion.scores(left, known[:, segment_numbers, None]), -np.inf)
        best_segments, best_offsets = _first_best(scores, segment_numbers, tolerance)
        best_positions = positions[best_segments, best_offsets]

    best_indices = np.arange(n_numbers) * n_rows + best_positions
    return Thresholds(
        scores=scores[best_segments, best_offsets],
        n_candidates=n_candidates,
        left=left[:, best_segments, best_offsets],
        known=known,
        lower_ranks=ranks.take(best_indices),
        upper_ranks=ranks.take(best_indices + 1, mode="clip"),
    )


def _sort_with_order(ranks: Ints, rank_limit: int) -> tuple[Ints, Ints]:
    """`sort` and `argsort` of (numbers, rows), from one sort of keys that pack rank and position.

    All ranks are below `rank_limit`. It may overwrite `ranks`.
    """
    n_rows = ranks.shape[1]
    position_bits = (n_rows - 1).bit_length()
    keys = ranks if rank_limit << position_bits <= 1 << 32 else ranks.astype(np.int64)
    keys <<= position_bits
    keys |= np.arange(n_rows, dtype=keys.dtype)
    keys.sort(axis=1)
    order = (keys & ((1 << position_bits) - 1)).astype(np.intp)
    keys >>= position_bits
    return keys, order


def _known_counts(data: TrainingSet, numbers: slice, rows: WeightedRows, class_weights: Floats) -> Floats:
    """The counts of the rows in which each number is not missing, shaped (classes, numbers)."""
    features = data.numbers[numbers]
    known: Floats = class_weights.sum(axis=1, keepdims=True).repeat(len(features), axis=1)
    incomplete = data.has_missing[features].nonzero()[0]
    if len(incomplete):
        known[:, incomplete] = class_weights @ ~np.isnan(data.columns[features[incomplete, None], rows.ids]).T
    return known


def _is_value_change(sorted_ranks: Ints, last_tied_ranks: Ints) -> Bools:
    """Whether the value changes after each position, shaped (numbers, rows)."""
    number_starts = np.arange(0, last_tied_ranks.size, last_tied_ranks.shape[1])[:, None]
    last_tied = last_tied_ranks.take(sorted_ranks + number_starts)
    is_change = np.zeros(sorted_ranks.shape, dtype=bool)
    np.greater(sorted_ranks[:, 1:], last_tied[:, :-1], out=is_change[:, :-1])
    return is_change


def _has_enough_weight(n_rows: int, sorted_weights: Floats | None, known_weight: Floats, criterion: Criterion) -> Bools:
    """Whether each position has enough known weight on both sides. Missing values sort last, so theirs never do."""
    left_weight = np.arange(1.0, n_rows + 1) if sorted_weights is None else sorted_weights.cumsum(axis=1)
    min_weight = criterion.min_side_weight(known_weight) - EPSILON
    return (left_weight >= min_weight[:, None]) & (left_weight <= (known_weight - min_weight)[:, None])


def _boundary_counts(
    labels: Ints, order: Ints, sorted_weights: Floats | None, n_classes: int, segment_rows: int
) -> Floats:
    """The counts before the first segment and up to the end of each, shaped (classes, numbers, segments + 1)."""
    n_numbers, n_rows = order.shape
    n_boundaries = (n_rows - 1) // segment_rows + 2
    indices = (labels * (n_numbers * n_boundaries)).take(order)
    indices += np.arange(n_rows) // segment_rows + 1
    indices += np.arange(n_numbers)[:, None] * n_boundaries
    weights = None if sorted_weights is None else sorted_weights.ravel()
    counts = np.bincount(indices.ravel(), weights, n_classes * n_numbers * n_boundaries)
    return counts.reshape(n_classes, n_numbers, n_boundaries).cumsum(axis=2, dtype=np.float64)


def _promising_segments(
    boundary_counts: Floats,
    known: Floats,
    is_candidate: Bools,
    n_candidates: Ints,
    segment_rows: int,
    criterion: Criterion,
    tolerance: float,
) -> Bools:
    """Whether each segment could hold the best threshold, shaped (numbers, segments)."""
    starts = np.arange(0, is_candidate.shape[1], segment_rows)
    boundary_scores = criterion.scores(boundary_counts[..., 1:-1], known[..., None])
    best_scores = boundary_scores.max(axis=1, where=is_candidate[:, starts[1:] - 1], initial=-np.inf)
    min_scores = criterion.min_useful_scores(best_scores, n_candidates) - tolerance
    is_promising: Bools = criterion.upper_bounds(boundary_counts, known[..., None]) >= min_scores[:, None]
    is_promising &= np.logical_or.reduceat(is_candidate, starts, axis=1)
    is_promising[:, 0] |= ~is_promising.any(axis=1)  # every number gets an answer
    return is_promising


def _first_best(scores: Floats, segment_numbers: Ints, tolerance: float) -> tuple[Ints, Ints]:
    """For each number, the segment and the offset in it of the first score within `tolerance` of its best.

    `scores` is (segments, segment rows). `segment_numbers` ascends, and says which number each segment belongs to.
    """
    segment_maxima = scores.max(axis=1)
    n_numbers = segment_numbers[-1] + 1
    if len(segment_numbers) == n_numbers:
        return segment_numbers, (scores >= (segment_maxima - tolerance)[:, None]).argmax(axis=1)
    first_segments = segment_numbers.searchsorted(np.arange(n_numbers))
    min_scores = np.maximum.reduceat(segment_maxima, first_segments) - tolerance
    tied_segments = (segment_maxima >= min_scores[segment_numbers]).nonzero()[0]
    best_segments = tied_segments[tied_segments.searchsorted(first_segments)]
    return best_segments, (scores[best_segments] >= min_scores[:, None]).argmax(axis=1)
