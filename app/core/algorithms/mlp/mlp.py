"""A multilayer perceptron: linear and ReLU layers, then softmax for classes or a linear output for a value.

Adam minimises the mean cross-entropy, or half the squared error of the standardised target, with an L2 penalty.
Early stopping watches a held-out part of the training rows. Training is in float32, and prediction in float64.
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

from app.core.algorithms.mlp.descent import stop_early, train_rounds
from app.core.algorithms.mlp.network import Architecture, Batch, Network
from app.core.arrays import Floats, blocks, softmax
from app.core.contract import Learner, Model, Params, Settings, setting, stateless_trainer
from app.core.model_selection.splits import PredefinedFolds, StratifiedFolds
from app.core.preparation import BLOCK_CELLS, DesignEncoder, Standardiser
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Vocabulary

# Early stopping holds out a tenth of a large table and a fifth of a smaller one. A tiny one has no rows to spare.
LARGE_TABLE_ROWS = 5000
MIN_ROWS_FOR_EARLY_STOPPING = 30
# Where more than this share was held out, the network is trained again on all rows, for as many rounds as was best.
MAX_UNUSED_SHARE = 0.15
MEDIAN_SAMPLE_ROWS = 255  # a median matters only where most rows equal it, which a small sample shows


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
    biases: tuple[Floats, ...]  # each (outputs,)
    table: Floats  # float32, (sparse levels + 1, units): the embeddings, and then zeros for unseen levels

    def predict(self, x: Floats) -> Floats:
        return self._forward(x, np.matvec)

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        return np.stack([model._forward(x, lambda weights, units: units @ weights.T) for model in models])

    def rescaled(self, slope: float, shifts: Floats) -> Self:
        weights = slope * self.weights[-1]
        biases = slope * self.biases[-1] + shifts
        return replace(self, weights=(*self.weights[:-1], weights), biases=(*self.biases[:-1], biases))

    def explain(self, terms: Vocabulary) -> Explanation:
        hidden = [len(biases) for biases in self.biases[:-1]]
        count = sum(part.size for part in (*self.weights, *self.biases, self.table[:-1]))
        output = f"a softmax over {len(terms.classes)} classes" if len(self.biases[-1]) > 1 else terms.target
        layers = [f"{self.encoder.width:,} inputs", *(f"{width:,} ReLU units" for width in hidden), output]
        text = f"A neural network of {count:,} weights, made from {len(terms.features):,} features: "
        return {"inputs": self.encoder.width, "hidden": hidden, "weights": count, "text": text + " -> ".join(layers)}

    def _forward(self, x: Floats, matvec: Callable[[Floats, Floats], Floats]) -> Floats:
        """Probabilities or values, shaped (rows, outputs). `matvec` multiplies a matrix by each row."""
        outputs = np.empty((len(x), len(self.biases[-1])))
        for rows in blocks(len(x), BLOCK_CELLS // max(map(len, self.biases))):
            design = self.encoder.encode(x[rows])
            units = matvec(self.weights[0], design.dense) + self.biases[0]
            for columns in design.ones.T:
                units += self.table[columns - self.encoder.dense_width]
            for weights, biases in zip(self.weights[1:], self.biases[1:], strict=True):
                units = matvec(weights, np.maximum(units, 0.0, out=units)) + biases
            outputs[rows] = units
        return softmax(outputs) if outputs.shape[1] > 1 else outputs


def fit(sample: Sample, candidates: Sequence[MlpSettings], rng: Generator) -> list[MlpModel]:
    encoder = _fit_encoder(sample)
    design = encoder.encode(sample.x, np.float32)
    targets, output_matrix, output_offsets = _encode_targets(sample)
    data = Batch(
        dense=np.column_stack([design.dense, np.ones(len(sample), np.float32)]),
        levels=design.ones - encoder.dense_width,
        targets=targets,
        weights=(sample.weights / sample.weights.mean()).astype(np.float32),
    )
    split = _early_stopping_split(sample, rng)
    seed = rng.integers(1 << 62)

    def train(settings: MlpSettings, data: Batch) -> Iterator[Network]:
        widths = (encoder.dense_width, *settings.hidden, targets.shape[1])
        architecture = Architecture(widths, embedding_count=encoder.width - encoder.dense_width + 1)
        rng = np.random.default_rng(seed)  # candidates differ by their settings, not by their luck
        deadline = monotonic() + sample.seconds / len(candidates)
        networks = train_rounds(architecture, data, settings.epochs, settings.strength, settings.learning_rate, rng)
        for network in networks:
            yield network
            if monotonic() > deadline:
                break

    def fit_candidate(settings: MlpSettings) -> MlpModel:
        network = _best_network(partial(train, settings), data, split)
        layers = [*network.layers[:-1], output_matrix @ network.layers[-1]]
        weights = tuple(layer[:, :-1].astype(np.float64) for layer in layers)
        biases = [layer[:, -1].astype(np.float64) for layer in layers]
        return MlpModel(encoder, weights, (*biases[:-1], biases[-1] + output_offsets), network.table)

    return [fit_candidate(settings) for settings in candidates]


def _best_network(train: Callable[[Batch], Iterator[Network]], data: Batch, split: Split | None) -> Network:
    """`train` yields a network after each round. With no split to stop early on, the last one is taken."""
    rounds = None
    if split:
        best, rounds = stop_early(train(data.take(split.train)), data.take(split.test))
        if len(split.test) <= MAX_UNUSED_SHARE * len(data.dense):
            return best
    return deque(islice(train(data), rounds), maxlen=1).pop()


def _early_stopping_split(sample: Sample, rng: Generator) -> Split | None:
    if len(sample) < MIN_ROWS_FOR_EARLY_STOPPING:
        return None
    # `PredefinedFolds` keeps the rows of a key together, unless there is only one key.
    splitter = StratifiedFolds() if sample.keys is None else PredefinedFolds()
    folds = 10 if len(sample) >= LARGE_TABLE_ROWS else 5
    return splitter.split(sample, folds, rng)[-1]


def _fit_encoder(sample: Sample) -> DesignEncoder:
    """Scales a number by its spread over the rows in which it differs from its median.

    For most numbers that is the standard deviation. One that is nearly always the same, such as a pixel near a
    margin, has a tiny deviation, which would make its rare other values outweigh every other feature.
    """
    numbers = Standardiser.fit(replace(sample, weights=np.ones(len(sample))))
    ascending = np.sort(sample.x[:: len(sample) // MEDIAN_SAMPLE_ROWS + 1], axis=0)  # NaN sorts last
    medians = ascending[np.count_nonzero(~np.isnan(ascending), axis=0) // 2, np.arange(ascending.shape[1])]
    varying_shares = np.mean(sample.x != medians, axis=0)[numbers.columns]
    return DesignEncoder.fit(sample, replace(numbers, inverse_scales=numbers.inverse_scales * np.sqrt(varying_shares)))


def _encode_targets(sample: Sample) -> tuple[Floats, Floats, Floats]:
    """The network's targets, and the matrix and offsets that turn its outputs into the model's.

    The targets are one-hot over the classes that are present, or else the standardised value.
    """
    if sample.classes:
        is_present = np.bincount(sample.y, minlength=sample.classes) > 0
        one_hot = np.eye(sample.classes)[:, is_present]
        return one_hot.astype(np.float32)[sample.y], one_hot, np.where(is_present, 0.0, -np.inf)
    mean = sample.y.mean()
    scale = sample.y.std()
    standardised = (sample.y[:, None] - mean) / (scale or 1.0)
    return standardised.astype(np.float32), np.array([[scale]]), np.array([mean])


def _adapt_search(params: Params, sample: Sample) -> Params:
    """More rows need less of a penalty, and one that suits a small table drowns the small loss of a rare class."""
    return {"strength": [1e-3, 3e-5]} if len(sample) >= LARGE_TABLE_ROWS else {}


ALGORITHM = Learner(
    name="mlp",
    summary="A neural network of ReLU layers, trained by Adam with early stopping.",
    settings=MlpSettings,
    tasks=("classification", "regression"),
    trainer=stateless_trainer(fit),
    adapt_search=_adapt_search,
    fits_probabilities=True,
)
