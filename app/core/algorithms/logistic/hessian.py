"""An approximate Hessian of the cross-entropy that is cheap to invert for any L2 strength.

It is the Kronecker product of a class covariance and a feature covariance, both weighted by how unsure the
model is of each row, which is exact for two classes. Columns outside the leading block keep only their
diagonal.
"""

import numpy as np

from app.core.algorithms.logistic.loss import SAMPLED_ROWS, CrossEntropy, doubt_of
from app.core.arrays import Floats

WIDEST_BLOCK = 1024
FLATTEST = 1e-12


class Curvature:
    def __init__(self, loss: CrossEntropy, probabilities: Floats) -> None:
        design = loss.design
        picked, row_weights = loss.telling_rows(probabilities, max(SAMPLED_ROWS, 8 * design.dense.shape[1]))
        rows, sampled = design.dense[picked], probabilities.take(picked, axis=1)
        weighted, doubt = sampled * row_weights, doubt_of(sampled) * row_weights
        total = float(doubt.sum())
        if len(probabilities) == 1:
            self._class_scales, self._class_axes = np.array([[total]]), np.ones((1, 1))
        else:
            covariance = np.diag(weighted.sum(axis=1)) - weighted @ sampled.T
            # Shifting all classes alike changes nothing, so that direction may take any curvature.
            scales, self._class_axes = np.linalg.eigh(covariance + np.float64(total / covariance.size))
            self._class_scales = np.maximum(scales, FLATTEST)[:, None]

        row_shares = doubt / total
        unsampled = 0.25 / len(picked) if len(picked) < len(loss.weights) else 0.0  # variance that they may have missed
        self._block = min(rows.shape[1], WIDEST_BLOCK, 2 * len(rows))
        self._means = np.zeros(design.width)
        self._means[: rows.shape[1]] = means = row_shares @ rows
        centred = (rows - means) * np.sqrt(row_shares)[:, None]
        leading = centred[:, : self._block]
        spreads = np.zeros(design.width)
        for columns in design.ones.T:
            spreads += np.bincount(columns, doubt_of(probabilities) * loss.weights / total, design.width)
        spreads[: rows.shape[1]] = np.einsum("nj,nj->j", centred, centred) + unsampled
        eigenvalues, self._axes = np.linalg.eigh((leading.T @ leading).astype(np.float64))
        spreads[: self._block] = np.maximum(eigenvalues, loss.resolution) + unsampled
        self._scales = self._class_scales * spreads + FLATTEST

    @staticmethod
    def cost(loss: CrossEntropy) -> float:
        """Roughly how many gradients could be computed in the time that building this takes."""
        (rows, width), outputs = loss.design.dense.shape, len(loss.targets)
        block = min(width, WIDEST_BLOCK, 2 * rows)
        building = 3e6 + 300 * rows + min(rows, max(SAMPLED_ROWS, 8 * width)) * block * (block + 100) + 20 * block**3
        return float(building / (2e6 + rows * (4 * width + outputs * (2 * width + 100))))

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
