"""The losses that boosting minimises, with their gradients and hessians.

Raw predictions are float32, shaped (outputs, rows). A value has one output, and so have two classes: the log-odds of
the second. More classes have one each. Gradients and hessians include the rows' weights. Throughout this package a
gradient is the loss's *negative* gradient, so a Newton step is sum_gradients / (sum_hessians + l2_regularization).

Packed derivatives: a row's gradient and hessian are held as one complex number, gradient + hessian * 1j. No complex
arithmetic is meant. NumPy's scatter-add (`np.add.at`) costs no more for a complex number than for a real one, so one
pass sums both.
"""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from app.core.arrays import Floats, softmax
from app.core.sample import Sample

PackedDerivatives = NDArray[Any]  # complex64 or complex128
RawPredictions = NDArray[Any]  # float32

MAX_EXPONENT = 40  # keeps exp() well within float32's range
PRIOR_ROWS = 0.01  # added to each class, so that one without rows has a finite baseline

_SECOND_CLASS = np.array([0.0, 1.0])


def pack_derivatives(gradients: Floats, hessians: Floats) -> PackedDerivatives:
    return gradients + 1j * hessians


def unpack_derivatives(packed: PackedDerivatives) -> tuple[Floats, Floats]:
    """The gradients and the hessians, as views: writing to them writes to `packed`."""
    return packed.real, packed.imag


class SquaredError:
    """Half the squared error. The target is standardised, so that float32 can hold it whatever its unit."""

    max_step = np.inf

    def __init__(self, sample: Sample) -> None:
        self.baseline: Floats = np.average(sample.y, weights=sample.weights, keepdims=True)
        self.scale = float(sample.y.std()) or 1.0  # a raw prediction of 1, in the target's unit
        self._targets = ((sample.y - self.baseline) / self.scale).astype(np.float32)
        self._weights = _normalised(sample.weights)

    def initial_predictions(self) -> RawPredictions:
        return np.zeros((1, len(self._targets)), np.float32)

    def derivatives(self, raw: RawPredictions, out: PackedDerivatives, rng: Generator) -> tuple[Floats, Floats]:
        """Fills `out`, shaped like `raw`. Returns the gradients and hessians to choose splits by, shaped (rows,)."""
        gradients = (self._targets - raw[0]) * self._weights
        _pack_into(out, gradients, self._weights)
        return gradients, self._weights


class LogLoss:
    """Binary or multinomial log-loss."""

    max_step = 10.0  # in log-odds: where hessians vanish, a Newton step would overshoot
    scale = 1.0

    def __init__(self, sample: Sample) -> None:
        self.baseline: Floats = np.log(sample.class_shares() + PRIOR_ROWS / len(sample))
        output_classes = np.arange(1 if sample.classes == 2 else 0, sample.classes)
        self._targets = (sample.y == output_classes[:, None]).astype(np.float32)
        self._weights = _normalised(sample.weights)

    def initial_predictions(self) -> RawPredictions:
        per_output = np.diff(self.baseline) if len(self.baseline) == 2 else self.baseline
        return np.repeat(per_output[:, None], len(self._weights), axis=1).astype(np.float32)

    def derivatives(self, raw: RawPredictions, out: PackedDerivatives, rng: Generator) -> tuple[Floats, Floats]:
        """Fills `out`, shaped like `raw`. Returns the gradients and hessians to choose splits by, shaped (rows,).

        With many classes, those are projected on one strong direction among the classes' gradients. The split search
        then costs the same for any number of classes.
        """
        if len(raw) == 1:
            # The sigmoid, in place: on large tables, new arrays miss the cache.
            probabilities = np.negative(raw)
            np.exp(np.minimum(probabilities, MAX_EXPONENT, out=probabilities), out=probabilities)
            np.reciprocal(np.add(probabilities, 1, out=probabilities), out=probabilities)
        else:
            probabilities = np.exp(np.maximum(raw - raw.max(axis=0), -MAX_EXPONENT))
            probabilities /= probabilities.sum(axis=0)
        gradients = self._targets - probabilities
        gradients *= self._weights
        hessians = 1 - probabilities
        hessians *= probabilities
        hessians *= self._weights
        _pack_into(out, gradients, hessians)
        if len(raw) == 1:
            return gradients[0], hessians[0]

        # One power iteration from a random start, towards the gradients' first principal direction.
        direction = gradients @ (rng.standard_normal(len(raw), np.float32) @ gradients)
        direction /= np.linalg.norm(direction) + 1e-20
        # The softmax's hessian along a direction is that direction's variance under the row's probabilities.
        variances = np.maximum(direction**2 @ probabilities - (direction @ probabilities) ** 2, 0)
        return direction @ gradients, variances * self._weights


def inverse_link(baseline: Floats, tree_sums: Floats) -> Floats:
    """Values, shaped (rows, 1), or probabilities, shaped (rows, classes). `tree_sums` is (rows, outputs)."""
    if len(baseline) == 1:
        return baseline + tree_sums
    return softmax(baseline + (tree_sums * _SECOND_CLASS if len(baseline) == 2 else tree_sums))


def _pack_into(out: PackedDerivatives, gradients: Floats, hessians: Floats) -> None:
    out.real = gradients
    out.imag = hessians


def _normalised(weights: Floats) -> NDArray[Any]:
    """Float32 weights with a mean of 1, so that the L2 penalty means the same whatever their unit."""
    return np.asarray(weights / weights.mean(), np.float32)
