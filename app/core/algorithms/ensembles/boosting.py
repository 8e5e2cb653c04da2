"""Gradient boosting of oblivious trees on histograms. With many classes, each tree serves them all.

`tree_features` encodes the rows and `bins` bins them. `booster` grows trees on the derivatives from `losses`, with
splits from `oblivious`. `predictors` holds the fitted trees.
"""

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
from app.core.algorithms.ensembles.booster import Booster, TreeParams
from app.core.algorithms.ensembles.losses import inverse_link
from app.core.algorithms.ensembles.predictors import ObliviousTrees
from app.core.algorithms.ensembles.tree_features import TreeFeatureEncoder
from app.core.arrays import Floats
from app.core.contract import DevelopmentFit, Learner, Model, Params, Settings, setting
from app.core.sample import Sample, Split
from app.core.terms import Explanation, Vocabulary

# These two bound the time that early stopping takes. They do not bind a `trees` setting.
MAX_TREES = 1500
MAX_TREES_PER_ROW = 5
TREES_WITHOUT_DEVELOPMENT = 200  # where no rows could be held out to stop on
MAX_ROWS_AT_DEFAULT_RATE = 60_000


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
    start: Floats  # the baseline: (classes,), or (1,) for a value. Of two classes, only the second has trees.

    def predict(self, x: Floats) -> Floats:
        return inverse_link(self.start, self.trees.total(self.encoder.transform(x)))

    def rescaled(self, slope: float, shifts: Floats) -> Self:
        trees = replace(self.trees, values=self.trees.values * slope)
        return replace(self, trees=trees, start=slope * self.start + shifts)

    def fitted_params(self) -> Params:
        return {"trees": len(self.trees.roots)}

    def explain(self, terms: Vocabulary) -> Explanation:
        depth, count = self.trees.columns.shape
        return {"text": f"The sum of {count} trees of depth {depth}, each correcting those before it."}


class BoostingTrainer:
    """Where `trees` is not set, each development split stops early."""

    def __init__(self, sample: Sample) -> None:
        self._sample = sample

    def __call__(
        self, split: Split | None, candidates: Sequence[BoostingSettings], rng: Generator
    ) -> list[BoostingModel]:
        deadline = monotonic() + self._sample.seconds
        training = self._sample.take(split.train) if split else self._sample

        @cache
        def encode(derive: bool) -> tuple[TreeFeatureEncoder, Bins]:
            encoder, read_rows = TreeFeatureEncoder.fit(training, rng, derive=derive)
            return encoder, Bins.of(read_rows, training, rng)

        # Candidates that differ only in `trees` share one booster.
        groups: defaultdict[BoostingSettings, list[BoostingSettings]] = defaultdict(list)
        for settings in candidates:
            groups[replace(settings, trees=None)].append(settings)

        models = {}
        for index, (shared, group) in enumerate(groups.items()):
            encoder, bins = encode(shared.derive)
            now = monotonic()
            group_deadline = now + (deadline - now) / (len(groups) - index)  # an even share of the time left
            params = TreeParams(shared.depth, shared.learning_rate, shared.strength)
            booster = Booster(training, bins, params, rng, group_deadline)
            for settings in group:
                if settings.trees is not None:
                    count = settings.trees
                elif split:
                    development = self._sample.take(split.test)
                    max_trees = _max_trees(len(training), settings.learning_rate)
                    count = booster.best_tree_count(development.map_blocks(encoder.transform), development, max_trees)
                else:
                    count = TREES_WITHOUT_DEVELOPMENT
                models[settings] = BoostingModel(encoder, booster.trees(0, count), booster.baseline)
        return [models[settings] for settings in candidates]


def _max_trees(rows: int, learning_rate: float) -> int:
    """How far early stopping may go on so many training rows.

    A tiny table is soon fitted, but the loss on its few development rows can go on creeping down, so the limit is in
    proportion to the rows. Steps shorter than the default get more trees, to cover the same distance.
    """
    slowdown = max(BoostingSettings.learning_rate / learning_rate, 1)
    return round(min(MAX_TREES_PER_ROW * rows * slowdown, MAX_TREES))


def learning_rate_scale(sample: Sample) -> float:
    """The factor on a default learning rate: 1 up to 60,000 rows, rising to 4 at about 2 million.

    More rows make each step surer, so it can be longer. Large tables would otherwise need ever more trees.
    """
    return float(np.clip((len(sample) / MAX_ROWS_AT_DEFAULT_RATE) ** 0.4, 1, 4))


def _adapt_search(params: Params, sample: Sample) -> Params:
    return {"learning_rate": round(BoostingSettings.learning_rate * learning_rate_scale(sample), 2)}


def _adapt_final_fit(settings: BoostingSettings, fits: Sequence[DevelopmentFit]) -> BoostingSettings:
    """Takes the mean of the counts at which the splits stopped, raised because more rows bear more trees."""
    if settings.trees is not None:
        return settings
    return replace(settings, trees=round(np.mean([fit.fitted_params["trees"] * math.sqrt(fit.growth) for fit in fits])))


ALGORITHM = Learner(
    name="boosting",
    summary="Gradient-boosted trees: usually the most accurate single model for tables.",
    settings=BoostingSettings,
    tasks=("classification", "regression"),
    trainer=BoostingTrainer,
    fits_probabilities=True,
    stops_early=True,
    adapt_search=_adapt_search,
    adapt_final_fit=_adapt_final_fit,
)
