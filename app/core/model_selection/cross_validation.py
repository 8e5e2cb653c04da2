"""Nested cross-validation: tunes a model on each fold to measure it, then on all rows for the served model.

Each fold repeats the whole search on its training rows, so its test rows influence nothing that it learns.
"""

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

# A fold's cost is estimated as its training rows. The served model's rows cost more, for the report's diagnostics.
SERVED_COST_PER_ROW = 1.3

Progress = Callable[[float, str], None]  # takes the share that is done, and the name of the current stage


@dataclass(frozen=True)
class Executor:
    """Runs tasks side by side. `run` takes up to `count` tasks and returns their results in order.

    The first task runs in the caller's thread, and the others may run at the same time in threads or forks.
    """

    count: int = 1
    run: Callable[[Sequence[Callable[[], Any]]], list[Any]] = lambda tasks: [task() for task in tasks]


@dataclass(frozen=True)
class Fold:
    split: Split
    choice: ChoiceSummary
    predictions: Predictions  # for the split's test rows
    metrics: dict[str, float]
    ageing_periods: list[Period]  # empty, except for the one time fold whose model is followed as it ages


@dataclass(frozen=True)
class CrossValidation:
    served: TunedModel
    folds: list[Fold]
    # The out-of-fold rows in the sample's order, each one's fold, and their predictions. Empty if nothing was held out.
    rows: Ints
    fold_of: Ints
    held_out: Predictions | None

    def prediction_interval(self, level: float) -> PredictionInterval | None:
        """For regression: from the test rows' residuals, or the development rows' if none were tested."""
        held_out = self.held_out or self.served.choice.result.development
        return held_out.interval(level) if isinstance(held_out, RegressionPredictions) else None


@dataclass(frozen=True)
class _FoldTask:
    index: int
    split: Split
    rng: Generator
    measures_ageing: bool

    @property
    def cost(self) -> float:
        return len(self.split.train) + 1.0  # never 0, though the first forward fold has no training rows


def cross_validate(
    sample: Sample,
    config: SearchConfig,
    seed: int,
    progress: Progress = lambda share, stage: None,
    executor: Executor | None = None,
) -> CrossValidation:
    """Tunes and tests a model on each fold, and tunes the served model on all rows.

    Each has its own random stream, so the number of cores changes no result unless the time budget runs out.
    """
    executor = executor or Executor()
    split_rng, served_rng, folds_rng = np.random.default_rng(seed).spawn(3)
    tasks = _fold_tasks(sample, config, split_rng, folds_rng)
    deadline = monotonic() + config.seconds
    served_cost = SERVED_COST_PER_ROW * len(sample)
    first_batch, *other_batches = _assign_folds(tasks, served_cost, executor.count)

    def run_first_batch() -> tuple[dict[int, Fold], TunedModel]:
        """Only this core runs in the caller's thread, so it reports the progress and keeps the served model."""
        n_stages = len(first_batch) + 1

        def report(position: int) -> None:
            progress(position / n_stages, f"fold {first_batch[position].index + 1} of {len(tasks)}")

        folds = _run_folds(sample, config, first_batch, deadline, reserved_cost=served_cost, on_start=report)
        progress(len(first_batch) / n_stages, "fitting on all rows")
        return folds, tune(sample, config, served_rng, deadline=deadline, diagnose=True)

    other_tasks = [partial(_run_folds, sample, config, batch, deadline) for batch in other_batches if batch]
    (folds_by_index, served), *other_results = executor.run([run_first_batch, *other_tasks])
    for result in other_results:
        folds_by_index |= result
    return _pool_folds(sample, config, served, [folds_by_index[task.index] for task in tasks])


def _fold_tasks(sample: Sample, config: SearchConfig, split_rng: Generator, folds_rng: Generator) -> list[_FoldTask]:
    splits = config.validation.outer_splits(sample, split_rng)
    ageing_index = ageing_fold(len(splits)) if isinstance(config.validation, TimeFolds) else None
    return [
        _FoldTask(index, split, rng, measures_ageing=index == ageing_index)
        for index, (split, rng) in enumerate(zip(splits, folds_rng.spawn(len(splits)), strict=True))
    ]


def _assign_folds(tasks: list[_FoldTask], served_cost: float, n_cores: int) -> list[list[_FoldTask]]:
    """A batch of folds for each core. The first core also tunes the served model.

    This is longest-processing-time-first scheduling: the costliest fold goes to the core with the lightest load.
    """
    batches: list[list[_FoldTask]] = [[] for _ in range(n_cores)]
    loads = [served_cost] + [0.0] * (n_cores - 1)
    for task in sorted(tasks, key=lambda task: -task.cost):
        lightest = loads.index(min(loads))
        batches[lightest].append(task)
        loads[lightest] += task.cost
    return [sorted(batch, key=lambda task: task.index) for batch in batches]


def _run_folds(
    sample: Sample,
    config: SearchConfig,
    batch: list[_FoldTask],
    deadline: float,
    *,
    reserved_cost: float = 0.0,
    on_start: Callable[[int], None] = lambda position: None,
) -> dict[int, Fold]:
    """Runs one core's folds in turn, and returns them by index.

    Each gets a share of the remaining time in proportion to its cost. `reserved_cost` is that of the core's later work.
    """
    folds = {}
    for position, task in enumerate(batch):
        on_start(position)
        remaining_cost = sum(pending.cost for pending in batch[position:]) + reserved_cost
        now = monotonic()
        fold_deadline = now + (deadline - now) * (task.cost / remaining_cost)
        folds[task.index] = _run_fold(sample, config, task, fold_deadline)
    return folds


def _run_fold(sample: Sample, config: SearchConfig, task: _FoldTask, deadline: float) -> Fold:
    train, test = task.split
    tuned = tune(sample.take(train), config, task.rng, deadline=deadline)
    predictions = make_predictions(tuned.model.scoring_output(sample.take(test)), sample, test)
    later = later_periods(tuned.model, sample, task.split) if task.measures_ageing else []
    return Fold(task.split, tuned.choice.summary, predictions, predictions.metrics(), later)


def _pool_folds(sample: Sample, config: SearchConfig, served: TunedModel, folds: list[Fold]) -> CrossValidation:
    """Joins the folds' predictions into out-of-fold predictions, in the order of the sample's rows."""
    if not folds:
        return CrossValidation(served, folds, rows=np.arange(0), fold_of=np.arange(0), held_out=None)
    test_rows = [fold.split.test for fold in folds]
    unsorted_rows = np.concatenate(test_rows)
    order = np.argsort(unsorted_rows)
    rows = unsorted_rows[order]
    fold_of = np.repeat(np.arange(len(folds)), [len(test) for test in test_rows])[order]
    output = np.concatenate([fold.predictions.output for fold in folds])[order]
    held_out = make_predictions(output, sample, rows)
    if isinstance(config.validation, TimeFolds) and isinstance(held_out, ClassPredictions):
        held_out = held_out.ranked_within(fold_of)
    return CrossValidation(served, folds, rows, fold_of, held_out)
