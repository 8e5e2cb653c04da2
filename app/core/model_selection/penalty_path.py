"""How a linear model's weights grow as its penalty is relaxed."""

from typing import Any

import numpy as np
from numpy.random import Generator

from app.core.model_selection.trials import Trial
from app.core.preparation import Standardiser
from app.core.sample import Sample
from app.core.terms import Terms

MAX_TERMS = 10


def penalty_path(sample: Sample, trials: list[Trial], terms: Terms, rng: Generator) -> dict[str, list[float]]:
    """The weightiest terms, each with a weight for each trial. A number's weight is for one standard deviation."""
    models = trials[0].learner.trainer(sample)(None, [trial.settings for trial in trials], rng)
    formulas: list[dict[str, Any]] = [model.explain(terms)["coefficients"] for model in models]
    numbers = Standardiser.fit(sample)
    scales = {
        terms.features[column]: 1 / inverse
        for column, inverse in zip(numbers.columns, numbers.inverse_scales.tolist(), strict=True)
        if inverse
    }
    names = dict.fromkeys(name for formula in formulas for name, weight in formula.items() if weight)
    paths = {name: [formula.get(name, 0.0) * scales.get(name, 1.0) for formula in formulas] for name in names}
    return dict(sorted(paths.items(), key=lambda item: -np.abs(item[1]).sum())[:MAX_TERMS])
