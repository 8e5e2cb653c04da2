"""Forward and backward passes. Activations are shaped (units, rows), and end in a row of ones for the biases.

A category with too many levels for one-hot columns is sparse. Each of its levels has an embedding, which is added to
the first hidden layer's pre-activations.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import DTypeLike

from app.core.arrays import Floats, Ints


class Batch(NamedTuple):
    """Encoded training rows: a minibatch, or all of them."""

    dense: Floats  # (rows, dense inputs + 1); the last column is all ones
    levels: Ints  # (rows, sparse categories): indices into the network's `table`
    targets: Floats  # (rows, outputs): one-hot classes, or one standardised value
    weights: Floats  # (rows,), 1 on average

    def take(self, rows: Ints) -> "Batch":
        return Batch(
            self.dense.take(rows, 0), self.levels.take(rows, 0), self.targets.take(rows, 0), self.weights[rows]
        )


@dataclass(frozen=True)
class Architecture:
    widths: tuple[int, ...]  # dense inputs, hidden layers, outputs
    embedding_count: int

    def zeros(self, dtype: DTypeLike = np.float32) -> "Network":
        """A network whose weights are all zero."""
        flat = np.zeros(sum(self._layer_sizes()), dtype)
        return Network(self, flat, np.zeros((self.embedding_count, self.widths[1]), dtype))

    def layer_views(self, flat: Floats) -> list[Floats]:
        """Each layer's part of `flat`, shaped (outputs, inputs + 1) with the biases last."""
        parts = np.split(flat, np.cumsum(self._layer_sizes()[:-1]))
        return [part.reshape(outputs, -1) for part, outputs in zip(parts, self.widths[1:], strict=True)]

    def _layer_sizes(self) -> list[int]:
        return [(inputs + 1) * outputs for inputs, outputs in pairwise(self.widths)]


class Network:
    """With one output, the loss is half its squared error. With several, it is the cross-entropy of their softmax."""

    def __init__(self, architecture: Architecture, flat: Floats, table: Floats) -> None:
        self.architecture = architecture
        self.flat = flat  # every layer's weights in one vector, so that Adam updates them all at once
        self.layers = architecture.layer_views(flat)
        self.table = table  # the embeddings, shaped (sparse levels, first hidden layer's units)

    def initialise(self, data: Batch, rng: Generator) -> None:
        """Glorot-uniform hidden layers, under an output layer that starts as the best constant prediction."""
        for layer in self.layers[:-1]:
            layer[:] = rng.uniform(-1, 1, layer.shape) * np.sqrt(6 / sum(layer.shape))
        if self.architecture.widths[-1] > 1:
            priors = data.weights @ data.targets / len(data.weights)
            self.layers[-1][:, -1] = np.log(priors + 1e-9)  # a rare class may be wholly held out

    def total_loss(self, batch: Batch) -> float:
        """The weighted sum of the rows' losses, with no penalty."""
        _, outputs = self._forward(batch)
        targets = batch.targets.T
        if len(outputs) == 1:
            return float(batch.weights @ np.square(outputs[0] - targets[0])) / 2
        outputs -= outputs.max(axis=0)  # the log-sum-exp trick
        return float(batch.weights @ (np.log(np.exp(outputs).sum(axis=0)) - (outputs * targets).sum(axis=0)))

    def backpropagate(self, batch: Batch, gradients: Sequence[Floats]) -> Floats:
        """Writes each layer's gradient of `total_loss` to `gradients`, and returns the first hidden layer's deltas.

        Deltas are the gradient in a layer's pre-activations, shaped (units, rows).
        """
        activations, deltas = self._forward(batch)  # the outputs become the last layer's deltas in place
        if len(deltas) > 1:  # softmax
            deltas -= np.maximum.reduce(deltas)
            np.exp(deltas, out=deltas)
            deltas /= np.add.reduce(deltas)
        deltas -= batch.targets.T
        deltas *= batch.weights
        for depth in range(len(self.layers) - 1, 0, -1):
            np.dot(deltas, activations[depth].T, out=gradients[depth])
            deltas = np.dot(self.layers[depth].T[:-1], deltas)
            deltas *= activations[depth][:-1] > 0  # the derivative of ReLU
        np.dot(deltas, batch.dense, out=gradients[0])
        return deltas

    def _forward(self, batch: Batch) -> tuple[list[Floats], Floats]:
        """Each layer's inputs, and the outputs before any softmax, shaped (outputs, rows)."""
        activations = [batch.dense.T]
        zeros = np.zeros(len(batch.dense), self.flat.dtype)  # `maximum` is several times slower with a scalar
        for layer in self.layers[:-1]:
            units = np.empty((len(layer) + 1, len(batch.dense)), layer.dtype)
            np.dot(layer, activations[-1], out=units[:-1])
            if batch.levels.size and len(activations) == 1:
                units[:-1] += self.table.take(batch.levels.T, axis=0).sum(axis=0).T
            units[-1] = 1.0
            activations.append(np.maximum(units, zeros, out=units))
        return activations, np.dot(self.layers[-1], activations[-1])
