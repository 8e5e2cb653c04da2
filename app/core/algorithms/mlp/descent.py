"""Minibatch gradient descent on  mean loss + strength * half the sum of squared weights,  with early stopping.

A round is the whole epochs between two evaluations of the held-out loss.
"""

from collections.abc import Iterable, Iterator
from math import ceil

import numpy as np
from numpy.random import Generator

from app.core.algorithms.mlp.adam import Adam
from app.core.algorithms.mlp.network import Architecture, Batch, Network
from app.core.arrays import Floats, Ints, blocks

MAX_BATCH_SIZE = 256  # rows; larger batches spend less time in Python, but make fewer steps in an epoch
MIN_BATCHES_PER_EPOCH = 4  # so that small tables get enough steps
MIN_STEPS_PER_ROUND = 24  # so that a round has time to improve the loss, and enough steps to average
# Descent stops after so many rounds in which the held-out loss failed to fall by this share.
EARLY_STOPPING_ROUNDS = 4
MIN_IMPROVEMENT = 2e-3
EVALUATION_BATCH_SIZE = 1024  # bounds the memory of the held-out rows' activations


class Objective:
    """Unbiased estimates of the penalised loss's gradient from a batch, times the batch's size."""

    def __init__(self, network: Network, data: Batch, strength: float, batch_size: int) -> None:
        self._network = network
        self._gradient = np.zeros_like(network.flat)
        self._layer_gradients = network.architecture.layer_views(self._gradient)
        self._penalties = np.zeros_like(network.flat)
        for layer in network.architecture.layer_views(self._penalties):
            layer[:, :-1] = strength * batch_size  # biases are not penalised
        # A level's rows share its penalty between them, so a batch need not touch the levels that it lacks.
        counts = np.bincount(data.levels.ravel(), minlength=len(network.table))
        self._level_penalties = (strength * len(data.dense) / np.maximum(counts, 1)).astype(network.flat.dtype)

    def gradient(self, batch: Batch) -> tuple[Floats, Floats]:
        """The gradient for the flat weights, and the first hidden layer's deltas, which `embedding_gradient` takes."""
        deltas = self._network.backpropagate(batch, self._layer_gradients)
        self._gradient += self._penalties * self._network.flat
        return self._gradient, deltas

    def embedding_gradient(self, batch: Batch, deltas: Floats) -> tuple[Ints, Floats]:
        """The batch's distinct levels, and the gradient for their embeddings, shaped (those levels, units)."""
        levels, positions, counts = np.unique(batch.levels, return_inverse=True, return_counts=True)
        gradient = self._network.table.take(levels, axis=0)
        gradient *= (self._level_penalties[levels] * counts.astype(deltas.dtype))[:, None]
        flat_deltas = deltas.T.ravel()
        units = np.arange(len(deltas))
        for column in positions.T:  # `add.at` is fast only in one dimension
            np.add.at(gradient.ravel(), (column[:, None] * len(units) + units).ravel(), flat_deltas)
        return levels, gradient


def train_rounds(
    architecture: Architecture, data: Batch, epochs: int, strength: float, learning_rate: float, rng: Generator
) -> Iterator[Network]:
    """Yields the network after each round.

    Its layers are averaged over the round's steps (Polyak averaging). That cancels their noise, so a large learning
    rate converges without a schedule.
    """
    row_count = len(data.dense)
    batches_per_epoch = min(max(ceil(row_count / MAX_BATCH_SIZE), MIN_BATCHES_PER_EPOCH), row_count)
    batch_size = row_count // batches_per_epoch
    epochs_per_round = ceil(MIN_STEPS_PER_ROUND / batches_per_epoch)
    network = architecture.zeros()
    network.initialise(data, rng)
    objective = Objective(network, data, strength, batch_size)
    adam = Adam(network.flat, learning_rate)
    table_adam = Adam(network.table, learning_rate)
    for round_epochs in blocks(epochs, epochs_per_round):
        orders = [rng.permutation(row_count)[: batches_per_epoch * batch_size] for _ in range(epochs)[round_epochs]]
        batches = np.concatenate(orders).reshape(-1, batch_size)
        weight_sums = np.zeros_like(network.flat)
        for rows in batches:
            batch = data.take(rows)
            gradient, deltas = objective.gradient(batch)
            adam.step(gradient)
            if batch.levels.size:
                table_adam.step_rows(*objective.embedding_gradient(batch, deltas))
            weight_sums += network.flat
        yield Network(architecture, weight_sums / len(batches), network.table.copy())


def stop_early(networks: Iterable[Network], held_out: Batch) -> tuple[Network, int]:
    """Takes networks until the held-out loss stops falling. Returns the best, and its round, counted from 1."""
    rows = np.arange(len(held_out.dense))
    batches = [held_out.take(rows[block]) for block in blocks(len(rows), EVALUATION_BATCH_SIZE)]
    losses: list[float] = []
    for network in networks:
        losses.append(sum(map(network.total_loss, batches)))
        if np.argmin(losses) == len(losses) - 1:
            best = network, len(losses)
        if min(losses) >= (1 - MIN_IMPROVEMENT) * min(losses[:-EARLY_STOPPING_ROUNDS], default=np.inf):
            break
    return best
