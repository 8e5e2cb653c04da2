"""Least squares and its relatives: minimise  mean squared error / 2 + strength * penalty  on prepared features.

The penalty is half the sum of squared coefficients (ridge) or the sum of their absolute values (lasso). Forward
stepwise selection limits the number of coefficients instead.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.affine import Affine, format_formula
from app.core.algorithms.linear.moments import Moments, compute_moments
from app.core.algorithms.linear.paths import forward_path, lasso_path, ridge_path
from app.core.arrays import Floats
from app.core.contract import Learner, Model, Params, Settings, setting
from app.core.preparation import MAX_DENSE_LEVELS, DesignEncoder
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Vocabulary

# Within this of 0 and 1, a fitted probability follows a hyperbola that never reaches them. Clipping would tie scores.
SOFT_CLIP_MARGIN = 1e-3


@dataclass(frozen=True)
class RidgeSettings(Settings):
    strength: float = setting(
        1e-2,
        "The penalty's weight beside the mean loss, on standardised features.",
        search=[100.0, 10.0, 3.0, 1.0, 0.3, 0.1, 0.03, 1e-2, 1e-3, 1e-4, 1e-6],
        ge=0,
        le=1e12,
    )


@dataclass(frozen=True)
class LassoSettings(Settings):
    strength: float = setting(
        1e-2,
        "The penalty's weight beside the mean loss, on standardised features. "
        "By default twenty values are searched, from the target's standard deviation down.",
        ge=0,
        le=1e50,
    )


@dataclass(frozen=True)
class StepwiseSettings(Settings):
    max_features: int = setting(
        10,
        "How many columns to select. Each level of a category is a column.",
        search=[1, 2, 3, 4, 5, 6, 8, 10, 15, 20, 30, 50],
        ge=1,
        le=1000,
    )


@dataclass(frozen=True, eq=False)
class LinearModel(Model, tag="linear"):
    affine: Affine
    has_classes: bool  # a linear probability model: the fitted value is the second class's probability

    def predict(self, x: Floats) -> Floats:
        return self._output(self.affine.scores(x))

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        return models[0]._output(Affine.scores_together([model.affine for model in models], x)[..., None])

    def explain(self, terms: Vocabulary) -> Explanation:
        affine = self.affine.transformed(-np.eye(1), 1.0) if terms.positive == 0 else self.affine  # 1 - probability
        intercept, coefficients = affine.formula(0, terms)
        subject = terms.target if terms.positive is None else f"probability of {terms.classes[terms.positive]}"
        text = format_formula(subject, intercept, coefficients)
        return {"intercept": intercept, "coefficients": coefficients, "text": text}

    def _output(self, values: Floats) -> Floats:
        """From fitted values shaped (..., 1): those values, or both classes' probabilities shaped (..., 2)."""
        if not self.has_classes:
            return values
        linear = np.concatenate([1 - values, values], axis=-1)
        tail = SOFT_CLIP_MARGIN**2 / (2 * SOFT_CLIP_MARGIN - np.minimum(linear, SOFT_CLIP_MARGIN))
        clipped = np.where(linear < SOFT_CLIP_MARGIN, tail, linear)
        return np.where(clipped > 0.5, 1 - clipped[..., ::-1], clipped)


class _Trainer:
    """Computes the sample's moments once, for all folds and candidates."""

    def __init__(self, path: Callable[[Moments, Sequence[Any]], Sequence[Floats]], sample: Sample) -> None:
        self._path = path
        self._has_classes = bool(sample.classes)
        self._encoder = DesignEncoder.fit(sample)
        self._moments = compute_moments(self._encoder.encode(sample.x), sample.y, sample.weights)

    def __call__(self, split: Split | None, candidates: Sequence[Settings], rng: Generator) -> list[LinearModel]:
        moments = self._moments.subset(split.train) if split else self._moments
        functions = [
            Affine.from_design(self._encoder, moments.intercept(coefficients), coefficients[None])
            for coefficients in self._path(moments, candidates)
        ]
        return [LinearModel(affine, self._has_classes) for affine in functions]


def _least_squares_path(moments: Moments, candidates: Sequence[Settings]) -> Sequence[Floats]:
    return ridge_path(moments, [0.0] * len(candidates))


def _ridge_path(moments: Moments, candidates: Sequence[RidgeSettings]) -> Sequence[Floats]:
    return ridge_path(moments, [settings.strength for settings in candidates])


def _lasso_path(moments: Moments, candidates: Sequence[LassoSettings]) -> Sequence[Floats]:
    return lasso_path(moments, [settings.strength for settings in candidates])


def _stepwise_path(moments: Moments, candidates: Sequence[StepwiseSettings]) -> Sequence[Floats]:
    return forward_path(moments, [settings.max_features for settings in candidates])


def _adapt_lasso_search(params: Params, sample: Sample) -> Params:
    """Strengths fall from the target's standard deviation, at which every coefficient is zero."""
    # Weaker penalties would admit thousands of levels, each on the evidence of a row or two.
    min_ratio = 3 / len(sample) if sample.levels.max() > MAX_DENSE_LEVELS else 1e-4
    return {"strength": [float(f"{strength:.3g}") for strength in sample.y.std() * np.geomspace(1, min_ratio, 20)]}


LEAST_SQUARES = Learner(
    name="linear",
    summary="Ordinary least squares.",
    settings=Settings,
    tasks=("regression",),
    trainer=partial(_Trainer, _least_squares_path),
)
RIDGE = Learner(
    name="ridge",
    summary="Least squares with an L2 penalty, which shrinks all weights.",
    settings=RidgeSettings,
    tasks=("regression",),
    trainer=partial(_Trainer, _ridge_path),
)
LASSO = Learner(
    name="lasso",
    summary="Least squares with an L1 penalty, which sets weights to exactly zero.",
    settings=LassoSettings,
    tasks=("regression",),
    trainer=partial(_Trainer, _lasso_path),
    adapt_search=_adapt_lasso_search,
    has_regularisation_path=True,
)
STEPWISE = Learner(
    name="stepwise",
    summary="Least squares on columns chosen one at a time. For two classes it fits 0 and 1, and cuts at 0.5.",
    settings=StepwiseSettings,
    tasks=("classification", "regression"),
    max_classes=2,
    trainer=partial(_Trainer, _stepwise_path),
)
