"""Runs a recipe on each fold to measure it, then on all rows to get the model that is served."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any

import numpy as np
from numpy.random import Generator

from app.core.arrays import Ints
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.predictions import Predictions
from app.core.metrics.regression import PredictionInterval, RegressionPredictions
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.ageing import Period, ageing_fold, later_periods
from app.core.model_selection.search import ChoiceSummary, SearchConfig, TunedModel, tune
from app.core.model_selection.splits import TimeFolds
from app.core.sample import Sample, Split

SERVED_EFFORT = 1.3  # the served model also measures what only the report needs

Progress = Callable[[float, str], None]


@dataclass(frozen=True)
class Cores:
    """`run` does up to `count` tasks at once: the first in the caller's thread, the rest perhaps in forks."""

    count: int = 1
    run: Callable[[Sequence[Callable[[], Any]]], list[Any]] = lambda tasks: [task() for task in tasks]


@dataclass(frozen=True)
class Fold:
    split: Split
    choice: ChoiceSummary
    predictions: Predictions
    metrics: dict[str, float]
    later: list[Period]  # for the one time fold whose model is watched as it ages


@dataclass(frozen=True)
class CrossValidation:
    served: TunedModel
    folds: list[Fold]
    # The folds' test rows, pooled in the sample's order. There are none if nothing was held out.
    rows: Ints
    fold_of: Ints
    held_out: Predictions | None

    def prediction_interval(self, level: float) -> PredictionInterval | None:
        """For regression: from the test rows' residuals, or the development rows' if none were tested."""
        held_out = self.held_out or self.served.choice.outcome.development
        return held_out.interval(level) if isinstance(held_out, RegressionPredictions) else None


def cross_validate(
    sample: Sample,
    recipe: SearchConfig,
    seed: int,
    progress: Progress = lambda share, stage: None,
    cores: Cores | None = None,
) -> CrossValidation:
    """The number of cores changes no result, unless time is short."""
    split_rng, served_rng, folds_rng = np.random.default_rng(seed).spawn(3)
    splits, cores = recipe.validation.tests(sample, split_rng), cores or Cores()
    rngs, deadline = folds_rng.spawn(len(splits)), monotonic() + recipe.seconds
    efforts, final_effort = [len(split.train) + 1.0 for split in splits], SERVED_EFFORT * len(sample)
    watched = ageing_fold(len(splits)) if isinstance(recipe.validation, TimeFolds) else None
    lanes = assign_folds(efforts, final_effort, cores.count)

    def test(lane: list[int], effort_after: float = 0, tell: Progress | None = None) -> dict[int, Fold]:
        folds = {}
        for done, index in enumerate(lane):
            if tell:
                tell(done / (len(lane) + 1), f"fold {index + 1} of {len(splits)}")
            share = efforts[index] / (sum(efforts[later] for later in lane[done:]) + effort_after)
            own_deadline = (now := monotonic()) + (deadline - now) * share
            folds[index] = _test(sample, splits[index], recipe, rngs[index], own_deadline, is_watched=index == watched)
        return folds

    def test_and_serve() -> tuple[dict[int, Fold], TunedModel]:
        folds = test(lanes[0], final_effort, progress)
        progress(len(folds) / (len(folds) + 1), "fitting on all rows")
        return folds, tune(sample, recipe, served_rng, deadline=deadline, diagnose=True)

    (tested, served), *others = cores.run([test_and_serve, *(partial(test, lane) for lane in lanes[1:] if lane)])
    folds = [fold for _, fold in sorted(ChainMap(tested, *others).items())]
    if not folds:
        return CrossValidation(served, folds, np.arange(0), np.arange(0), None)
    rows = np.concatenate([split.test for split in splits])
    order = np.argsort(rows)
    fold_of = np.repeat(np.arange(len(splits)), [len(split.test) for split in splits])
    output = np.concatenate([fold.predictions.output for fold in folds])
    held_out = make_predictions(output[order], sample, rows[order])
    if isinstance(recipe.validation, TimeFolds) and isinstance(held_out, ClassPredictions):
        held_out = held_out.ranked_within(fold_of[order])
    return CrossValidation(served, folds, rows[order], fold_of[order], held_out)


def assign_folds(efforts: list[float], final_effort: float, count: int) -> list[list[int]]:
    """Each core's folds. The first also fits the served model."""
    lanes: list[list[int]] = [[] for _ in range(count)]
    loads = [final_effort] + [0.0] * (count - 1)
    for index in sorted(range(len(efforts)), key=lambda index: -efforts[index]):
        lanes[lightest := loads.index(min(loads))].append(index)
        loads[lightest] += efforts[index]
    return list(map(sorted, lanes))


def _test(
    sample: Sample, split: Split, recipe: SearchConfig, rng: Generator, deadline: float, *, is_watched: bool
) -> Fold:
    tuned = tune(sample.take(split.train), recipe, rng, deadline=deadline)
    predictions = make_predictions(tuned.model.assess(sample.take(split.test)), sample, split.test)
    later = later_periods(tuned.model, sample, split) if is_watched else []
    return Fold(split, tuned.choice.summary, predictions, predictions.metrics(), later)
