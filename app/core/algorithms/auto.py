"""The default: boosted trees, a linear model and a neural net, blended with weights chosen on development rows.

They fail in different ways. Trees find thresholds and interactions, the linear model is steadiest on small or noisy
tables, and the net follows smooth curves. The cheapest and the strongest run first, in case time is short.
"""

from dataclasses import dataclass

from app.core.algorithms.ensembles import boosting
from app.core.algorithms.linear import linear
from app.core.algorithms.logistic import logistic
from app.core.algorithms.mlp import mlp
from app.core.algorithms.root_target import has_skewed_target, on_root_target
from app.core.algorithms.staged import AsinhScaler, staged
from app.core.contract import Algorithm, Grid, Params, Settings
from app.core.sample import Sample

MAX_CELLS_FOR_NET = 600_000  # rows times features. Above it the net is slow, and the trees leave it little to add.
# A deeper net with a weak penalty errs less like the other members, so it adds more to the blend than a tuned one.
NET_HIDDEN = (64, 64)
MAX_NET_STRENGTH = 2e-4  # large tables get less, or the penalty would drown the small loss of a rare class
MULTICLASS_LEARNING_RATE = 0.12  # above the default, since a tree that serves many classes moves each less
SHALLOW_RATE_FACTOR = 1.7  # a shallow tree fits less, so it takes a longer step


@dataclass(frozen=True, kw_only=True)
class Auto(Algorithm[Settings]):
    def grids(self, params: Params, sample: Sample) -> list[Grid]:
        base_rate = MULTICLASS_LEARNING_RATE if sample.classes > 2 else boosting.BoostingSettings.learning_rate
        learning_rate = base_rate * boosting.learning_rate_scale(sample)
        linear_learner = logistic.ALGORITHM if sample.classes else linear.RIDGE
        grids = staged(linear_learner, AsinhScaler.fit).grids({}, sample)
        grids += boosting.ALGORITHM.grids({"depth": 6, "learning_rate": learning_rate}, sample)
        grids += boosting.ALGORITHM.grids({"depth": 3, "learning_rate": SHALLOW_RATE_FACTOR * learning_rate}, sample)
        if not sample.classes:
            # Also without the asinh scaler: a total may be linear in an amount, however skewed both are.
            grids += linear.RIDGE.grids({}, sample)
        if len(sample) * len(sample.levels) <= MAX_CELLS_FOR_NET:
            net = staged(mlp.ALGORITHM, AsinhScaler.fit)
            if has_skewed_target(sample):
                # Not the trees too: they fit their training rows so closely that their means would come out low.
                net = on_root_target(net)
            grids += net.grids({"hidden": NET_HIDDEN, "strength": min(MAX_NET_STRENGTH, 1 / len(sample))}, sample)
        return grids


ALGORITHM = Auto(
    name="auto",
    summary="A tuned blend of boosted trees, a linear model and a neural net, within `time_budget`.",
    settings=Settings,
    max_development_splits=3,
    blends=True,
    tasks=("classification", "regression"),
)
