"""The cross-entropy of a linear model, and its gradient.

Coefficients are shaped (outputs, 1 + width), intercepts first. Two classes need one output.
"""

from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats, Ints, blocks
from app.core.preparation import DesignMatrix

TILE_PRODUCTS = 900_000
SAMPLED_ROWS = 4096


class Point(NamedTuple):
    coefficients: Floats
    loss: float
    gradient: Floats
    probabilities: Floats  # (outputs, rows)


class CrossEntropy:
    def __init__(self, design: DesignMatrix, y: Ints, weights: Floats) -> None:
        dtype, classes = design.dense.dtype, int(y.max()) + 1
        self.design = design
        self.weights = (weights / weights.sum()).astype(dtype)
        self.targets = (y == np.arange(int(classes == 2), classes)[:, None]).astype(dtype)
        self.resolution = 8 * float(np.finfo(dtype).eps)
        # A tile stays in the cache between the two products that need it.
        by_column, products = np.ascontiguousarray(design.dense.T), len(self.targets) * (design.dense.shape[1] + 1)
        self._tiles = [(rows, by_column[:, rows]) for rows in blocks(len(y), max(TILE_PRODUCTS // products, 1024))]

    def start(self) -> Point:
        """The best model that uses no feature."""
        shares = (self.targets @ self.weights).astype(np.float64)
        coefficients = np.zeros((len(shares), self.design.width + 1))
        others = (1 - self.targets) @ self.weights if len(shares) == 1 else 1.0
        coefficients[:, 0] = np.log(shares / others)
        return self.at(coefficients)

    def at(self, coefficients: Floats) -> Point:
        ones, sparse_start = self.design.ones, 1 + self.design.dense.shape[1]
        rounded, link = coefficients.astype(self.weights.dtype), _sigmoid if len(coefficients) == 1 else _softmax
        loss, gradient, probabilities = 0.0, np.zeros_like(coefficients), np.empty_like(self.targets)
        for rows, tile in self._tiles:
            scores, targets, weights = rounded[:, 1:sparse_start] @ tile, self.targets[:, rows], self.weights[rows]
            scores += rounded[:, :1]
            for columns in ones[rows].T:
                scores += rounded[:, 1:].take(columns, axis=1)
            loss += float(link(scores, targets, probabilities[:, rows]) @ weights)
            residuals = np.subtract(probabilities[:, rows], targets, out=scores)
            residuals *= weights
            gradient[:, 0] += residuals.sum(axis=1)
            gradient[:, 1:sparse_start] += residuals @ tile.T
        for columns in ones.T:
            residuals = (probabilities - self.targets) * self.weights
            gradient[:, 1:] += [np.bincount(columns, residual, self.design.width) for residual in residuals]
        return Point(coefficients, loss, gradient, probabilities)

    def telling_rows(self, probabilities: Floats, count: int) -> tuple[Ints, Floats]:
        """At most `count` rows, with weights, that stand for all rows in the Hessian: the model is unsure of them."""
        if len(self.weights) <= count:
            return np.arange(len(self.weights)), self.weights
        doubt = doubt_of(probabilities)
        running = (doubt * self.weights).astype(np.float64).cumsum()
        rows = np.searchsorted(running, (np.arange(count) + 0.5) * running[-1] / count)
        return rows, float(running[-1]) / count / doubt[rows]


def doubt_of(probabilities: Floats) -> Floats:
    """Each row's share in the Hessian's trace, apart from its weight and its features."""
    doubt: Floats = (probabilities * (1 - probabilities)).sum(axis=0) + 1e-12
    return doubt


def _sigmoid(scores: Floats, targets: Floats, out: Floats) -> Floats:
    """Writes the probabilities to `out` and returns each row's loss."""
    clipped = scores.clip(-60.0, 60.0)
    odds = np.exp(clipped)
    total = odds + 1.0
    np.divide(odds, total, out=out)
    losses: Floats = np.log(total) + np.maximum(scores - clipped, 0.0) - targets * scores
    return losses.ravel()


def _softmax(scores: Floats, targets: Floats, out: Floats) -> Floats:
    scores -= scores.max(axis=0)
    np.exp(scores.clip(-60.0, 0.0), out=out)  # denormal numbers would slow every later product
    total = out.sum(axis=0)
    out /= total
    losses: Floats = np.log(total) - np.einsum("kn,kn->n", targets, scores)
    return losses
