"""Forward and backward passes. Activations are shaped (units, rows), and end in a row of ones for the biases."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike

from app.core.arrays import Floats, Ints


class Rows(NamedTuple):
    dense: Floats  # the last column is all ones
    levels: Ints  # for each category with too many levels for dense columns, a row of the network's `table`
    targets: Floats  # one-hot classes, or one standardised value
    weights: Floats  # 1 on average

    def take(self, rows: Ints) -> "Rows":
        return Rows(self.dense.take(rows, 0), self.levels.take(rows, 0), self.targets.take(rows, 0), self.weights[rows])


@dataclass(frozen=True)
class Shape:
    widths: tuple[int, ...]  # dense inputs, hidden layers, outputs
    levels: int

    def zeros(self, dtype: DTypeLike = np.float32) -> "Network":
        flat = np.zeros(sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths)), dtype)
        return Network(self, flat, np.zeros((self.levels, self.widths[1]), dtype))

    def split(self, flat: Floats) -> list[Floats]:
        """Views of each layer's weights, shaped (outputs, inputs + 1) with the biases last."""
        sizes = [(inputs + 1) * outputs for inputs, outputs in pairwise(self.widths)]
        parts = np.split(flat, np.cumsum(sizes[:-1]))
        return [part.reshape(outputs, -1) for part, outputs in zip(parts, self.widths[1:], strict=True)]


class Network:
    """One output is a value under half its squared error; several are class scores under cross-entropy."""

    def __init__(self, shape: Shape, flat: Floats, table: Floats) -> None:
        self.shape, self.flat, self.layers = shape, flat, shape.split(flat)
        self.table = table  # each sparse level's weights into the first hidden layer

    def initialise(self, rows: Rows, rng: Generator) -> None:
        """Random hidden layers under an output that starts as the best constant answer."""
        for layer in self.layers[:-1]:
            layer[:] = rng.uniform(-1, 1, layer.shape) * np.sqrt(6 / sum(layer.shape))
        if self.shape.widths[-1] > 1:
            self.layers[-1][:, -1] = np.log(rows.weights @ rows.targets / len(rows.weights) + 1e-9)

    def total_loss(self, rows: Rows) -> float:
        scores, targets = self._forward(rows)[1], rows.targets.T
        if len(scores) == 1:
            return float(rows.weights @ np.square(scores[0] - targets[0])) / 2
        scores -= scores.max(axis=0)
        return float(rows.weights @ (np.log(np.exp(scores).sum(axis=0)) - (scores * targets).sum(axis=0)))

    def backpropagate(self, rows: Rows, gradients: Sequence[Floats]) -> Floats:
        """Writes each layer's gradient of `total_loss`, and returns that of the first hidden layer's sums."""
        activations, errors = self._forward(rows)
        if len(errors) > 1:
            errors -= np.maximum.reduce(errors)
            np.exp(errors, out=errors)
            errors /= np.add.reduce(errors)
        errors -= rows.targets.T
        errors *= rows.weights
        for depth in range(len(self.layers) - 1, 0, -1):
            np.dot(errors, activations[depth].T, out=gradients[depth])
            errors = np.dot(self.layers[depth].T[:-1], errors)
            errors *= activations[depth][:-1] > 0
        np.dot(errors, rows.dense, out=gradients[0])
        return errors

    def _forward(self, rows: Rows) -> tuple[list[Floats], Floats]:
        """Each layer's inputs, and the output scores."""
        activations = [rows.dense.T]
        zeros = np.zeros(len(rows.dense), self.flat.dtype)  # `maximum` is several times slower with a scalar
        for layer in self.layers[:-1]:
            units = np.empty((len(layer) + 1, len(rows.dense)), layer.dtype)
            np.dot(layer, activations[-1], out=units[:-1])
            if rows.levels.size and len(activations) == 1:
                units[:-1] += self.table.take(rows.levels.T, axis=0).sum(axis=0).T
            units[-1] = 1.0
            activations.append(np.maximum(units, zeros, out=units))
        return activations, np.dot(self.layers[-1], activations[-1])
