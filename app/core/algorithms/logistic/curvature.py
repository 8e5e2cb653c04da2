"""An approximate Hessian of the cross-entropy that is cheap to invert for any L2 strength.

It is the Kronecker product of a class covariance and a feature covariance, both weighted by how unsure the
model is of each row, which is exact for two classes. Columns outside the leading block keep only their
diagonal.
"""

import numpy as np

from app.core.algorithms.logistic.loss import CrossEntropy
from app.core.arrays import Floats

WIDEST_BLOCK = 1024
SAMPLED_ROWS = 4096
FLATTEST = 1e-12


class Curvature:
    def __init__(self, loss: CrossEntropy, probabilities: Floats) -> None:
        design = loss.design
        weighted = probabilities * loss.weights
        doubt = np.einsum("kn,kn->n", weighted, 1 - probabilities) + FLATTEST * loss.weights
        total = float(doubt.sum())
        if len(probabilities) == 1:
            self._class_scales, self._class_axes = np.array([[total]]), np.ones((1, 1))
        else:
            covariance = np.diag(weighted.sum(axis=1)) - weighted @ probabilities.T
            # Shifting all classes alike changes nothing, so that direction may take any curvature.
            scales, self._class_axes = np.linalg.eigh(covariance + np.float64(total / covariance.size))
            self._class_scales = np.maximum(scales, FLATTEST)[:, None]

        shares = doubt / total
        rows, row_shares, unsampled = _important_rows(design.dense, shares)
        self._block = min(rows.shape[1], WIDEST_BLOCK)
        self._means = np.zeros(design.width)
        self._means[: rows.shape[1]] = means = row_shares @ rows
        centred = (rows - means) * np.sqrt(row_shares)[:, None]
        leading = centred[:, : self._block]
        spreads = np.zeros(design.width)
        for columns in design.ones.T:
            spreads += np.bincount(columns, shares, design.width)
        spreads[: rows.shape[1]] = np.einsum("nj,nj->j", centred, centred) + unsampled
        eigenvalues, self._axes = np.linalg.eigh((leading.T @ leading).astype(np.float64))
        spreads[: self._block] = np.maximum(eigenvalues, loss.resolution) + unsampled
        self._scales = self._class_scales * spreads + FLATTEST

    @staticmethod
    def cost(loss: CrossEntropy) -> float:
        """Roughly how many gradients could be computed in the time that building this takes."""
        (rows, width), outputs = loss.design.dense.shape, len(loss.targets)
        block = min(width, WIDEST_BLOCK)
        building = 3e6 + min(rows, max(SAMPLED_ROWS, 8 * width)) * block * (block + 100) + 20 * block**3
        return float(building / (2e6 + rows * (10 * width + outputs * (4 * width + 100))))

    def solve(self, gradient: Floats, strength: float) -> Floats:
        """The inverse Hessian of the penalised loss, times `gradient`."""
        rotated = self._class_axes.T @ gradient
        weights = rotated[:, 1:] - rotated[:, :1] * self._means  # centring decouples the intercepts
        weights[:, : self._block] = weights[:, : self._block] @ self._axes
        weights /= self._scales + strength
        weights[:, : self._block] = weights[:, : self._block] @ self._axes.T
        rotated[:, 0] = rotated[:, 0] / self._class_scales[:, 0] - weights @ self._means
        rotated[:, 1:] = weights
        solution: Floats = self._class_axes @ rotated
        return solution


def _important_rows(dense: Floats, shares: Floats) -> tuple[Floats, Floats, float]:
    """Rows and weights that stand for all rows, and the variance that so few could have missed."""
    count = max(SAMPLED_ROWS, 8 * dense.shape[1])
    if len(dense) <= count:
        return dense, shares, 0.0
    running = np.cumsum(shares, dtype=np.float64)
    picked = np.searchsorted(running, (np.arange(count) + 0.5) * running[-1] / count)
    return dense.take(picked, axis=0), np.full(count, 1 / count, dense.dtype), 0.25 / count
