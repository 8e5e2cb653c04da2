"""Logistic regression: minimise  mean cross-entropy + strength / 2 * |weights|^2  on prepared features.

Two classes share one weight vector (sigmoid); more have one each (softmax). Intercepts are not penalised.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.affine import Affine
from app.core.algorithms.logistic.loss import CrossEntropy
from app.core.algorithms.logistic.quasi_newton import l2_path
from app.core.arrays import Floats, softmax
from app.core.contract import Learner, Model, Settings, setting
from app.core.preparation import Encoder
from app.core.sample import Sample

# Past this size the design is float32: passes over it are bound by memory, and sampling error dwarfs rounding.
MOST_FLOAT64_CELLS = 500_000


@dataclass(frozen=True)
class LogisticSettings(Settings):
    penalty: Literal["l2"] = setting("l2", "The kind of penalty on the weights.")
    strength: float = setting(
        1e-3,
        "The penalty's weight beside the mean loss, on standardised features.",
        search=[1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6],
        ge=0,
        le=1e9,
    )


@dataclass(frozen=True, eq=False)
class LogisticModel(Model):
    affine: Affine  # one output for each class

    def predict(self, x: Floats) -> Floats:
        return softmax(self.affine.scores(x))

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        scores = Affine.stack([model.affine for model in models]).scores(x)
        return softmax(scores.reshape(len(x), len(models), -1)).swapaxes(0, 1)


def fit(sample: Sample, candidates: Sequence[LogisticSettings], rng: Generator) -> list[LogisticModel]:
    encoder = Encoder.fit(sample)
    is_large = len(sample) * encoder.dense_width > MOST_FLOAT64_CELLS
    design = encoder.encode(sample.x, np.float32 if is_large else np.float64)
    is_present = sample.class_shares() > 0
    present = np.flatnonzero(is_present)
    strengths = sorted({settings.strength for settings in candidates}, reverse=True)
    if len(present) == 1:
        path: list[Floats] = [np.zeros((1, encoder.width + 1))] * len(strengths)
    else:
        path = l2_path(CrossEntropy(design, (np.cumsum(is_present) - 1)[sample.y], sample.weights), strengths)

    models = {}
    for strength, solution in zip(strengths, path, strict=True):
        coefficients = np.zeros((sample.classes, encoder.width + 1))
        coefficients[~is_present, 0] = -np.inf
        coefficients[present[-len(solution) :]] = solution  # of two classes, the first scores 0
        models[strength] = LogisticModel(Affine.fold(encoder, coefficients[:, 0], coefficients[:, 1:]))
    return [models[settings.strength] for settings in candidates]


ALGORITHM = Learner(
    name="logistic",
    summary="Penalised logistic regression: a sigmoid for two classes, softmax for more.",
    settings=LogisticSettings,
    fit=fit,
    fits_probabilities=True,
)
