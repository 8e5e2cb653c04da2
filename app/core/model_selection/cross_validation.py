"""Nested cross-validation: tunes a model on each fold to measure it, then on all rows for the served model.

Each fold repeats the whole search on its training rows, so its test rows influence nothing that it learns.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from app.core.arrays import Ints
from app.core.contract import Model
from app.core.executor import Deadline, Executor, Result, Task, Workflow, call
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.predictions import Predictions
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.ageing import Period, ageing_fold, later_periods
from app.core.model_selection.preparing import Preparation, prepare
from app.core.model_selection.search import ChoiceSummary, SearchConfig, TunedModel, tune, tuning
from app.core.model_selection.splits import TimeFolds
from app.core.ranges import within_target_range
from app.core.sample import Sample, Split

# A fold's cost is estimated as its training rows. The served model's rows cost more, for the report's diagnostics.
SERVED_COST_PER_ROW = 1.3

Progress = Callable[[float, str], None]  # takes the share that is done, and the name of the current stage
_FoldResult = tuple[ChoiceSummary, Predictions, dict[str, float], list[Period]]  # a `Fold` without its large split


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
    preparation: Preparation = field(default_factory=Preparation)  # the served model's


@dataclass(frozen=True)
class _FoldPlan:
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
    """Tunes and tests a model on each fold, and tunes the served model on all rows. `executor` has the same sample.

    Each has its own random stream, so the executor changes no result unless the time budget runs out.
    """
    executor = executor or Executor(sample)
    split_rng, served_rng, folds_rng = np.random.default_rng(seed).spawn(3)
    plans = _plan_folds(sample, config, split_rng, folds_rng)
    deadline = Deadline.after(config.seconds)
    # Longest-processing-time-first scheduling: the served model, and then the folds from the costliest down.
    order = sorted(range(len(plans)), key=lambda index: -plans[index].cost)
    costs = [SERVED_COST_PER_ROW * len(sample), *(plans[index].cost for index in order)]
    served: list[tuple[Preparation, TunedModel]] = []
    folds: dict[int, Fold] = {}

    def own_deadline(position: int) -> Deadline:
        """Shares the time left, in proportion to cost, with what will follow on the same core."""
        share = costs[position] / sum(costs[position :: executor.cores])
        return Deadline.after(share * deadline.seconds_left())

    def report() -> None:
        stage = f"fold {len(folds) + 1} of {len(plans)}" if len(folds) < len(plans) else "fitting on all rows"
        progress((len(folds) + len(served)) / (len(costs) + 1), stage)  # the last step is the report

    def run_served() -> Workflow[None]:
        workflow = _tune_served(config, served_rng, own_deadline(0))
        served.append((yield from _after_preparing(config, bool(sample.derived), None, served_rng, workflow)))
        report()

    def run_fold(position: int, index: int) -> Workflow[None]:
        plan = plans[index]
        workflow = _tune_and_test(config, plan, own_deadline(position))
        _, fold = yield from _after_preparing(config, bool(sample.derived), plan.split.train, plan.rng, workflow)
        folds[index] = Fold(plan.split, *fold)
        report()

    report()
    executor.run([run_served(), *(run_fold(position, index) for position, index in enumerate(order, 1))])
    [(preparation, model)] = served
    model = replace(model, model=within_target_range(model.model, sample))
    return replace(
        _pool_folds(sample, config, model, [folds[index] for index in range(len(plans))]), preparation=preparation
    )


def _plan_folds(sample: Sample, config: SearchConfig, split_rng: Generator, folds_rng: Generator) -> list[_FoldPlan]:
    splits = config.validation.outer_splits(sample, split_rng)
    ageing_index = ageing_fold(len(splits)) if isinstance(config.validation, TimeFolds) else None
    return [
        _FoldPlan(split, rng, measures_ageing=index == ageing_index)
        for index, (split, rng) in enumerate(zip(splits, folds_rng.spawn(len(splits)), strict=True))
    ]


def _after_preparing(
    config: SearchConfig, has_derived: bool, rows: Ints | None, rng: Generator, workflow: Workflow[Result]
) -> Workflow[tuple[Preparation, Result]]:
    """Learns columns and selects features on those rows, and runs each of the workflow's tasks on the result."""
    if not (has_derived or config.select):
        return Preparation(), (yield from workflow)
    preparation = yield from call(partial(prepare, config.select, rows, rng.spawn(1)[0]))
    for_tasks = replace(preparation, fitted=())  # which they would only pickle
    future = None
    while True:
        try:
            task = workflow.send(future)
        except StopIteration as stop:
            return preparation, stop.value
        future = yield partial(_run_prepared, for_tasks, task) if task else None


def _run_prepared(preparation: Preparation, task: Task[Result], sample: Sample) -> Result:
    return task(preparation.apply(sample))


# A lone learner's steps can only follow one another, so they make one task, and nothing is pickled in between.


def _tune_served(config: SearchConfig, rng: Generator, deadline: Deadline) -> Workflow[TunedModel]:
    if config.algorithm.blends:
        return tuning(None, config, rng, deadline, diagnose=True)
    return call(partial(tune, config=config, rng=rng, deadline=deadline, diagnose=True))


def _tune_and_test(config: SearchConfig, plan: _FoldPlan, deadline: Deadline) -> Workflow[_FoldResult]:
    if not config.algorithm.blends:
        return (yield from call(partial(_tune_and_test_alone, config, plan, deadline)))
    tuned = yield from tuning(plan.split.train, config, plan.rng, deadline)
    return (yield from call(partial(_test, plan, tuned.model, tuned.choice.summary)))


def _tune_and_test_alone(config: SearchConfig, plan: _FoldPlan, deadline: Deadline, sample: Sample) -> _FoldResult:
    tuned = tune(sample.take(plan.split.train), config, plan.rng, deadline=deadline)
    return _test(plan, tuned.model, tuned.choice.summary, sample)


def _test(plan: _FoldPlan, model: Model, choice: ChoiceSummary, sample: Sample) -> _FoldResult:
    test = plan.split.test
    model = within_target_range(model, sample.take(plan.split.train))
    predictions = make_predictions(model.scoring_output(sample.take(test)), sample, test)
    later = later_periods(model, sample, plan.split) if plan.measures_ageing else []
    return choice, predictions, predictions.metrics(), later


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
