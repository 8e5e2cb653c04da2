"""The cross-validation report."""

from dataclasses import asdict
from time import monotonic
from typing import Any

import numpy as np

from app.core.metrics.intervals import across_folds
from app.core.metrics.predictions import Predictions
from app.core.metrics.tasks import PREDICTIONS_BY_TASK, UNSUPERVISED_TASKS
from app.core.model_selection.cross_validation import Cores, CrossValidation
from app.core.model_selection.learning_curve import learning_curve
from app.core.model_selection.penalty_path import penalty_path
from app.core.model_selection.search import ModelChoice
from app.registry.documents.metrics import Interval, Measurement
from app.registry.documents.report import (
    Candidate,
    Cluster,
    Component,
    FoldReport,
    IntervalReport,
    LeaderboardEntry,
    Report,
    ValidationReport,
)
from app.reports.measurement import as_lists, measure
from app.reports.outlook import measure_ageing, measure_new_levels, new_level_warnings
from app.reports.warnings import report_warnings
from app.scoring.predictor import Predictor
from app.training.data import TrainingData
from app.training.plan import Plan


def build_report(
    plan: Plan, data: TrainingData, evaluation: CrossValidation, predictor: Predictor, cores: Cores, started: float
) -> Report:
    request, sample, choice = plan.request, data.sample, evaluation.served.choice
    rng, trials = np.random.default_rng(request.seed), evaluation.served.trials
    measured = Measurement()
    groups, own_rows = plan.recipe.validation.groups(sample), choice.outcome.development
    if plan.task in UNSUPERVISED_TASKS and own_rows:
        measured = measure(own_rows, data, np.arange(len(sample)), groups)
    elif evaluation.held_out:
        measured = measure(evaluation.held_out, data, evaluation.rows, groups)
        for name, limits in evaluation.held_out.RANGES.items():
            spread = (
                across_folds([fold.metrics[name] for fold in evaluation.folds])
                .spanning(*measured.metrics[name].ends)
                .within(limits)
            )
            measured.metrics[name].across_folds = Interval(**spread._asdict())
    if request.learning_curve:
        measured.curves |= as_lists({"learning": learning_curve(sample, choice, plan.recipe.validation, rng)})
    validation: dict[str, Any] = (
        {"method": "forward"} if plan.games and evaluation.folds else plan.validation.model_dump()
    )
    if validation["method"] not in ("holdout", "none"):
        validation["folds"] = len(evaluation.folds)
    warnings = [*report_warnings(plan, data, evaluation, measured, rng), *data.warnings, *plan.warnings]
    new_levels = measure_new_levels(plan, data, evaluation, predictor, rng, cores)
    return Report(
        **dict(measured),
        algorithm=request.algorithm,
        chosen_algorithm=choice.summary.algorithm,
        task=plan.task,
        target=request.target,
        rows=len(sample),
        classes=list(data.labels),
        positive_label=None if sample.positive is None else data.labels[sample.positive],
        weight_column=request.weight_column,
        base_rate=request.base_rate,
        validation=ValidationReport(**validation),
        params=choice.summary.params,
        metric=request.metric or PREDICTIONS_BY_TASK[plan.task].TUNED_BY,
        calibrated=choice.is_calibrated,
        prediction_interval=IntervalReport(**asdict(predictor.interval)) if predictor.interval else None,
        event_time=plan.event_time,
        ageing=measure_ageing(plan, data, evaluation),
        new_levels=new_levels,
        warnings=[*new_level_warnings(new_levels, measured, sample.classes), *warnings],
        folds=[
            FoldReport(
                train_rows=len(fold.split.train),
                test_rows=len(fold.split.test),
                algorithm=fold.choice.algorithm,
                params=fold.choice.params,
                metrics=dict(fold.metrics),
            )
            for fold in evaluation.folds
        ],
        search=[
            Candidate(
                algorithm=trial.learner.name,
                params=asdict(trial.settings),
                development_loss=trial.outcome.losses[0],
                training_loss=trial.outcome.losses[1],
                score=trial.outcome.score(request.metric),
                metrics=dict(own.metrics())
                if (own := trial.outcome.development) and plan.task in UNSUPERVISED_TASKS
                else {},
                chosen=any(trial is member.trial for member in choice.served),
            )
            for trial in trials
        ],
        leaderboard=_leaderboard(choice) if request.algorithm == "auto" else [],
        **_structure(plan, own_rows, predictor),
        path=penalty_path(sample, trials, predictor.terms, rng)
        if len(trials) > 1 and trials[0].learner.has_path
        else {},
        seconds=round(monotonic() - started, 3),
    )


def _leaderboard(choice: ModelChoice) -> list[LeaderboardEntry]:
    entries = [(m.trial.learner.name, dict(m.params), m.trial.outcome.losses[0], m.weight) for m in choice.members]
    if len(choice.served) > 1:
        entries.append(("blend", {}, choice.outcome.losses[0], 1.0))
    return [
        LeaderboardEntry(algorithm=name, params=params, development_loss=loss, weight=weight)
        for name, params, loss, weight in sorted(entries, key=lambda entry: entry[2])
    ]


def _structure(plan: Plan, own_rows: Predictions | None, predictor: Predictor) -> dict[str, Any]:
    """With no target, what the model found is the report's main content."""
    if plan.task not in UNSUPERVISED_TASKS or not own_rows:
        return {}
    found = predictor.explanation()
    if plan.task == "projection":
        pairs = zip(found["explained_variance_ratio"], found["components"], strict=True)
        return {"components": [Component(explained_variance_ratio=share, loadings=axis) for share, axis in pairs]}
    sizes = np.bincount(own_rows.columns()["cluster"], minlength=len(found["centers"]))
    return {
        "clusters": [Cluster(rows=rows, center=center) for rows, center in zip(sizes, found["centers"], strict=True)]
    }
