"""The range within which a model can be trusted: limits for each number that it reads, and a floor for its answers.

A number's limits lie at the same distance on both sides of its centre. With d the distance of the farthest training
value and s the interquartile range, that is s * sinh(2 asinh(d / s)): twice as far out on a scale that is linear near
the centre and logarithmic beyond. So an age may lie about a whole range beyond training, and a skewed amount many
times the largest one.
"""

import math
from dataclasses import dataclass

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.contract import Model, Params
from app.core.sample import Sample
from app.core.stored import Stored
from app.core.terms import Explanation, Vocabulary

MAX_WILD_SHARE = 0.02  # on each side. Values that are commoner belong to the range, however far out they lie
MIN_ROWS_FOR_WILD = 20
MAX_REACH = 30  # in units of the farthest value's distance
FEW_VALUES = 10  # so few distinct values say little about where others could lie, and get twice the reach


@dataclass(frozen=True)
class Bulk:
    """Where most of a number's values lie."""

    centre: float
    spread: float
    distance: float  # from the centre to the farthest of them
    distinct: int

    @classmethod
    def of(cls, values: Floats) -> "Bulk | None":
        """None for a constant. Each distinct value counts once, so a column of mostly zeros still has a spread."""
        known = np.sort(values[~np.isnan(values)])
        trimmed = math.ceil(MAX_WILD_SHARE * len(known)) if len(known) >= MIN_ROWS_FOR_WILD else 0
        for part in (known[trimmed : len(known) - trimmed], known):
            distinct = np.unique(part)
            if len(distinct) > 1:
                first, centre, third = np.quantile(distinct, [0.25, 0.5, 0.75]).tolist()
                spread = third - first or float(np.ptp(distinct))
                return cls(centre, spread, float(np.abs(distinct - centre).max()), len(distinct))
        return None

    def reach(self, distance: float) -> float:
        """The limits' distance from the centre, given that of the farthest value that belongs to the range."""
        distance = max(distance, self.distance)
        growth = 2 * math.hypot(1, distance / self.spread) * (1 + (FEW_VALUES / self.distinct) ** 2)
        return distance * min(growth, MAX_REACH)

    def farthest_tame(self, values: Floats, trusted: Floats) -> float:
        """The distance of the farthest value that is within reach of nearer ones, or of a `trusted` one.

        A long tail is so followed to its end. What lies beyond a wide gap is wild.
        """
        distances = np.abs(values - self.centre)
        farthest = float(np.fmax.reduce(np.abs(trusted - self.centre), initial=self.distance))
        while (further := float(distances.max(initial=0, where=distances <= self.reach(farthest)))) > farthest:
            farthest = further
        return farthest


@dataclass(frozen=True, eq=False)
class RangeStage(Stored, tag="range_stage"):
    """A value beyond a limit counts as the limit, or as missing. Arrays are shaped (features,)."""

    lows: Floats
    highs: Floats
    is_missing_beyond: Bools | None  # None if no feature's is

    def transform(self, x: Floats) -> Floats:
        clipped: Floats = np.minimum(np.maximum(x, self.lows), self.highs)
        if self.is_missing_beyond is not None:
            clipped[(clipped != x) & self.is_missing_beyond] = np.nan
        return clipped

    def output_levels(self, input_levels: Ints) -> Ints:
        return input_levels

    def explain(self, model: Model, terms: Vocabulary) -> Explanation:
        return model.explain(terms)


@dataclass(frozen=True, eq=False)
class NonNegativeModel(Model, tag="non_negative"):
    """A regression whose target was never negative. It has no ceiling, so a trend can rise past all that it saw."""

    model: Model

    def predict(self, x: Floats) -> Floats:
        return np.maximum(self.model.predict(x), 0.0)

    def fitted_params(self) -> Params:
        return self.model.fitted_params()

    def neighbours(self, x: Floats) -> tuple[Ints, Floats] | None:
        return self.model.neighbours(x)

    def explain(self, terms: Vocabulary) -> Explanation:
        explanation = self.model.explain(terms)
        return explanation | {"text": f"{explanation['text']}\n\nA value below 0 counts as 0."}


def within_target_range(model: Model, training: Sample) -> Model:
    return NonNegativeModel(model) if training.task == "regression" and training.y.min() >= 0 else model
