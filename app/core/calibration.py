"""Calibration: new probabilities = softmax(slope * squash(log p) + shift), with slope > 0.

That is Platt scaling for two classes and temperature scaling for more. The squash, -s * log(1 - log p / s),
tames the extreme probabilities of vote shares and naive Bayes. Every step is strictly increasing.
"""

from dataclasses import dataclass

import numpy as np

from app.core.arrays import Floats, Ints, softmax
from app.core.contract import Model
from app.core.stored import Stored
from app.core.terms import Explanation, Terms

SQUASHES = (3.0, 1.0, 0.3)
EXTREME_PROBABILITY = 1e-9
MIN_PROBABILITY = 1e-300
MIN_SLOPE = 1e-3
# In nats over all development rows. Two idle parameters gain this much by chance one time in twenty.
MIN_GAIN = 3.0


@dataclass(frozen=True, eq=False)
class Calibration(Stored, tag="calibration"):
    squash: float | None
    slope: float
    shifts: Floats

    def apply(self, probabilities: Floats) -> Floats:
        return softmax(self.slope * _squashed_logs(probabilities, self.squash) + self.shifts)

    def wrap(self, model: Model) -> Model:
        return (self.squash is None and model.rescaled(self.slope, self.shifts)) or CalibratedModel(model, self)


@dataclass(frozen=True, eq=False)
class CalibratedModel(Model, tag="calibrated"):
    model: Model
    calibration: Calibration

    def predict(self, x: Floats) -> Floats:
        return self.calibration.apply(self.model.predict(x))

    def neighbours(self, x: Floats) -> tuple[Ints, Floats] | None:
        return self.model.neighbours(x)

    def explain(self, terms: Terms) -> Explanation:
        explanation = self.model.explain(terms)
        note = "The served probabilities are calibrated, so they differ from this model's own, and so may a label."
        return explanation | {"text": f"{explanation['text']}\n\n{note}"}


def calibrate(probabilities: Floats, y: Ints, weights: Floats, *, may_squash: bool = True) -> Calibration | None:
    """The calibration that fits these held-out predictions best, if it clearly lowers their log-loss."""
    if (classes := probabilities.shape[1]) > 2:
        # The fits behind these rows never saw their class. The final one will have, so they say nothing of it.
        is_given_a_chance = probabilities[np.arange(len(y)), y] > EXTREME_PROBABILITY
        was_learnt = (np.bincount(y, minlength=classes) > 1) & (np.bincount(y, is_given_a_chance, classes) > 0)
        if not (rows := was_learnt[y]).any():
            return None
        probabilities, y, weights = probabilities[rows], y[rows], weights[rows]
    by_class = np.ascontiguousarray(probabilities.T)
    actual = np.arange(len(y)), y
    # Scaled so that a unit of weight carries about one row's evidence. The surprising rows carry most of it.
    surprise = weights * ((1 - probabilities[actual]) ** 2 + 1e-12)
    weights = weights * (surprise.sum() / (surprise @ weights))
    # Platt's softened targets keep the slope finite when every row is classified rightly.
    doubt = 1 / (np.bincount(y, weights, classes) + 2)[y]
    targets = np.where(y == np.arange(classes)[:, None], 1 - doubt, doubt / (classes - 1)) * weights
    squashes = (None, *SQUASHES) if may_squash and by_class.min() < EXTREME_PROBABILITY else (None,)
    fits = [(*_fit(_squashed_logs(by_class, squash), targets, weights), squash) for squash in squashes]
    _, slope, shift, squash = min(fits, key=lambda fit: fit[0])
    calibration = Calibration(squash, slope, shift * (np.arange(classes) == 1))

    before, after = (_squashed_logs(p[actual], None) for p in (probabilities, calibration.apply(probabilities)))
    return calibration if weights @ (after - before) > MIN_GAIN else None


def _squashed_logs(probabilities: Floats, squash: float | None) -> Floats:
    logs: Floats = np.log(np.maximum(probabilities, MIN_PROBABILITY))
    return logs if squash is None else -squash * np.log1p(logs / -squash)


def _fit(logs: Floats, targets: Floats, weights: Floats) -> tuple[float, float, float]:
    """The least loss, with its slope and the second class's shift, by damped Newton steps."""
    logs = logs - logs.max(axis=0)
    has_shift = len(logs) == 2
    aims = np.array([np.vdot(targets, logs), targets[1].sum()])

    def measure(point: Floats) -> tuple[float, Floats]:
        odds = np.exp(point[0] * logs)
        odds[1] *= np.exp(point[1])
        total = odds.sum(axis=0)
        return float(weights @ np.log(total) - aims @ point), odds / total

    point = np.array([min(1.0, 10 / (1 - logs.mean())), 0.0])
    loss, shares = measure(point)
    for _ in range(50):
        mean = np.einsum("kn,kn->n", shares, logs)
        spread = logs - mean
        gradient = np.array([weights @ mean, weights @ shares[1]]) - aims
        bend = weights @ np.einsum("kn,kn,kn->n", shares, spread, spread) + 1e-9
        cross = weights @ (shares[1] * spread[1]) * has_shift
        shift_bend = weights @ (shares[0] * shares[1]) + 1e-9 if has_shift else np.inf
        free_slope = (cross * gradient[1] / shift_bend - gradient[0]) / max(bend - cross**2 / shift_bend, 1e-9)
        slope_step = max(free_slope, MIN_SLOPE - point[0])
        step = np.array([slope_step, -(gradient[1] + cross * slope_step) / shift_bend])
        step /= max(1.0, np.abs(step).max() / 5)
        if -gradient @ step < 1e-3:
            break
        while (trial := measure(point + step))[0] > loss + 1e-9:
            step /= 2
        point, (loss, shares) = point + step, trial
    return loss, float(point[0]), float(point[1])
