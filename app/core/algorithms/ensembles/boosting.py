"""Gradient boosting of oblivious trees on histograms. With many classes, each tree serves them all."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from time import monotonic
from typing import Self

import numpy as np
from numpy.random import Generator

from app.core.algorithms.ensembles.bins import Bins
from app.core.algorithms.ensembles.gradients import output_of
from app.core.algorithms.ensembles.rounds import Rounds, Shape
from app.core.algorithms.ensembles.scorers import ObliviousTrees
from app.core.algorithms.ensembles.tree_features import TreeFeatureEncoder
from app.core.arrays import Floats
from app.core.contract import Learner, Model, Params, Settings, setting
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Terms

MAX_TREES = 1500  # for early stopping, as is the next; a `trees` setting is not bound by them
MAX_TREES_PER_ROW = 5
TREES_WITHOUT_DEVELOPMENT = 200
ROWS_FOR_LONGER_STEPS = 60_000


@dataclass(frozen=True)
class BoostingSettings(Settings):
    trees: int | None = setting(None, "How many. By default it stops when development loss does.", ge=1, le=20_000)
    depth: int = setting(6, "Questions in each tree.", search=[4, 6], ge=1, le=8)
    learning_rate: float = setting(
        0.07, "The share of each Newton step that is taken. By default more on large tables.", gt=0, le=1
    )
    strength: float = setting(3.0, "The L2 penalty on a leaf's value, beside its rows' summed loss.", ge=1e-3, le=1e9)
    derive: bool = setting(True, "Also offer ratios of amounts, and amounts against what is usual for a level.")


@dataclass(frozen=True, eq=False)
class BoostingModel(Model, tag="boosting"):
    encoder: TreeFeatureEncoder
    trees: ObliviousTrees
    start: Floats  # one for each class, or one for a value; of two classes, only the second has trees

    def predict(self, x: Floats) -> Floats:
        return output_of(self.start, self.trees.total(self.encoder.of(x)))

    def rescaled(self, slope: float, shifts: Floats) -> Self:
        return replace(
            self, trees=replace(self.trees, values=self.trees.values * slope), start=slope * self.start + shifts
        )

    def found(self) -> Params:
        return {"trees": len(self.trees.roots)}

    def explain(self, terms: Terms) -> Explanation:
        depth, count = self.trees.columns.shape
        return {"text": f"The sum of {count} trees of depth {depth}, each correcting those before it."}


class BoostingTrainer:
    """Development rows say when to stop, and the final fit grows about as many trees as they wanted."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._wanted: defaultdict[BoostingSettings, list[float]] = defaultdict(list)

    def __call__(
        self, split: Split | None, candidates: Sequence[BoostingSettings], rng: Generator
    ) -> list[BoostingModel]:
        deadline, models = monotonic() + self._sample.seconds, {}
        training = self._sample.take(split.train) if split else self._sample
        families = list(dict.fromkeys(replace(settings, trees=None) for settings in candidates))

        @cache
        def prepared(derive: bool) -> tuple[TreeFeatureEncoder, Bins]:
            encoder, values_of = TreeFeatureEncoder.fit(training, rng, derive=derive)
            return encoder, Bins.of(values_of, training, rng)

        for index, family in enumerate(families):  # candidates that differ only in `trees` share one run
            encoder, bins = prepared(family.derive)
            own_deadline = (now := monotonic()) + (deadline - now) / (len(families) - index)
            rounds = Rounds(
                training, bins, Shape(family.depth, family.learning_rate, family.strength), rng, own_deadline
            )
            for settings in (settings for settings in candidates if replace(settings, trees=None) == family):
                if settings.trees is None and split:
                    development = self._sample.take(split.test)
                    max_trees = _max_trees(len(training), family.learning_rate)
                    count = rounds.best_count(development.map_blocks(encoder.of), development, max_trees)
                    self._wanted[family].append(count * math.sqrt(len(self._sample) / len(training)))
                else:
                    count = settings.trees or round(np.mean(self._wanted[family] or [TREES_WITHOUT_DEVELOPMENT]))
                models[settings] = BoostingModel(encoder, rounds.trees(0, count), rounds.start)
        return [models[settings] for settings in candidates]


def _max_trees(rows: int, learning_rate: float) -> int:
    """How far early stopping may go on so many training rows.

    A tiny table is soon fitted, but the loss on its few development rows can go on creeping down, so the limit is in
    proportion to the rows. Steps shorter than the default get more trees, to cover the same distance.
    """
    slowdown = max(BoostingSettings.learning_rate / learning_rate, 1)
    return round(min(MAX_TREES_PER_ROW * rows * slowdown, MAX_TREES))


def learning_rate_scale(sample: Sample) -> float:
    """More rows make each step surer, so it can be longer, and they would otherwise want ever more trees."""
    return float(np.clip((len(sample) / ROWS_FOR_LONGER_STEPS) ** 0.4, 1, 4))


def _adapt_search(params: Params, sample: Sample) -> Params:
    return {"learning_rate": round(BoostingSettings.learning_rate * learning_rate_scale(sample), 2)}


ALGORITHM = Learner(
    name="boosting",
    summary="Gradient-boosted trees: usually the most accurate single model for tables.",
    settings=BoostingSettings,
    tasks=("classification", "regression"),
    trainer=BoostingTrainer,
    fits_probabilities=True,
    stops_early=True,
    adapt_search=_adapt_search,
)
