"""Logistic regression: minimise  mean cross-entropy + strength * penalty  on prepared features.

The penalty is half the sum of squared weights (L2) or the sum of their sizes (L1).
Two classes share one weight vector (sigmoid); more have one each (softmax). Intercepts are not penalised.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.affine import Affine, spell_formula
from app.core.algorithms.logistic.loss import CrossEntropy
from app.core.algorithms.logistic.proximal_newton import l1_path
from app.core.algorithms.logistic.quasi_newton import l2_path
from app.core.arrays import Floats, softmax
from app.core.contract import Learner, Model, Params, Settings, setting
from app.core.preparation import Encoder
from app.core.sample import Sample
from app.core.terms import Explanation, Terms

# Past this size the design is float32: passes over it are bound by memory, and sampling error dwarfs rounding.
MOST_FLOAT64_CELLS = 500_000
# A fit ends once a further step promises less than this share of the loss. A search only ranks its candidates.
TOLERANCE = 1e-11
SEARCH_TOLERANCE = 1e-5


@dataclass(frozen=True)
class LogisticSettings(Settings):
    penalty: Literal["l2", "l1", "none"] = setting(
        "l2", "`l1` sets weights to exactly zero; `none` ignores `strength`."
    )
    strength: float = setting(
        1e-3,
        "The penalty's weight beside the mean loss, on standardised features.",
        search=[1.0, 0.3, 0.1, 0.03, 0.01, 3e-3, 1e-3, 1e-4, 1e-5, 1e-6],
        ge=0,
        le=1e9,
    )

    def __post_init__(self) -> None:
        if self.penalty == "none":
            object.__setattr__(self, "strength", 0.0)


@dataclass(frozen=True, eq=False)
class LogisticModel(Model):
    affine: Affine  # one output for each class

    def predict(self, x: Floats) -> Floats:
        return softmax(self.affine.scores(x))

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        scores = Affine.stack([model.affine for model in models]).scores(x)
        return softmax(scores.reshape(len(x), len(models), -1)).swapaxes(0, 1)

    def rescaled(self, slope: float, shifts: Floats) -> Self:
        return replace(self, affine=self.affine.mixed(slope * np.eye(len(shifts)), shifts))

    def explain(self, terms: Terms) -> Explanation:
        if terms.positive is not None:
            for_minus_against = np.where(np.arange(2) == terms.positive, 1.0, -1.0)
            intercept, weights = self.affine.mixed(for_minus_against[None]).formula(0, terms)
            text = spell_formula(f"log-odds of {terms.classes[terms.positive]}", intercept, weights)
            return {"intercept": intercept, "coefficients": weights, "text": text}
        formulas = {name: self.affine.formula(output, terms) for output, name in enumerate(terms.classes)}
        return {
            "intercept": {name: intercept for name, (intercept, _) in formulas.items()},
            "coefficients": {name: weights for name, (_, weights) in formulas.items()},
            "text": "\n".join(spell_formula(f"softmax score of {name}", *formulas[name]) for name in formulas),
        }


def fit(sample: Sample, candidates: Sequence[LogisticSettings], rng: Generator) -> list[LogisticModel]:
    encoder = Encoder.fit(sample)
    is_large = len(sample) * encoder.dense_width > MOST_FLOAT64_CELLS
    design = encoder.encode(sample.x, np.float32 if is_large else np.float64)
    is_present = sample.class_shares() > 0
    outputs = np.flatnonzero(is_present)
    solutions: dict[LogisticSettings, Floats] = dict.fromkeys(candidates, np.zeros((1, encoder.width + 1)))
    if len(outputs) > 1:
        loss = CrossEntropy(design, (np.cumsum(is_present) - 1)[sample.y], sample.weights)
        tolerance = max(TOLERANCE if len(candidates) == 1 else SEARCH_TOLERANCE, loss.resolution / 10)
        strongest_first = sorted(solutions, key=lambda settings: -settings.strength)
        lassos = [settings for settings in strongest_first if settings.penalty == "l1" and settings.strength]
        ridges = [settings for settings in strongest_first if settings not in lassos]
        for path, group in ((l1_path, lassos), (l2_path, ridges)):
            if group:
                solutions.update(
                    zip(group, path(loss, [settings.strength for settings in group], tolerance), strict=True)
                )

    def model(solution: Floats) -> LogisticModel:
        coefficients = np.zeros((sample.classes, encoder.width + 1))
        coefficients[~is_present, 0] = -np.inf
        coefficients[outputs[-len(solution) :]] = solution  # of two classes, the first scores 0
        return LogisticModel(Affine.fold(encoder, coefficients[:, 0], coefficients[:, 1:]))

    return [model(solutions[settings]) for settings in candidates]


def _adapt_search(params: Params, sample: Sample) -> Params:
    """Under L1, strengths below 3 / rows admit columns on the evidence of a row or two, and are slow to fit."""
    if params.get("penalty") != "l1":
        return {}
    weakest = min(3 / len(sample), 3e-3)
    return {"strength": [float(f"{strength:.2g}") for strength in np.geomspace(0.2, weakest, 10)]}


ALGORITHM = Learner(
    name="logistic",
    summary="Penalised logistic regression: a sigmoid for two classes, softmax for more.",
    settings=LogisticSettings,
    tasks=("classification",),
    fit=fit,
    adapt_search=_adapt_search,
    fits_probabilities=True,
)
