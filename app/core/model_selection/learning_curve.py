"""Would more rows help? The chosen settings, fitted on growing shares of the training rows."""

from math import ceil

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.search import ModelChoice
from app.core.model_selection.splits import Splitter
from app.core.model_selection.trials import MAX_TRAINING_ROWS_SCORED
from app.core.sample import Sample
from app.core.subsets import stratified_subset

SHARES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)


def learning_curve(sample: Sample, choice: ModelChoice, validation: Splitter, rng: Generator) -> dict[str, Floats]:
    """Means over the development splits. Empty if there are none."""
    curves = []
    for train, test in validation.development(sample, rng):
        training, development, points = sample.take(train), sample.take(test), []
        for share in SHARES:
            part = training.take(stratified_subset(training, ceil(share * len(training)), rng))
            model = choice.refit(part, rng)
            seen = part.take(stratified_subset(part, MAX_TRAINING_ROWS_SCORED, rng))
            points.append(
                [len(part), *(make_predictions(model.predict(rows.x), rows).loss() for rows in (seen, development))]
            )
        curves.append(points)
    means = np.mean(curves, axis=0).T if curves else np.empty((3, 0))
    return {"rows": means[0].round(), "training_loss": means[1], "development_loss": means[2]}
