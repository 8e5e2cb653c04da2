"""A regression's prediction interval, from its cross-validation.

Margins follow the predicted value. Where the features say more about an error's size, a few shallow trees learn that,
and each row's margins are scaled by it (normalised conformal prediction). They fit the square root of the error, which
is in proportion to the root of its scale, and is less swayed by a few large errors.
"""

from dataclasses import replace

import numpy as np

from app.core.algorithms.ensembles.boosting import BoostingSettings, BoostingTrainer
from app.core.arrays import Bools, effective_sample_size
from app.core.contract import Model
from app.core.metrics.regression import PredictionInterval, RegressionPredictions, scales_of
from app.core.model_selection.cross_validation import CrossValidation
from app.core.ranges import NonNegativeModel
from app.core.sample import Sample

TREES = BoostingSettings(trees=20, depth=3, learning_rate=0.2, strength=20, derive=False)
MIN_ROWS = 300
MAX_ROWS = 20_000  # bounds the cost
MIN_EXPLAINED = 0.05  # of the root errors' variance. Less would not repay a second model in every prediction


def prediction_interval(cv: CrossValidation, sample: Sample, level: float) -> PredictionInterval | None:
    """From the test rows' residuals, or the development rows' if none were tested. `sample` is the served model's."""
    held_out = cv.held_out or cv.served.choice.result.development
    if not isinstance(held_out, RegressionPredictions):
        return None
    if cv.held_out:
        # Whole folds make a half where they can, so that a group's rows stay together.
        units = cv.fold_of if len(cv.folds) > 1 else 2 * np.arange(len(cv.rows)) // len(cv.rows)
        interval = _scaled_interval(held_out, sample.take(cv.rows), units % 2 == 0, level)
    else:
        interval = held_out.interval(level)
    return replace(interval, is_non_negative=isinstance(cv.served.model, NonNegativeModel))


def _scaled_interval(
    held_out: RegressionPredictions, sample: Sample, is_first_half: Bools, level: float
) -> PredictionInterval:
    """`held_out.interval(level)`, with a model of the errors' scale if one helps. `sample` has the same rows.

    Each half's scales come from trees that were fitted on the other, so the margins allow for those trees' mistakes.
    """
    interval = held_out.interval(level)
    halves = [np.flatnonzero(is_first_half), np.flatnonzero(~is_first_half)]
    if min(effective_sample_size(sample.weights[half]) if len(half) else 0 for half in halves) < MIN_ROWS / 2:
        return interval
    low, high = interval.around(held_out.output[:, 0])
    errors = np.abs(held_out.residuals) / np.maximum(high - low, 1e-3 * (interval.above - interval.below) or np.inf)
    if not errors.any():
        return interval
    roots = np.sqrt(errors)
    sample = replace(sample, y=roots / roots.mean())

    predicted = np.empty((len(sample), 1))
    for half, other in (halves, halves[::-1]):
        predicted[half] = _fit(sample.take(other)).scoring_output(sample.take(half))
    if not RegressionPredictions(predicted, sample.y, sample.weights).metrics()["r2"] > MIN_EXPLAINED:
        return interval
    scaled = replace(held_out, y=held_out.output[:, 0] + held_out.residuals / scales_of(predicted))
    return replace(scaled.interval(level), root_scale=_fit(sample))


def _fit(sample: Sample) -> Model:
    rng = np.random.default_rng(0)
    if len(sample) > MAX_ROWS:
        sample = sample.take(np.sort(rng.choice(len(sample), MAX_ROWS, replace=False)))
    return BoostingTrainer(sample)(None, [TREES], rng)[0]
