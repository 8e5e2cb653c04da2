"""What leaves answer: the label from their class counts, and probabilities from smoothed ones.

A leaf here is wherever a row can end: a rule, or any node of a tree.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from app.core.arrays import Floats, Ints, blocks, ratio
from app.core.stored import Stored
from app.core.terms import Explanation, Vocabulary

BATCH_ROWS = 1 << 13  # routed at once, to stay in the CPU's cache
MAX_ASSIGNMENTS = 1 << 21  # bounds a batch's memory where missing values lead every row to every leaf
TIE_TOLERANCE = 1e-9  # class shares that differ by less are tied


class Assignments(NamedTuple):
    """Row `rows[i]` reaches node or rule `nodes[i]` with `shares[i]` of its weight. A missing value divides a row.

    The order of one row's entries depends on no other row, so its sums round alike in any batch.
    """

    rows: Ints
    nodes: Ints
    shares: Floats

    @classmethod
    def concatenate(cls, parts: list[Self]) -> Self:
        return cls._make(np.concatenate(field) for field in zip(*parts, strict=True))


def m_estimate(counts: Floats, prior: Floats, smoothing: float) -> Floats:
    """Class shares along the last axis, after `smoothing` rows that follow the prior have joined the counts."""
    smoothing = max(smoothing, TIE_TOLERANCE)  # so that a rule that no row reaches has an answer
    shares: Floats = (counts + smoothing * prior) / (counts.sum(axis=-1, keepdims=True) + smoothing)
    return shares


def class_prior(counts: Floats) -> Floats:
    """The shares of the classes, smoothed so that even one without rows is possible."""
    return m_estimate(counts, np.full(len(counts), 1 / len(counts)), 1.0)


@dataclass(frozen=True, eq=False)
class LeafOutcomes(Stored, tag="leaf_outcomes"):
    counts: Floats  # (leaves, classes)
    estimates: Floats  # (leaves, classes): smoothed shares
    precedence: Ints  # the classes, in the order in which they win ties: commonest first

    @classmethod
    def of(cls, counts: Floats, estimates: Floats, class_totals: Floats) -> Self:
        return cls(counts, estimates, np.argsort(-class_totals.round(6), kind="stable"))

    @cached_property
    def frequencies(self) -> Floats:
        """Unsmoothed shares, shaped (leaves, classes). They decide the label."""
        return ratio(self.counts, self.counts.sum(axis=1, keepdims=True), 0.0)

    @cached_property
    def probabilities(self) -> Floats:
        """The prediction for a row that reaches one leaf whole, shaped (leaves, classes)."""
        return self._with_label_on_top(self.frequencies, self.estimates.copy())

    def batches(self, x: Floats) -> Iterator[Floats]:
        """Contiguous pieces of `x` to route one at a time. There is always at least one."""
        batch_rows = MAX_ASSIGNMENTS // len(self.counts)
        if len(x) <= batch_rows or not np.isnan(x).any():
            batch_rows = BATCH_ROWS
        return (np.ascontiguousarray(x[rows]) for rows in blocks(max(len(x), 1), batch_rows))

    def predict(self, assignments: Assignments, n_rows: int) -> Floats:
        """Each row's probabilities, mixed over the leaves that it reaches. Shaped (rows, classes)."""
        rows, leaves, shares = assignments
        if len(rows) == n_rows and (shares == 1).all():
            probabilities = np.empty((n_rows, len(self.precedence)))
            probabilities[rows] = self.probabilities[leaves]
            return probabilities

        def mixed(by_leaf: Floats) -> Floats:
            by_class = [np.bincount(rows, column[leaves] * shares, n_rows) for column in by_leaf.T]
            return np.stack(by_class, axis=1, dtype=float)

        return self._with_label_on_top(mixed(self.frequencies), mixed(self.estimates))

    def _labels(self, frequencies: Floats) -> Ints:
        is_top = frequencies >= frequencies.max(axis=1, keepdims=True) - TIE_TOLERANCE
        labels: Ints = self.precedence[is_top[:, self.precedence].argmax(axis=1)]
        return labels

    def _with_label_on_top(self, frequencies: Floats, estimates: Floats) -> Floats:
        """Raises the label's estimate just above the others, in place, so that smoothing never changes a label."""
        estimates[np.arange(len(estimates)), self._labels(frequencies)] = estimates.max(axis=1) + TIE_TOLERANCE
        estimates /= estimates.cumsum(axis=1)[:, -1:]  # a running sum adds in the same order for any batch
        return estimates

    def describe(self, terms: Vocabulary, total_weight: float) -> list[Explanation]:
        leaves = zip(self._labels(self.frequencies), self.counts.sum(axis=1), self.frequencies.tolist(), strict=True)
        return [
            {
                "class": terms.classes[label],
                "rows": float(weight),
                "coverage": float(weight / total_weight),
                "precision": frequencies[label],
                "frequencies": dict(zip(terms.classes, frequencies, strict=True)),
            }
            for label, weight, frequencies in leaves
        ]

    def tie_order(self, terms: Vocabulary) -> list[str]:
        return [terms.classes[label] for label in self.precedence]
