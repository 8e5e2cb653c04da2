"""Logistic regression: minimise  mean cross-entropy + strength * penalty  on prepared features.

The penalty is half the sum of squared coefficients (L2) or the sum of their absolute values (L1). Intercepts are not
penalised. Two classes share one vector of coefficients (sigmoid); more have one each (softmax).

L1 is solved by proximal Newton. L2 is solved by Newton's method where the problem is small, and otherwise by L-BFGS.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from time import monotonic
from typing import Literal, Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.affine import Affine, format_formula
from app.core.algorithms.logistic.lbfgs import Lbfgs
from app.core.algorithms.logistic.loss import CrossEntropy
from app.core.algorithms.logistic.newton import Newton, ProximalNewton
from app.core.algorithms.logistic.solver import Solver
from app.core.arrays import Bools, Floats, Ints, softmax
from app.core.contract import Learner, Model, Params, Settings, setting
from app.core.preparation import DesignEncoder, DesignMatrix
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Vocabulary

# Past this size the design is float32: passes over it are bound by memory, and sampling error dwarfs rounding.
MAX_FLOAT64_CELLS = 500_000
MAX_FLOAT64_CELLS_IN_FOLD = MAX_FLOAT64_CELLS // 10  # a search needs less precision than the final fit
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
        return replace(self, affine=self.affine.transformed(slope * np.eye(len(shifts)), shifts))

    def explain(self, terms: Vocabulary) -> Explanation:
        if terms.positive is not None:
            contrast = np.where(np.arange(2) == terms.positive, 1.0, -1.0)  # the positive's score minus the other's
            intercept, coefficients = self.affine.transformed(contrast[None]).formula(0, terms)
            text = format_formula(f"log-odds of {terms.classes[terms.positive]}", intercept, coefficients)
            return {"intercept": intercept, "coefficients": coefficients, "text": text}
        formulas = {name: self.affine.formula(output, terms) for output, name in enumerate(terms.classes)}
        return {
            "intercept": {name: intercept for name, (intercept, _) in formulas.items()},
            "coefficients": {name: coefficients for name, (_, coefficients) in formulas.items()},
            "text": "\n".join(format_formula(f"softmax score of {name}", *formulas[name]) for name in formulas),
        }


class _Trainer:
    """Encodes the sample once, for all folds and candidates."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._encoder = DesignEncoder.fit(sample)
        is_large = len(sample) * self._encoder.dense_width > MAX_FLOAT64_CELLS
        self._design = self._encoder.encode_column_major(sample, np.float32 if is_large else np.float64)

    def __call__(
        self, split: Split | None, candidates: Sequence[LogisticSettings], rng: Generator
    ) -> list[LogisticModel]:
        deadline = monotonic() + self._sample.seconds
        design, y, weights = self._training_rows(split)
        is_present = np.bincount(y, weights, self._sample.classes) > 0
        if is_present.sum() == 1:
            return [self._build_model(np.zeros((1, design.width + 1)), is_present)] * len(candidates)
        renumbered = np.maximum(np.cumsum(is_present) - 1, 0)  # each class's number among those present
        loss = CrossEntropy(design, renumbered[y], weights)
        solutions = _solve_path(loss, candidates, TOLERANCE if len(candidates) == 1 else SEARCH_TOLERANCE, deadline)
        return [self._build_model(solutions[settings], is_present) for settings in candidates]

    def _training_rows(self, split: Split | None) -> tuple[DesignMatrix, Ints, Floats]:
        """The design, classes and weights to fit on."""
        y = self._sample.y
        weights = self._sample.weights
        if split is None:
            return self._design, y, weights
        if self._design.dense.dtype == np.float32:  # giving the other rows no weight spares a large copy
            masked_weights = np.bincount(split.train, weights[split.train], len(y)).astype(np.float64, copy=False)
            return self._design, y, masked_weights
        design = self._design.take(split.train)
        if design.dense.size > MAX_FLOAT64_CELLS_IN_FOLD:
            design = replace(design, dense=design.dense.astype(np.float32, copy=False))
        return design, y[split.train], weights[split.train]

    def _build_model(self, solution: Floats, is_present: Bools) -> LogisticModel:
        """`solution` is shaped (outputs, 1 + width). A class that is not present gets the probability 0."""
        coefficients = np.zeros((len(is_present), solution.shape[1]))
        coefficients[~is_present, 0] = -np.inf
        coefficients[np.flatnonzero(is_present)[-len(solution) :]] = solution  # of two classes, the first scores 0
        return LogisticModel(Affine.from_design(self._encoder, coefficients[:, 0], coefficients[:, 1:]))


def _solve_path(
    loss: CrossEntropy, candidates: Sequence[LogisticSettings], tolerance: float, deadline: float
) -> dict[LogisticSettings, Floats]:
    """Each candidate's coefficients. Fits are warm-started, from the strongest penalty to the weakest."""
    solvers: dict[type[Solver], Solver] = {}
    solutions = {}
    for settings in sorted(candidates, key=lambda settings: -settings.strength):
        solver_type = _choose_solver(loss, settings)
        if solver_type not in solvers:
            solvers[solver_type] = solver_type(loss)
        solutions[settings] = solvers[solver_type].minimise(settings.strength, tolerance, deadline)
    return solutions


def _choose_solver(loss: CrossEntropy, settings: LogisticSettings) -> type[Solver]:
    if settings.penalty == "l1" and settings.strength:
        return ProximalNewton
    return Newton if Newton.is_affordable(loss) else Lbfgs


def _adapt_search(params: Params, sample: Sample) -> Params:
    """Under L1, strengths below 3 / rows admit columns on the evidence of a row or two, and are slow to fit."""
    if params.get("penalty") != "l1":
        return {}
    min_strength = min(3 / len(sample), 3e-3)
    return {"strength": [float(f"{strength:.2g}") for strength in np.geomspace(0.2, min_strength, 10)]}


ALGORITHM = Learner(
    name="logistic",
    summary="Penalised logistic regression: a sigmoid for two classes, softmax for more.",
    settings=LogisticSettings,
    tasks=("classification",),
    trainer=_Trainer,
    adapt_search=_adapt_search,
    fits_probabilities=True,
)
