"""The regularisation path: how a linear model's coefficients grow as its penalty is relaxed."""

from typing import Any

import numpy as np
from numpy.random import Generator

from app.core.model_selection.trials import Trial
from app.core.preparation import Standardiser
from app.core.sample import Sample
from app.core.terms import Vocabulary

MAX_TERMS = 10  # each is a line in the report's chart


def penalty_path(sample: Sample, trials: list[Trial], terms: Vocabulary, rng: Generator) -> dict[str, list[float]]:
    """The terms with the largest coefficients, each with its coefficient under every trial's settings.

    A number's coefficient is standardised: it is the effect of one standard deviation.
    """
    trainer = trials[0].learner.trainer(sample)
    models = trainer(None, [trial.settings for trial in trials], rng)
    formulas: list[dict[str, Any]] = [model.explain(terms)["coefficients"] for model in models]
    standardiser = Standardiser.fit(sample)
    scales = {
        terms.features[column]: 1 / inverse_scale
        for column, inverse_scale in zip(standardiser.columns, standardiser.inverse_scales.tolist(), strict=True)
        if inverse_scale
    }
    names = dict.fromkeys(name for formula in formulas for name, coefficient in formula.items() if coefficient)
    paths = {name: [formula.get(name, 0.0) * scales.get(name, 1.0) for formula in formulas] for name in names}
    largest_first = sorted(paths, key=lambda name: -np.abs(paths[name]).sum())
    return {name: paths[name] for name in largest_first[:MAX_TERMS]}
