"""The cross-validation report."""

from dataclasses import asdict
from itertools import zip_longest
from time import monotonic
from typing import Any

import numpy as np
from pydantic import BaseModel, Field

from app.core.evaluation.cross_validation import Evaluation
from app.core.evaluation.intervals import across_folds
from app.core.evaluation.learning_curve import learning_curve
from app.core.evaluation.tasks import MEASURED_BY, UNLABELLED
from app.core.sample import Task
from app.scoring.predictor import Predictor
from app.tables.profile import Notice, Value
from app.training.cautions import cautions
from app.training.examples import Examples
from app.training.measurement import Figure, Interval, Measurement, as_lists, measure
from app.training.plan import Plan


class FoldReport(BaseModel):
    train_rows: int = Field(description="Development rows included: the fold's model is refitted on all of them.")
    test_rows: int
    algorithm: str
    params: dict[str, Any]
    metrics: dict[str, Figure]


class Candidate(BaseModel):
    algorithm: str
    params: dict[str, Any]
    training_loss: Figure = Field(description="Log-loss or RMSE on rows that it was fitted on.")
    development_loss: Figure = Field(description="The same on development rows.")
    score: Figure = Field(description="The tuning metric on development rows.")
    metrics: dict[str, Figure] = Field(description="With no target: every metric, on all rows.")
    chosen: bool


class IntervalReport(BaseModel):
    level: float = Field(description="The share of true values that the interval is built to cover.")
    below: float = Field(description="A prediction's `low` is its value plus this.")
    above: float


class Cluster(BaseModel):
    rows: int
    center: dict[str, float]


class Component(BaseModel):
    explained_variance_ratio: float
    loadings: dict[str, float]


class Setup(BaseModel):
    algorithm: str
    chosen_algorithm: str = Field(description="Differs from `algorithm` only for `auto`.")
    task: Task
    target: str | None
    rows: int
    classes: list[Value]
    positive_label: Value | None
    validation: dict[str, Any]
    params: dict[str, Any] = Field(description="The served model's settings.")
    metric: str = Field(description="What tuning optimised.")
    calibrated: bool = Field(description="Whether a calibration helped, and so is part of the served model.")
    prediction_interval: IntervalReport | None
    warnings: list[Notice]


class Report(Measurement, Setup):
    folds: list[FoldReport]
    search: list[Candidate]
    clusters: list[Cluster] = []
    components: list[Component] = []
    seconds: float


def build_report(
    plan: Plan, examples: Examples, evaluation: Evaluation, predictor: Predictor, started: float
) -> Report:
    request, sample, chosen = plan.request, examples.sample, evaluation.served.chosen
    rng = np.random.default_rng(request.seed)
    measured, per_fold = Measurement(), [fold.predictions.metrics() for fold in evaluation.folds]
    groups, own_rows = plan.recipe.validation.groups(sample), evaluation.served.development
    if plan.task in UNLABELLED and own_rows:
        measured = measure(own_rows, examples, np.arange(len(sample)), groups)
    elif evaluation.held_out:
        measured = measure(evaluation.held_out, examples, evaluation.rows, groups)
        for name, limits in evaluation.held_out.RANGES.items():
            spread = (
                across_folds([metrics[name] for metrics in per_fold])
                .spanning(*measured.metrics[name].ends)
                .within(limits)
            )
            measured.metrics[name].across_folds = Interval(**spread._asdict())
    if request.learning_curve:
        measured.curves |= as_lists({"learning": learning_curve(sample, chosen, plan.recipe.validation, rng)})
    validation: dict[str, Any] = (
        {"method": "forward"} if plan.games and evaluation.folds else request.folding.model_dump()
    )
    if validation["method"] not in ("holdout", "none"):
        validation["folds"] = len(evaluation.folds)
    return Report(
        **dict(measured),
        algorithm=request.algorithm,
        chosen_algorithm=chosen.learner.name,
        task=plan.task,
        target=request.target,
        rows=len(sample),
        classes=list(examples.labels),
        positive_label=None if sample.positive is None else examples.labels[sample.positive],
        validation=validation,
        params=asdict(chosen.settings),
        metric=request.metric or MEASURED_BY[plan.task].TUNED_BY,
        calibrated=chosen.calibration is not None,
        prediction_interval=IntervalReport(**asdict(predictor.interval)) if predictor.interval else None,
        warnings=[*cautions(plan, examples, evaluation, measured, rng), *examples.warnings, *plan.warnings],
        folds=[
            FoldReport(
                train_rows=len(fold.split.train),
                test_rows=len(fold.split.test),
                algorithm=fold.chosen.learner.name,
                params=asdict(fold.chosen.settings),
                metrics=dict(metrics),
            )
            for fold, metrics in zip(evaluation.folds, per_fold, strict=True)
        ],
        search=[
            Candidate(
                algorithm=trial.learner.name,
                params=asdict(trial.settings),
                training_loss=trial.training_loss,
                development_loss=trial.development_loss,
                score=trial.score,
                metrics=dict(development.metrics()) if development and plan.task in UNLABELLED else {},
                chosen=trial is chosen,
            )
            for trial, development in zip_longest(evaluation.served.trials, evaluation.served.developments)
        ],
        **_structure(plan, evaluation, predictor),
        seconds=round(monotonic() - started, 3),
    )


def _structure(plan: Plan, evaluation: Evaluation, predictor: Predictor) -> dict[str, Any]:
    """With no target, what the model found is the report's main content."""
    if plan.task not in UNLABELLED or not evaluation.served.development:
        return {}
    found = predictor.explanation()
    if plan.task == "projection":
        pairs = zip(found["explained_variance_ratio"], found["components"], strict=True)
        return {"components": [Component(explained_variance_ratio=share, loadings=axis) for share, axis in pairs]}
    sizes = np.bincount(evaluation.served.development.columns()["cluster"], minlength=len(found["centers"]))
    return {
        "clusters": [Cluster(rows=rows, center=center) for rows, center in zip(sizes, found["centers"], strict=True)]
    }
