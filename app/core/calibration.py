"""Calibration: new probabilities = softmax(slope * squash(log p) + shift), with slope > 0.

That is Platt scaling for two classes, and temperature scaling (with no shift) for more. The optional squash,
-s * log(1 - log p / s), compresses the extreme probabilities of vote shares and naive Bayes. Every step is strictly
increasing.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from app.core.arrays import Bools, Floats, Ints, softmax
from app.core.contract import Model
from app.core.stored import Stored
from app.core.terms import Explanation, Vocabulary

SQUASHES = (3.0, 1.0, 0.3)  # the values of s to try, mildest first; each costs one more fit
EXTREME_PROBABILITY = 1e-9  # below this, a model has ruled the class out
MIN_PROBABILITY = 1e-300  # keeps the logarithm of 0 finite
MIN_SLOPE = 1e-3  # a slope of 0 would erase the ranking of rows, and a negative one reverse it
# A likelihood-ratio test, in nats over all development rows: two useless parameters gain this much one time in twenty.
MIN_GAIN = 3.0

MAX_NEWTON_STEPS = 50
MAX_STEP_SIZE = 5.0  # in either parameter: where the loss is nearly flat, a full Newton step overshoots
MIN_DECREMENT = 1e-3  # in nats: a step that promises less is far too small to matter beside MIN_GAIN
MIN_CURVATURE = 1e-9  # keeps the Hessian invertible


@dataclass(frozen=True, eq=False)
class Calibration(Stored, tag="calibration"):
    squash: float | None  # s, or None for no squash
    slope: float
    shifts: Floats  # (classes,)

    def apply(self, probabilities: Floats) -> Floats:
        return softmax(self.slope * _squashed_logs(probabilities, self.squash) + self.shifts)

    def wrap(self, model: Model) -> Model:
        """The calibrated model. Where it can, the model absorbs the calibration into its weights."""
        rescaled = model.rescaled(self.slope, self.shifts) if self.squash is None else None
        return rescaled or CalibratedModel(model, self)


@dataclass(frozen=True, eq=False)
class CalibratedModel(Model, tag="calibrated"):
    model: Model
    calibration: Calibration

    def predict(self, x: Floats) -> Floats:
        return self.calibration.apply(self.model.predict(x))

    def neighbours(self, x: Floats) -> tuple[Ints, Floats] | None:
        return self.model.neighbours(x)

    def explain(self, terms: Vocabulary) -> Explanation:
        explanation = self.model.explain(terms)
        note = "The served probabilities are calibrated, so they differ from this model's own, and so may a label."
        return explanation | {"text": f"{explanation['text']}\n\n{note}"}


class _Fit(NamedTuple):
    loss: float
    slope: float
    shift: float  # of the second class, and 0 where there are more than two


def calibrate(probabilities: Floats, y: Ints, weights: Floats, *, may_squash: bool = True) -> Calibration | None:
    """The calibration that fits these held-out predictions best, or None unless it clearly lowers their log-loss.

    `probabilities` is shaped (rows, classes), and `y` and `weights` (rows,).
    """
    n_classes = probabilities.shape[1]
    if n_classes > 2:
        keep = _is_class_learnt(probabilities, y)
        if not keep.any():
            return None
        probabilities, y, weights = probabilities[keep], y[keep], weights[keep]
    true_class = np.arange(len(y)), y
    weights = _effective_weights(weights, probabilities[true_class])
    targets = _smoothed_targets(y, weights, n_classes)

    by_class = np.ascontiguousarray(probabilities.T)
    squashes = (None, *SQUASHES) if may_squash and by_class.min() < EXTREME_PROBABILITY else (None,)
    fits = {squash: _fit_scaling(_squashed_logs(by_class, squash), targets, weights) for squash in squashes}
    squash, best = min(fits.items(), key=lambda item: item[1].loss)
    calibration = Calibration(squash, best.slope, best.shift * (np.arange(n_classes) == 1))

    before = _squashed_logs(probabilities[true_class], None)
    after = _squashed_logs(calibration.apply(probabilities)[true_class], None)
    return calibration if weights @ (after - before) > MIN_GAIN else None


def _is_class_learnt(probabilities: Floats, y: Ints) -> Bools:
    """For each row, False if the fit that predicted it seems never to have seen its class.

    The final fit will have seen that class, so such a row says nothing about how to calibrate it.
    """
    n_classes = probabilities.shape[1]
    is_possible = probabilities[np.arange(len(y)), y] > EXTREME_PROBABILITY
    is_learnt = (np.bincount(y, minlength=n_classes) > 1) & (np.bincount(y, is_possible, n_classes) > 0)
    return is_learnt[y]


def _effective_weights(weights: Floats, true_class_probabilities: Floats) -> Floats:
    """The weights rescaled so that a unit carries about one row's evidence. Badly predicted rows carry most of it."""
    squared_errors = weights * ((1 - true_class_probabilities) ** 2 + 1e-12)
    rescaled: Floats = weights * (squared_errors.sum() / (squared_errors @ weights))
    return rescaled


def _smoothed_targets(y: Ints, weights: Floats, n_classes: int) -> Floats:
    """Platt's smoothed targets times the row weights, shaped (classes, rows).

    They keep the slope finite when every row is classified correctly.
    """
    smoothing = 1 / (np.bincount(y, weights, n_classes) + 2)[y]
    return np.where(y == np.arange(n_classes)[:, None], 1 - smoothing, smoothing / (n_classes - 1)) * weights


def _squashed_logs(probabilities: Floats, squash: float | None) -> Floats:
    logs: Floats = np.log(np.maximum(probabilities, MIN_PROBABILITY))
    return logs if squash is None else -squash * np.log1p(logs / -squash)


def _fit_scaling(logits: Floats, targets: Floats, weights: Floats) -> _Fit:
    """Minimises the cross-entropy over (slope, shift), by Newton's method with a backtracking line search.

    `logits` and `targets` are shaped (classes, rows).
    """
    logits = logits - logits.max(axis=0)
    sufficient_statistics = np.array([np.vdot(targets, logits), targets[1].sum()])

    def loss_and_probabilities(params: Floats) -> tuple[float, Floats]:
        odds = np.exp(params[0] * logits)
        odds[1] *= np.exp(params[1])
        total = odds.sum(axis=0)
        return float(weights @ np.log(total) - sufficient_statistics @ params), odds / total

    # Extreme logits start scaled down to a mean above -10, since a saturated softmax has no curvature to follow.
    params = np.array([min(1.0, 10 / (1 - logits.mean())), 0.0])
    loss, probabilities = loss_and_probabilities(params)
    for _ in range(MAX_NEWTON_STEPS):
        mean_logits = np.einsum("kn,kn->n", probabilities, logits)
        gradient = np.array([weights @ mean_logits, weights @ probabilities[1]]) - sufficient_statistics
        step = _newton_step(gradient, probabilities, logits - mean_logits, weights, slope=params[0])
        if -gradient @ step < MIN_DECREMENT:
            break
        new_loss, probabilities = loss_and_probabilities(params + step)
        while new_loss > loss + 1e-9:
            step /= 2
            new_loss, probabilities = loss_and_probabilities(params + step)
        params = params + step
        loss = new_loss
    return _Fit(loss, float(params[0]), float(params[1]))


def _newton_step(
    gradient: Floats, probabilities: Floats, centred_logits: Floats, weights: Floats, slope: float
) -> Floats:
    """The change in (slope, shift). The 2 x 2 system is solved for the slope first, so that it can be bounded."""
    has_shift = len(probabilities) == 2
    slope_hessian = weights @ np.einsum("kn,kn,kn->n", probabilities, centred_logits, centred_logits) + MIN_CURVATURE
    cross_hessian = weights @ (probabilities[1] * centred_logits[1]) * has_shift
    # Infinite curvature holds the shift at 0.
    shift_hessian = weights @ (probabilities[0] * probabilities[1]) + MIN_CURVATURE if has_shift else np.inf
    schur_complement = max(slope_hessian - cross_hessian**2 / shift_hessian, MIN_CURVATURE)
    slope_step = (cross_hessian * gradient[1] / shift_hessian - gradient[0]) / schur_complement
    slope_step = max(slope_step, MIN_SLOPE - slope)
    shift_step = -(gradient[1] + cross_hessian * slope_step) / shift_hessian
    step = np.array([slope_step, shift_step])
    step /= max(1.0, np.abs(step).max() / MAX_STEP_SIZE)
    return step
