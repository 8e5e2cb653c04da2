"""What leaves and rules answer: the label from their class counts, and probabilities from smoothed ones."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from app.core.arrays import Floats, Ints, blocks, ratio
from app.core.stored import Stored
from app.core.terms import Explanation, Terms

MAX_ARRIVALS = 1 << 21
TIE = 1e-9


class Arrivals(NamedTuple):
    """Shares of rows that end at leaves or rules. Each row's come in an order that no other row affects."""

    rows: Ints
    ends: Ints
    shares: Floats

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        return cls._make(np.concatenate(field) for field in zip(*parts, strict=True))


def smoothed(counts: Floats, prior: Floats, smoothing: float) -> Floats:
    """The m-estimate: `smoothing` rows that follow the prior join the counts."""
    smoothing = max(smoothing, TIE)  # so that a rule that no row reaches has an answer
    shares: Floats = (counts + smoothing * prior) / (counts.sum(axis=-1, keepdims=True) + smoothing)
    return shares


def overall_shares(counts: Floats) -> Floats:
    """No class is impossible, even one without rows."""
    return smoothed(counts, np.full(len(counts), 1 / len(counts)), 1.0)


@dataclass(frozen=True, eq=False)
class Outcomes(Stored, tag="leaf_outcomes"):
    counts: Floats  # (ends, classes): the training weight, in rows of average weight
    estimates: Floats  # (ends, classes): smoothed shares
    precedence: Ints  # the classes, in the order in which they win ties

    @classmethod
    def of(cls, counts: Floats, estimates: Floats, overall: Floats) -> Self:
        return cls(counts, estimates, np.argsort(-overall.round(6), kind="stable"))

    @cached_property
    def frequencies(self) -> Floats:
        return ratio(self.counts, self.counts.sum(axis=1, keepdims=True), 0.0)

    @cached_property
    def probabilities(self) -> Floats:
        """For rows that reach one end whole."""
        return self._decide(self.frequencies, self.estimates.copy())

    def batches(self, x: Floats) -> Iterator[Floats]:
        """Pieces of `x` that stay small even if their missing values lead to every end."""
        size = MAX_ARRIVALS // len(self.counts)
        if len(x) <= size or not np.isnan(x).any():
            size = 1 << 13
        return (np.ascontiguousarray(x[rows]) for rows in blocks(max(len(x), 1), size))

    def blend(self, arrivals: Arrivals, count: int) -> Floats:
        rows, ends, shares = arrivals
        if len(rows) == count and (shares == 1).all():
            whole = np.empty((count, len(self.precedence)))
            whole[rows] = self.probabilities[ends]
            return whole
        frequencies, estimates = (
            np.stack([np.bincount(rows, column[ends] * shares, count) for column in table.T], axis=1, dtype=float)
            for table in (self.frequencies, self.estimates)
        )
        return self._decide(frequencies, estimates)

    def _labels(self, frequencies: Floats) -> Ints:
        is_top = frequencies >= frequencies.max(axis=1, keepdims=True) - TIE
        labels: Ints = self.precedence[is_top[:, self.precedence].argmax(axis=1)]
        return labels

    def _decide(self, frequencies: Floats, estimates: Floats) -> Floats:
        """Smoothing may bring another class level with the label, but never past it."""
        labelled = np.arange(len(estimates)), self._labels(frequencies)
        estimates[labelled] = estimates.max(axis=1) + TIE
        estimates /= estimates.cumsum(axis=1)[:, -1:]
        return estimates

    def describe(self, terms: Terms, total: float) -> list[Explanation]:
        ends = zip(self._labels(self.frequencies), self.counts.sum(axis=1), self.frequencies.tolist(), strict=True)
        return [
            {
                "class": terms.classes[label],
                "rows": float(weight),
                "coverage": float(weight / total),
                "precision": frequencies[label],
                "frequencies": dict(zip(terms.classes, frequencies, strict=True)),
            }
            for label, weight, frequencies in ends
        ]

    def tie_order(self, terms: Terms) -> list[str]:
        return [terms.classes[label] for label in self.precedence]
