"""The learning curve, which shows whether more rows would help: the chosen settings, fitted on growing subsets."""

from math import ceil

import numpy as np
from numpy.random import Generator

from app.core.arrays import Floats
from app.core.contract import Model
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.search import ModelChoice
from app.core.model_selection.splits import Splitter
from app.core.model_selection.trials import MAX_TRAINING_ROWS_SCORED
from app.core.sample import Sample
from app.core.subsets import stratified_subset

TRAIN_SIZES = (1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)  # shares of the rows; together they are under twice the rows of one fit


def learning_curve(sample: Sample, choice: ModelChoice, splitter: Splitter, rng: Generator) -> dict[str, Floats]:
    """The rows and losses at each size, averaged over the development splits. Empty if there are none."""
    curves = []  # (splits, sizes, 3)
    for split in splitter.development_splits(sample, rng):
        training = sample.take(split.train)
        development = sample.take(split.test)
        points = []
        for share in TRAIN_SIZES:
            subset = training.take(stratified_subset(training, ceil(share * len(training)), rng))
            model = choice.refit(subset, rng)
            scored = subset.take(stratified_subset(subset, MAX_TRAINING_ROWS_SCORED, rng))
            points.append([len(subset), _loss(model, scored), _loss(model, development)])
        curves.append(points)
    rows, training_loss, development_loss = np.mean(curves, axis=0).T if curves else np.empty((3, 0))
    return {"rows": rows.round(), "training_loss": training_loss, "development_loss": development_loss}


def _loss(model: Model, sample: Sample) -> float:
    return make_predictions(model.predict(sample.x), sample).loss()
