"""Fits a regression learner to the square root of a skewed target, and turns its predictions back into means.

On that scale a few large values no longer decide the fit, and effects that multiply come closer to adding up.

If m is the mean of the root, the target's mean is m^2 plus the root's variance, so m^2 alone would be too low. The
variance is taken to be `dispersion * m`, which lies between that of counts (constant) and of amounts (as m^2).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats, ratio
from app.core.contract import Learner, Model, Params, Trainer
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Vocabulary

MIN_SKEWNESS = 0.5
MAX_DISPERSION_ROWS = 50_000  # bounds the cost of predicting the training rows


@dataclass(frozen=True, eq=False)
class RootTargetModel(Model, tag="root_target"):
    model: Model  # of the target's square root
    dispersion: float

    def predict(self, x: Floats) -> Floats:
        return _means(self.model.predict(x), self.dispersion)

    @classmethod
    def predict_together(cls, models: Sequence[Self], x: Floats) -> Floats:
        inner = [model.model for model in models]
        dispersions = np.array([model.dispersion for model in models])
        return _means(inner[0].predict_together(inner, x), dispersions[:, None, None])

    def fitted_params(self) -> Params:
        return self.model.fitted_params()

    def explain(self, terms: Vocabulary) -> Explanation:
        text = self.model.explain(replace(terms, target=f"root of {terms.target}"))["text"]
        return {"text": f"{text}\n\nThat gives a root r, and {terms.target} = r * (r + {self.dispersion:.6g})."}


def has_skewed_target(sample: Sample) -> bool:
    """Whether the target is a number that is never negative and has a long right tail."""
    if sample.classes or sample.y.min() < 0:
        return False
    standardised = (sample.y - sample.y.mean()) / (sample.y.std() or 1.0)
    return bool(np.mean(standardised**3) > MIN_SKEWNESS)


def on_root_target(learner: Learner[Any]) -> Learner[Any]:
    """`learner`, fitted to the square root of the target. Its models still predict the target's mean."""
    return replace(learner, trainer=partial(_root_trainer, learner))


def _root_trainer(learner: Learner[Any], sample: Sample) -> Trainer[Any]:
    fit_roots = learner.trainer(replace(sample, y=np.sqrt(sample.y)))

    def fit(split: Split | None, candidates: Sequence[Any], rng: Generator) -> list[Model]:
        models = fit_roots(split, candidates, rng)
        rows = rng.permutation(split.train if split else np.arange(len(sample)))[:MAX_DISPERSION_ROWS]
        training = sample.take(rows)
        roots = np.maximum(models[0].scoring_outputs_together(models, training)[..., 0], 0.0)  # (models, rows)
        # The dispersions at which the predictions add up to the targets.
        dispersions = ratio((training.y - roots**2) @ training.weights, roots @ training.weights, 0.0).clip(0)
        return [RootTargetModel(*pair) for pair in zip(models, dispersions.tolist(), strict=True)]

    return fit


def _means(roots: Floats, dispersion: Floats | float) -> Floats:
    roots = np.maximum(roots, 0.0)
    return roots * (roots + dispersion)
