"""The losses that boosting descends. Scores are float32, shaped (outputs, rows); two classes need one output."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.arrays import Floats, softmax
from app.core.sample import Sample

# Each row's weighted -gradient + hessian * 1j. Packed so, one sum serves both.
Pairs = NDArray[np.complex128]
Scores = NDArray[Any]

_SECOND_CLASS = np.array([0.0, 1.0])


class SquaredError:
    longest_step = np.inf

    def __init__(self, sample: Sample) -> None:
        self.start: Floats = np.average(sample.y, weights=sample.weights, keepdims=True)
        self.unit = float(sample.y.std()) or 1.0  # scores are in these, which float32 can hold
        self._targets = ((sample.y - self.start) / self.unit).astype(np.float32)
        self._weights = _mean_one(sample.weights)

    def first_scores(self) -> Scores:
        return np.zeros((1, len(self._targets)), np.float32)

    def derivatives(self, scores: Scores, out: Pairs, rng: Generator) -> tuple[Floats, Floats]:
        """Writes every output's pairs to `out`, and returns the gradient and hessian that splits follow."""
        gradient = (self._targets - scores[0]) * self._weights
        out.real, out.imag = gradient, self._weights
        return gradient, self._weights


class LogLoss:
    longest_step = 10.0
    unit = 1.0

    def __init__(self, sample: Sample) -> None:
        self.start: Floats = np.log(sample.class_shares() + 0.01 / len(sample))
        self._targets = (sample.y == np.arange(int(sample.classes == 2), sample.classes)[:, None]).astype(np.float32)
        self._weights = _mean_one(sample.weights)

    def first_scores(self) -> Scores:
        each = np.diff(self.start) if len(self.start) == 2 else self.start
        return np.repeat(each[:, None], len(self._weights), axis=1).astype(np.float32)

    def derivatives(self, scores: Scores, out: Pairs, rng: Generator) -> tuple[Floats, Floats]:
        """With many classes, splits follow one strong direction among the classes' gradients."""
        if len(scores) == 1:
            shares = np.negative(scores)  # each step in place: on large tables, fresh arrays miss the cache
            np.exp(np.minimum(shares, 40, out=shares), out=shares)
            np.reciprocal(np.add(shares, 1, out=shares), out=shares)
        else:
            shares = np.exp(np.maximum(scores - scores.max(axis=0), -40))
            shares /= shares.sum(axis=0)
        gradients, hessians = self._targets - shares, 1 - shares
        gradients *= self._weights
        hessians *= shares
        hessians *= self._weights
        out.real, out.imag = gradients, hessians
        if len(scores) == 1:
            return gradients[0], hessians[0]
        direction = gradients @ (rng.standard_normal(len(scores), np.float32) @ gradients)  # one power iteration
        direction /= np.linalg.norm(direction) + 1e-20
        spread = np.maximum(direction**2 @ shares - (direction @ shares) ** 2, 0)
        return direction @ gradients, spread * self._weights


def output_of(start: Floats, totals: Floats) -> Floats:
    """Values or probabilities, from the starting scores and the trees' totals."""
    if len(start) == 1:
        return start + totals
    return softmax(start + (totals * _SECOND_CLASS if len(start) == 2 else totals))


def _mean_one(weights: Floats) -> Scores:
    return np.asarray(weights / weights.mean(), np.float32)
