"""A multilayer perceptron: linear and ReLU layers, then softmax for classes or a linear output for a value.

Adam minimises the mean cross-entropy, or half the squared error of the standardised target, with an L2 penalty.
Rows held out from those given decide when it stops. Training is in float32, and prediction in float64.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from time import monotonic
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.mlp.descent import descend, stop_early
from app.core.algorithms.mlp.network import Network, Rows, Shape
from app.core.arrays import Floats, blocks, softmax
from app.core.contract import Learner, Model, Params, Settings, setting, stateless_trainer
from app.core.model_selection.splits import PredefinedFolds, StratifiedFolds
from app.core.preparation import BLOCK_CELLS, DesignEncoder, Standardiser
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Terms

# Early stopping holds out a tenth of a large table and a fifth of a small one. Of a tiny one it would learn nothing.
LARGE_TABLE = 5000
TINY_TABLE = 30
# Where more than this share was held out, the network is trained again on all rows, for as many rounds as was best.
MAX_SHARE_UNUSED = 0.15
ROWS_FOR_MEDIANS = 255


@dataclass(frozen=True)
class MlpSettings(Settings):
    hidden: tuple[int, ...] = setting(
        (100,), "The width of the hidden layer, or in a search a list of widths for several: [[64, 32]].", ge=1, le=4096
    )
    epochs: int = setting(200, "The most passes over the rows; early stopping usually ends sooner.", ge=1, le=10_000)
    strength: float = setting(1e-3, "The L2 penalty's weight beside the mean loss.", search=[1e-2, 1e-3], ge=0, le=1000)
    learning_rate: float = setting(0.01, "The size of Adam's steps.", gt=0, le=1)


@dataclass(frozen=True, eq=False)
class MlpModel(Model, tag="mlp"):
    encoder: DesignEncoder
    weights: tuple[Floats, ...]  # each (outputs, inputs)
    biases: tuple[Floats, ...]
    table: Floats  # float32: the first layer's weights for each sparse column, then zeros for unseen levels

    def predict(self, x: Floats) -> Floats:
        return self._outputs(x, np.matvec)

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        return np.stack([model._outputs(x, lambda weights, units: units @ weights.T) for model in models])

    def rescaled(self, slope: float, shifts: Floats) -> Self:
        weights, biases = slope * self.weights[-1], slope * self.biases[-1] + shifts
        return replace(self, weights=(*self.weights[:-1], weights), biases=(*self.biases[:-1], biases))

    def explain(self, terms: Terms) -> Explanation:
        hidden = [len(biases) for biases in self.biases[:-1]]
        count = sum(part.size for part in (*self.weights, *self.biases, self.table[:-1]))
        output = f"a softmax over {len(terms.classes)} classes" if len(self.biases[-1]) > 1 else terms.target
        layers = [f"{self.encoder.width:,} inputs", *(f"{width:,} ReLU units" for width in hidden), output]
        text = f"A neural network of {count:,} weights, made from {len(terms.features):,} features: "
        return {"inputs": self.encoder.width, "hidden": hidden, "weights": count, "text": text + " -> ".join(layers)}

    def _outputs(self, x: Floats, times: Callable[[Floats, Floats], Floats]) -> Floats:
        scores = np.empty((len(x), len(self.biases[-1])))
        for rows in blocks(len(x), BLOCK_CELLS // max(map(len, self.biases))):
            design = self.encoder.encode(x[rows])
            units = times(self.weights[0], design.dense) + self.biases[0]
            for columns in design.ones.T:
                units += self.table[columns - self.encoder.dense_width]
            for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
                units = times(weights, np.maximum(units, 0.0, out=units)) + biases
            scores[rows] = units
        return softmax(scores) if scores.shape[1] > 1 else scores


def fit(sample: Sample, candidates: Sequence[MlpSettings], rng: Generator) -> list[MlpModel]:
    encoder = _encoder(sample)
    design = encoder.encode(sample.x, np.float32)
    targets, to_outputs, offsets = _targets(sample)
    rows = Rows(
        np.column_stack([design.dense, np.ones(len(sample), np.float32)]),
        design.ones - encoder.dense_width,
        targets,
        (sample.weights / sample.weights.mean()).astype(np.float32),
    )
    split, seed = _hold_out(sample, rng), rng.integers(1 << 62)

    def networks(settings: MlpSettings, rows: Rows) -> Iterator[Network]:
        shape = Shape((encoder.dense_width, *settings.hidden, len(targets.T)), encoder.width - encoder.dense_width + 1)
        rng = np.random.default_rng(seed)  # candidates differ by their settings, not by their luck
        deadline = monotonic() + sample.seconds / len(candidates)
        for network in descend(shape, rows, settings.epochs, settings.strength, settings.learning_rate, rng):
            yield network
            if monotonic() > deadline:
                break

    def model(settings: MlpSettings) -> MlpModel:
        network = _train(partial(networks, settings), rows, split)
        layers = [*network.layers[:-1], to_outputs @ network.layers[-1]]
        weights = tuple(layer[:, :-1].astype(np.float64) for layer in layers)
        biases = [layer[:, -1].astype(np.float64) for layer in layers]
        return MlpModel(encoder, weights, (*biases[:-1], biases[-1] + offsets), network.table)

    return [model(settings) for settings in candidates]


def _train(networks: Callable[[Rows], Iterator[Network]], rows: Rows, split: Split | None) -> Network:
    rounds = None
    if split:
        best, rounds = stop_early(networks(rows.take(split.train)), rows.take(split.test))
        if len(split.test) <= MAX_SHARE_UNUSED * len(rows.dense):
            return best
    return deque(islice(networks(rows), rounds), maxlen=1).pop()


def _hold_out(sample: Sample, rng: Generator) -> Split | None:
    if len(sample) < TINY_TABLE:
        return None
    validation = (
        StratifiedFolds() if sample.keys is None else PredefinedFolds()
    )  # which splits a key only if it is the only one
    return validation.split(sample, 10 if len(sample) >= LARGE_TABLE else 5, rng)[-1]


def _encoder(sample: Sample) -> DesignEncoder:
    """Scales a number by its spread over the rows in which it leaves its median.

    For most numbers that is the standard deviation. One that is nearly always the same, such as a pixel near a
    margin, has a tiny deviation, which would make its rare other values outweigh every other feature.
    """
    numbers = Standardiser.fit(replace(sample, weights=np.ones(len(sample))))
    some = np.sort(sample.x[:: len(sample) // ROWS_FOR_MEDIANS + 1], axis=0)
    medians = some[np.count_nonzero(~np.isnan(some), axis=0) // 2, np.arange(some.shape[1])]
    varying = np.mean(sample.x != medians, axis=0)[numbers.columns]
    return DesignEncoder.fit(sample, replace(numbers, inverse_scales=numbers.inverse_scales * np.sqrt(varying)))


def _targets(sample: Sample) -> tuple[Floats, Floats, Floats]:
    """What the network learns, with the matrix and offsets that turn its outputs into the model's."""
    if sample.classes:
        is_present = np.bincount(sample.y, minlength=sample.classes) > 0
        to_outputs = np.eye(sample.classes)[:, is_present]
        return to_outputs.astype(np.float32)[sample.y], to_outputs, np.where(is_present, 0.0, -np.inf)
    mean, scale = sample.y.mean(), sample.y.std()
    return ((sample.y[:, None] - mean) / (scale or 1.0)).astype(np.float32), np.array([[scale]]), np.array([mean])


def _adapt_search(params: Params, sample: Sample) -> Params:
    """More rows need less of a penalty, and one that suits a small table drowns the small loss of a rare class."""
    return {"strength": [1e-3, 3e-5]} if len(sample) >= LARGE_TABLE else {}


ALGORITHM = Learner(
    name="mlp",
    summary="A neural network of ReLU layers, trained by Adam with early stopping.",
    settings=MlpSettings,
    tasks=("classification", "regression"),
    trainer=stateless_trainer(fit),
    adapt_search=_adapt_search,
    fits_probabilities=True,
)
