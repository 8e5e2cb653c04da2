"""An approximate Hessian of the cross-entropy that is cheap to invert for any L2 strength.

As in K-FAC, it is the Kronecker product of a class covariance and a feature covariance, which is exact for two
classes. Both come from an importance sample of the rows, and each row counts by the variance of its label. Columns
outside the leading block keep only their diagonal. In the two factors' eigenvectors the product is diagonal, and so
is the penalty.
"""

import numpy as np

from app.core.algorithms.logistic.loss import MIN_HESSIAN_ROWS, CrossEntropy, label_variances
from app.core.arrays import Floats

MAX_BLOCK_WIDTH = 1024  # the time to decompose the leading block grows with its cube
ROWS_PER_COLUMN = 8  # a wider covariance needs a larger sample to be well conditioned
MIN_EIGENVALUE = 1e-12  # `solve` divides by them


class KroneckerPreconditioner:
    def __init__(self, loss: CrossEntropy, probabilities: Floats) -> None:
        design = loss.design
        dense_width = design.dense.shape[1]
        rows, weights = loss.importance_sample(probabilities, max(MIN_HESSIAN_ROWS, ROWS_PER_COLUMN * dense_width))
        dense = design.dense[rows]
        sampled_probabilities = probabilities.take(rows, axis=1)
        curvatures = label_variances(sampled_probabilities) * weights
        total_curvature = float(curvatures.sum())
        self._class_eigenvalues, self._class_eigenvectors = _class_factor(
            sampled_probabilities, weights, total_curvature
        )

        # The feature factor.
        row_shares = curvatures / total_curvature
        dense_means = row_shares @ dense
        self._means = np.zeros(design.width)
        self._means[:dense_width] = dense_means
        centred = (dense - dense_means) * np.sqrt(row_shares)[:, None]
        # A quarter of a row's variance, for rare columns that the sample missed.
        damping = 0.25 / len(rows) if len(rows) < len(loss.weights) else 0.0
        variances = np.zeros(design.width)  # along the block's eigenvectors, and then of the other columns
        for columns in design.ones.T:
            shares = label_variances(probabilities) * loss.weights / total_curvature
            variances += np.bincount(columns, shares, design.width)
        variances[:dense_width] = np.einsum("nj,nj->j", centred, centred) + damping
        self._block_width = min(dense_width, MAX_BLOCK_WIDTH, 2 * len(dense))
        block = centred[:, : self._block_width]
        block_eigenvalues, self._block_eigenvectors = np.linalg.eigh((block.T @ block).astype(np.float64))
        variances[: self._block_width] = np.maximum(block_eigenvalues, loss.rounding_error) + damping

        self._eigenvalues = self._class_eigenvalues * variances + MIN_EIGENVALUE  # (outputs, width)

    @staticmethod
    def cost_in_gradients(loss: CrossEntropy) -> float:
        """Roughly how many gradients could be computed in the time that building this takes.

        Each estimate is a fixed overhead plus a count of operations. Only the number of rebuilds depends on them.
        """
        rows, width = loss.design.dense.shape
        block_width = min(width, MAX_BLOCK_WIDTH, 2 * rows)
        sampled_rows = min(rows, max(MIN_HESSIAN_ROWS, ROWS_PER_COLUMN * width))
        sampling = 300 * rows
        covariance = sampled_rows * block_width * (block_width + 100)
        decomposition = 20 * block_width**3
        gradient = rows * (4 * width + len(loss.targets) * (2 * width + 100))
        return float((3e6 + sampling + covariance + decomposition) / (2e6 + gradient))

    def solve(self, gradient: Floats, strength: float) -> Floats:
        """The inverse Hessian of the penalised loss, times `gradient`. Both are shaped (outputs, 1 + width)."""
        block = slice(self._block_width)
        rotated = self._class_eigenvectors.T @ gradient
        slopes = rotated[:, 1:] - rotated[:, :1] * self._means  # centring decouples the intercepts
        slopes[:, block] = slopes[:, block] @ self._block_eigenvectors
        slopes /= self._eigenvalues + strength
        slopes[:, block] = slopes[:, block] @ self._block_eigenvectors.T
        rotated[:, 0] = rotated[:, 0] / self._class_eigenvalues[:, 0] - slopes @ self._means
        rotated[:, 1:] = slopes
        solution: Floats = self._class_eigenvectors @ rotated
        return solution


def _class_factor(probabilities: Floats, weights: Floats, total_curvature: float) -> tuple[Floats, Floats]:
    """The eigenvalues, shaped (outputs, 1), and eigenvectors of the weighted sum of diag(p) - pp' over the rows."""
    if len(probabilities) == 1:
        return np.array([[total_curvature]]), np.ones((1, 1))
    weighted = probabilities * weights
    covariance = np.diag(weighted.sum(axis=1)) - weighted @ probabilities.T
    # Shifting all classes alike changes nothing, so that direction may take any curvature.
    eigenvalues, eigenvectors = np.linalg.eigh(covariance + np.float64(total_curvature / covariance.size))
    return np.maximum(eigenvalues, MIN_EIGENVALUE)[:, None], eigenvectors
