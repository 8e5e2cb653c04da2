"""Logistic regression: minimise  mean cross-entropy + strength * penalty  on prepared features.

The penalty is half the sum of squared weights (L2) or the sum of their sizes (L1).
Two classes share one weight vector (sigmoid); more have one each (softmax). Intercepts are not penalised.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Literal, Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.affine import Affine, spell_formula
from app.core.algorithms.logistic.loss import CrossEntropy
from app.core.algorithms.logistic.newton import Newton, ProximalNewton
from app.core.algorithms.logistic.quasi_newton import QuasiNewton
from app.core.algorithms.logistic.solver import Solver
from app.core.arrays import Bools, Floats, softmax
from app.core.contract import Learner, Model, Params, Settings, setting
from app.core.preparation import DesignEncoder
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Terms

# Past this size the design is float32: passes over it are bound by memory, and sampling error dwarfs rounding.
MAX_FLOAT64_CELLS = 500_000
# A fit ends once a further step promises less than this share of the loss. A search only ranks its candidates.
TOLERANCE = 1e-11
SEARCH_TOLERANCE = 3e-5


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
class LogisticModel(Model, tag="logistic"):
    affine: Affine  # one output for each class

    def predict(self, x: Floats) -> Floats:
        return softmax(self.affine.scores(x))

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        scores = Affine.scores_together([model.affine for model in models], x)
        return softmax(scores.reshape(len(models), -1, len(x)).swapaxes(1, 2))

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


class _Trainer:
    def __init__(self, sample: Sample) -> None:
        self._sample, self._encoder = sample, DesignEncoder.fit(sample)
        is_large = len(sample) * self._encoder.dense_width > MAX_FLOAT64_CELLS
        self._design = self._encoder.encode_by_column(sample, np.float32 if is_large else np.float64)

    def __call__(
        self, split: Split | None, candidates: Sequence[LogisticSettings], rng: Generator
    ) -> list[LogisticModel]:
        deadline = monotonic() + self._sample.seconds
        design, y, weights = self._design, self._sample.y, self._sample.weights
        if split and design.dense.dtype == np.float32:  # giving the other rows no weight spares a copy
            weights = np.bincount(split.train, weights[split.train], len(y)).astype(np.float64, copy=False)
        elif split:
            design, y, weights = design.take(split.train), y[split.train], weights[split.train]
            if design.dense.size > MAX_FLOAT64_CELLS / 10:  # a search needs less precision than the final fit
                design = replace(design, dense=design.dense.astype(np.float32, copy=False))
        is_present = np.bincount(y, weights, self._sample.classes) > 0
        if is_present.sum() == 1:
            return [self._model(np.zeros((1, design.width + 1)), is_present)] * len(candidates)
        loss = CrossEntropy(design, np.maximum(np.cumsum(is_present) - 1, 0)[y], weights)
        solutions = _solve(loss, candidates, TOLERANCE if len(candidates) == 1 else SEARCH_TOLERANCE, deadline)
        return [self._model(solutions[settings], is_present) for settings in candidates]

    def _model(self, solution: Floats, is_present: Bools) -> LogisticModel:
        coefficients = np.zeros((len(is_present), solution.shape[1]))
        coefficients[~is_present, 0] = -np.inf
        coefficients[np.flatnonzero(is_present)[-len(solution) :]] = solution  # of two classes, the first scores 0
        return LogisticModel(Affine.fold(self._encoder, coefficients[:, 0], coefficients[:, 1:]))


def _solve(
    loss: CrossEntropy, candidates: Sequence[LogisticSettings], tolerance: float, deadline: float
) -> dict[LogisticSettings, Floats]:
    """Each fit starts from the one before, from the strongest penalty to the weakest."""
    solvers: dict[type[Solver], Solver] = {}
    solutions = {}
    for settings in sorted(candidates, key=lambda settings: -settings.strength):
        is_sparse = settings.penalty == "l1" and settings.strength
        kind = ProximalNewton if is_sparse else Newton if Newton.suits(loss) else QuasiNewton
        solvers[kind] = solver = solvers.get(kind) or kind(loss)
        solutions[settings] = solver.minimise(settings.strength, tolerance, deadline)
    return solutions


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
    trainer=_Trainer,
    adapt_search=_adapt_search,
    fits_probabilities=True,
)
