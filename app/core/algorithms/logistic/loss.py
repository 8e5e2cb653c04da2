"""The cross-entropy of a linear model, and its gradient.

Coefficients are shaped (outputs, 1 + width), intercepts first. Two classes need one output.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats, Ints, blocks
from app.core.preparation import Design

BLOCK_CELLS = 1 << 17


class Point(NamedTuple):
    coefficients: Floats
    loss: float
    gradient: Floats
    probabilities: Floats  # (outputs, rows)


class CrossEntropy:
    def __init__(self, design: Design, y: Ints, weights: Floats) -> None:
        dtype, classes = design.dense.dtype, int(y.max()) + 1
        self.design = design
        self.weights = (weights / weights.sum()).astype(dtype)
        self.targets = (y == np.arange(int(classes == 2), classes)[:, None]).astype(dtype)
        self.resolution = 8 * float(np.finfo(dtype).eps)
        # A block is multiplied twice, the second time from the cache.
        self._blocks = blocks(len(y), max(BLOCK_CELLS // max(design.dense.shape[1], classes), 512))

    def start(self) -> Point:
        """The best model that uses no feature."""
        shares = (self.targets @ self.weights).astype(np.float64)
        coefficients = np.zeros((len(shares), self.design.width + 1))
        others = (1 - self.targets) @ self.weights if len(shares) == 1 else 1.0
        coefficients[:, 0] = np.log(shares / others)
        return self.at(coefficients)

    def at(self, coefficients: Floats) -> Point:
        dense, ones = self.design.dense, self.design.ones
        sparse_start = 1 + dense.shape[1]
        rounded = coefficients.astype(dense.dtype)
        loss, gradient = 0.0, np.zeros_like(coefficients)
        probabilities, residuals = np.empty((2, *self.targets.shape), dense.dtype)
        for rows in self._blocks:
            scores = rounded[:, 1:sparse_start] @ dense[rows].T
            scores += rounded[:, :1]
            for columns in ones[rows].T:
                scores += rounded[:, 1:].take(columns, axis=1)
            link = _sigmoid if len(scores) == 1 else _softmax
            loss += float(link(scores, self.targets[:, rows], probabilities[:, rows]) @ self.weights[rows])
            residual = np.subtract(probabilities[:, rows], self.targets[:, rows], out=residuals[:, rows])
            residual *= self.weights[rows]
            gradient[:, 1:sparse_start] += residual @ dense[rows]
        gradient[:, 0] = residuals.sum(axis=1)
        for columns in ones.T:
            gradient[:, 1:] += [np.bincount(columns, residual, self.design.width) for residual in residuals]
        return Point(coefficients, loss, gradient, probabilities)

    def is_settled(self, point: Point, slope: float, tolerance: float) -> bool:
        """Whether a Newton step with this slope gains too little. Separable classes drive the loss itself to 0."""
        return -slope / 2 < tolerance * (point.loss + 1e-3)

    def descend(self, point: Point, step: Floats, slope: float, penalty: Callable[[Floats], float]) -> Point | None:
        """The step, shortened until it lowers the penalised loss; None if no length does."""
        before, length = point.loss + penalty(point.coefficients), 1.0
        while length > 1e-12:
            moved = self.at(point.coefficients + length * step)
            rise = moved.loss + penalty(moved.coefficients) - before
            if rise <= 1e-4 * length * slope + self.resolution * before:
                return moved
            length *= max(-slope * length / (2 * (rise - slope * length)), 0.1)  # the parabola's minimum
        return None

    def telling_rows(self, point: Point, count: int) -> tuple[Ints, Floats]:
        """At most `count` rows, with weights, that stand for all rows in the Hessian: the model is unsure of them."""
        if len(self.weights) <= count:
            return np.arange(len(self.weights)), self.weights
        doubt = np.einsum("kn,kn->n", point.probabilities, 1 - point.probabilities) + 1e-12
        running = np.cumsum(doubt * self.weights, dtype=np.float64)
        rows = np.searchsorted(running, (np.arange(count) + 0.5) * running[-1] / count)
        return rows, float(running[-1]) / count / doubt[rows]


def _sigmoid(scores: Floats, targets: Floats, out: Floats) -> Floats:
    """Writes the probabilities to `out` and returns each row's loss."""
    clipped = np.minimum(np.maximum(scores, -60.0), 60.0)
    odds = np.exp(clipped)
    total = odds + 1.0
    np.divide(odds, total, out=out)
    losses: Floats = np.log(total) + np.maximum(scores - clipped, 0.0) - targets * scores
    return losses.ravel()


def _softmax(scores: Floats, targets: Floats, out: Floats) -> Floats:
    scores -= scores.max(axis=0)
    np.exp(np.maximum(scores, -60.0), out=out)  # denormal numbers would slow every later product
    total = out.sum(axis=0)
    out /= total
    losses: Floats = np.log(total) - np.einsum("kn,kn->n", targets, scores)
    return losses
