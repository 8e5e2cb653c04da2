"""Minibatch descent on  mean loss + strength * half the sum of squared weights,  and when to stop it."""

from collections.abc import Iterable, Iterator
from math import ceil

import numpy as np
from numpy.random import Generator

from app.core.algorithms.mlp.adam import Adam
from app.core.algorithms.mlp.network import Network, Rows, Shape
from app.core.arrays import Floats, Ints, blocks

MAX_BATCH = 256
MIN_BATCHES = 4  # in an epoch, so that small tables get enough steps
MIN_STEPS = 24  # in a round: the whole epochs between two looks at the held-out loss
# Descent stops after so many rounds in which the held-out loss failed to fall by this share.
PATIENCE = 4
MIN_GAIN = 2e-3
ROWS_SCORED_AT_ONCE = 1024


class Objective:
    """Unbiased estimates of the gradient from a batch, times the batch's size."""

    def __init__(self, network: Network, rows: Rows, strength: float, batch_size: int) -> None:
        self._network = network
        self._gradient, self._penalties = np.zeros_like(network.flat), np.zeros_like(network.flat)
        self._layer_gradients = network.shape.split(self._gradient)
        for layer in network.shape.split(self._penalties):
            layer[:, :-1] = strength * batch_size
        # A level's rows share its penalty between them, so a batch need not touch the levels that it lacks.
        counts = np.bincount(rows.levels.ravel(), minlength=len(network.table))
        self._level_penalties = (strength * len(rows.dense) / np.maximum(counts, 1)).astype(network.flat.dtype)

    def gradient(self, batch: Rows) -> tuple[Floats, Floats]:
        """For the flat weights, and the errors that `table_gradient` takes."""
        errors = self._network.backpropagate(batch, self._layer_gradients)
        self._gradient += self._penalties * self._network.flat
        return self._gradient, errors

    def table_gradient(self, batch: Rows, errors: Floats) -> tuple[Ints, Floats]:
        """The batch's levels, and the gradient for their rows of the table."""
        levels, places, counts = np.unique(batch.levels, return_inverse=True, return_counts=True)
        gradient = self._network.table.take(levels, axis=0)
        gradient *= (self._level_penalties[levels] * counts.astype(errors.dtype))[:, None]
        by_row, units = errors.T.ravel(), np.arange(len(errors))
        for column in places.T:  # `add.at` is fast only in one dimension
            np.add.at(gradient.ravel(), (column[:, None] * len(units) + units).ravel(), by_row)
        return levels, gradient


def descend(shape: Shape, rows: Rows, epochs: int, strength: float, rate: float, rng: Generator) -> Iterator[Network]:
    """The network after each round. Its layers are averaged over the round's steps, which cancels their noise."""
    count = len(rows.dense)
    batches = min(max(ceil(count / MAX_BATCH), MIN_BATCHES), count)
    size, network = count // batches, shape.zeros()
    network.initialise(rows, rng)
    objective = Objective(network, rows, strength, size)
    adam, table_adam = Adam(network.flat, rate), Adam(network.table, rate)
    for round_ in blocks(epochs, ceil(MIN_STEPS / batches)):
        order = np.concatenate([rng.permutation(count)[: batches * size] for _ in range(epochs)[round_]])
        total = np.zeros_like(network.flat)
        for chosen in order.reshape(-1, size):
            batch = rows.take(chosen)
            gradient, errors = objective.gradient(batch)
            adam.step(gradient)
            if batch.levels.size:
                table_adam.step_rows(*objective.table_gradient(batch, errors))
            total += network.flat
        yield Network(shape, total / (len(order) // size), network.table.copy())


def stop_early(networks: Iterable[Network], held_out: Rows) -> tuple[Network, int]:
    """The network with the least held-out loss, and the number of its round."""
    rows = np.arange(len(held_out.dense))
    parts = [held_out.take(rows[some]) for some in blocks(len(rows), ROWS_SCORED_AT_ONCE)]
    losses: list[float] = []
    for network in networks:
        losses.append(sum(map(network.total_loss, parts)))
        if np.argmin(losses) == len(losses) - 1:
            best = network, len(losses)
        if min(losses) >= (1 - MIN_GAIN) * min(losses[:-PATIENCE], default=np.inf):
            break
    return best
