"""The cross-entropy of a linear model, and its gradient.

Coefficients are shaped (outputs, 1 + width), intercepts first. Two classes need one output; more have one each.
"""

from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats, Ints, blocks
from app.core.preparation import DesignMatrix

# Rows are taken in blocks of about this many multiplications, so that a block stays in the CPU's cache between the
# product for its scores and the one for its gradient. Blocks of fewer rows would spend their time in Python.
BLOCK_PRODUCTS = 900_000
MIN_BLOCK_ROWS = 1024
# A sampled Hessian uses at least this many rows. Its error costs iterations, not accuracy: the gradient is exact.
MIN_HESSIAN_ROWS = 4096
# Keeps exp within float32's normal numbers: it would overflow, or give subnormals that slow every later product.
MAX_LOGIT = 60.0
MIN_VARIANCE = 1e-12  # importance weights divide by the variance


class Iterate(NamedTuple):
    """Coefficients, and the unpenalised loss evaluated at them."""

    coefficients: Floats
    loss: float
    gradient: Floats  # shaped like the coefficients
    probabilities: Floats  # (outputs, rows)


class CrossEntropy:
    """The weighted mean over the rows, computed in the design's float type."""

    def __init__(self, design: DesignMatrix, y: Ints, weights: Floats) -> None:
        dtype = design.dense.dtype
        class_count = int(y.max()) + 1
        output_classes = np.arange(1 if class_count == 2 else 0, class_count)
        self.design = design
        self.weights = (weights / weights.sum()).astype(dtype)
        self.targets = (y == output_classes[:, None]).astype(dtype)  # (outputs, rows), one-hot
        self.rounding_error = 8 * float(np.finfo(dtype).eps)  # relative, allowing for a few operations
        transposed = np.ascontiguousarray(design.dense.T)
        products_per_row = len(self.targets) * (design.dense.shape[1] + 1)
        block_rows = max(BLOCK_PRODUCTS // products_per_row, MIN_BLOCK_ROWS)
        self._blocks = [(rows, transposed[:, rows]) for rows in blocks(len(y), block_rows)]

    def intercept_only(self) -> Iterate:
        """The best model that uses no feature."""
        priors = (self.targets @ self.weights).astype(np.float64)
        coefficients = np.zeros((len(priors), self.design.width + 1))
        reference_prior = (1 - self.targets) @ self.weights if len(priors) == 1 else 1.0
        coefficients[:, 0] = np.log(priors / reference_prior)
        return self.evaluate(coefficients)

    def evaluate(self, coefficients: Floats) -> Iterate:
        sparse_columns = self.design.ones
        sparse_start = 1 + self.design.dense.shape[1]
        rounded = coefficients.astype(self.weights.dtype)
        row_losses = _sigmoid_losses if len(coefficients) == 1 else _softmax_losses
        loss = 0.0
        gradient = np.zeros_like(coefficients)
        probabilities = np.empty_like(self.targets)
        for rows, block in self._blocks:  # a block is shaped (dense columns, rows)
            targets = self.targets[:, rows]
            weights = self.weights[rows]
            logits = rounded[:, 1:sparse_start] @ block
            logits += rounded[:, :1]
            for columns in sparse_columns[rows].T:
                logits += rounded[:, 1:].take(columns, axis=1)
            loss += float(row_losses(logits, targets, probabilities[:, rows]) @ weights)
            residuals = np.subtract(probabilities[:, rows], targets, out=logits)
            residuals *= weights
            gradient[:, 0] += residuals.sum(axis=1)
            gradient[:, 1:sparse_start] += residuals @ block.T
        for columns in sparse_columns.T:
            residuals = (probabilities - self.targets) * self.weights
            gradient[:, 1:] += [np.bincount(columns, residual, self.design.width) for residual in residuals]
        return Iterate(coefficients, loss, gradient, probabilities)

    def importance_sample(self, probabilities: Floats, count: int) -> tuple[Ints, Floats]:
        """At most `count` rows, and weights under which they estimate the Hessian of all rows.

        Rows are drawn in proportion to weight * variance, by systematic sampling, which needs no random numbers.
        """
        if len(self.weights) <= count:
            return np.arange(len(self.weights)), self.weights
        variances = label_variances(probabilities)
        cumulative = (variances * self.weights).astype(np.float64).cumsum()
        rows = np.searchsorted(cumulative, (np.arange(count) + 0.5) * cumulative[-1] / count)
        return rows, float(cumulative[-1]) / count / variances[rows]


def label_variances(probabilities: Floats) -> Floats:
    """Each row's p (1 - p), summed over the outputs: the trace of its loss's Hessian in the logits."""
    variances: Floats = (probabilities * (1 - probabilities)).sum(axis=0) + MIN_VARIANCE
    return variances


def _sigmoid_losses(logits: Floats, targets: Floats, out: Floats) -> Floats:
    """Returns each row's loss, and writes the probabilities to `out`. All arguments are shaped (1, rows)."""
    clipped = logits.clip(-MAX_LOGIT, MAX_LOGIT)
    odds = np.exp(clipped)
    total = odds + 1.0
    np.divide(odds, total, out=out)
    losses: Floats = np.log(total) + np.maximum(logits - clipped, 0.0) - targets * logits
    return losses.ravel()


def _softmax_losses(logits: Floats, targets: Floats, out: Floats) -> Floats:
    """Likewise for arguments shaped (classes, rows). The log-sum-exp trick shifts `logits` in place."""
    logits -= logits.max(axis=0)
    np.exp(logits.clip(-MAX_LOGIT, 0.0), out=out)
    total = out.sum(axis=0)
    out /= total
    losses: Floats = np.log(total) - np.einsum("kn,kn->n", targets, logits)
    return losses
