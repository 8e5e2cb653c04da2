"""The cross-validation report."""

from dataclasses import asdict
from time import monotonic

import numpy as np

from app.core.executor import Executor
from app.core.metrics.intervals import across_folds
from app.core.metrics.predictions import Predictions
from app.core.metrics.regression import PredictionInterval
from app.core.metrics.tasks import PREDICTIONS_BY_TASK, UNSUPERVISED_TASKS
from app.core.model_selection.cross_validation import CrossValidation, Fold
from app.core.model_selection.learning_curve import learning_curve
from app.core.model_selection.penalty_path import penalty_path
from app.core.model_selection.search import ModelChoice
from app.core.model_selection.trials import Trial
from app.registry.documents.history import HistorySummary
from app.registry.documents.metrics import Interval, Measurement
from app.registry.documents.report import (
    Candidate,
    Cluster,
    Component,
    FoldReport,
    IntervalPoint,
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
    plan: Plan, data: TrainingData, cv: CrossValidation, predictor: Predictor, executor: Executor, started: float
) -> Report:
    """`started` is when the job began, by the monotonic clock."""
    request = plan.request
    sample = data.sample
    choice = cv.served.choice
    trials = cv.served.trials
    rng = np.random.default_rng(request.seed)

    measurement = _measure(plan, data, cv)
    if request.learning_curve:
        measurement.curves |= as_lists({"learning": learning_curve(sample, choice, plan.search.validation, rng)})
    warnings = [*report_warnings(plan, data, cv, predictor.interval, measurement, rng), *data.warnings, *plan.warnings]
    has_regularisation_path = len(trials) > 1 and trials[0].learner.has_regularisation_path
    path = penalty_path(sample, trials, predictor.terms, rng) if has_regularisation_path else {}
    new_levels = measure_new_levels(plan, data, cv, predictor, rng, executor)
    return Report(
        **dict(measurement),
        algorithm=request.algorithm,
        chosen_algorithm=choice.summary.algorithm,
        task=plan.task,
        target=request.target,
        rows=len(sample),
        classes=list(data.labels),
        positive_label=None if sample.positive is None else data.labels[sample.positive],
        weight_column=request.weight_column,
        base_rate=request.base_rate,
        validation=_validation_report(plan, cv),
        params=choice.summary.params,
        metric=request.metric or PREDICTIONS_BY_TASK[plan.task].DEFAULT_METRIC,
        calibrated=choice.is_calibrated,
        prediction_interval=_interval_report(predictor.interval) if predictor.interval else None,
        event_time=plan.event_time,
        history=_history_summary(plan, data),
        ageing=measure_ageing(plan, data, cv),
        new_levels=new_levels,
        warnings=[*new_level_warnings(new_levels, measurement, sample.classes), *warnings],
        folds=[_fold_report(fold) for fold in cv.folds],
        search=[_candidate(plan, trial, choice) for trial in trials],
        leaderboard=_leaderboard(choice) if request.algorithm == "auto" else [],
        clusters=_clusters(predictor, choice.result.development) if plan.task == "clustering" else [],
        components=_components(predictor) if plan.task == "projection" else [],
        path=path,
        seconds=round(monotonic() - started, 3),
    )


def _measure(plan: Plan, data: TrainingData, cv: CrossValidation) -> Measurement:
    """On the folds' test rows. With no target to overfit, on all rows."""
    groups = plan.search.validation.groups(data.sample)
    in_sample = cv.served.choice.result.development
    if plan.task in UNSUPERVISED_TASKS and in_sample:
        return measure(in_sample, data, np.arange(len(data.sample)), groups)
    if not cv.held_out:
        return Measurement()
    measurement = measure(cv.held_out, data, cv.rows, groups)
    for name, limits in cv.held_out.RANGES.items():
        metric = measurement.metrics[name]
        estimate = across_folds([fold.metrics[name] for fold in cv.folds]).widened_to(*metric.bounds).clipped_to(limits)
        metric.across_folds = Interval(**estimate._asdict())
    return measurement


def _validation_report(plan: Plan, cv: CrossValidation) -> ValidationReport:
    if plan.games and cv.folds:
        return ValidationReport(method="forward", folds=len(cv.folds))
    report = ValidationReport(**plan.validation.model_dump())
    if report.method not in ("holdout", "none"):
        report.folds = len(cv.folds)
    return report


def _interval_report(interval: PredictionInterval) -> IntervalReport:
    knots = [] if interval.knots is None else interval.knots.T.tolist()
    return IntervalReport(
        level=interval.level,
        below=interval.below,
        above=interval.above,
        by_value=[IntervalPoint(value=value, below=below, above=above) for value, below, above in knots],
        by_features=interval.root_scale is not None,
        non_negative=interval.is_non_negative,
    )


def _history_summary(plan: Plan, data: TrainingData) -> HistorySummary | None:
    if not (plan.history and data.history and data.warm_up):
        return None
    request = plan.history.request
    return HistorySummary(
        id=data.history.id,
        time=data.history.time,
        entities=request.entities,
        amount=data.history.amount,
        label_delay=request.label_delay,
        label_time=request.label_time,
        features={feature.name: feature.description for feature in data.history.features},
        raw_features=plan.features,
        candidates=data.warm_up.features,
        warm_up_seconds=data.warm_up.seconds,
        warm_up_rows=data.warm_up.rows,
    )


def _fold_report(fold: Fold) -> FoldReport:
    return FoldReport(
        train_rows=len(fold.split.train),
        test_rows=len(fold.split.test),
        algorithm=fold.choice.algorithm,
        params=fold.choice.params,
        metrics=dict(fold.metrics),
    )


def _candidate(plan: Plan, trial: Trial, choice: ModelChoice) -> Candidate:
    development = trial.result.development
    development_loss, training_loss = trial.result.losses
    return Candidate(
        algorithm=trial.learner.name,
        params=asdict(trial.settings),
        development_loss=development_loss,
        training_loss=training_loss,
        score=trial.result.score(plan.request.metric),
        metrics=dict(development.metrics()) if development and plan.task in UNSUPERVISED_TASKS else {},
        chosen=any(trial is member.trial for member in choice.weighted_members),
    )


def _leaderboard(choice: ModelChoice) -> list[LeaderboardEntry]:
    entries = [
        LeaderboardEntry(
            algorithm=member.trial.learner.name,
            params=dict(member.params),
            development_loss=member.trial.result.losses[0],
            weight=member.weight,
        )
        for member in choice.members
    ]
    if len(choice.weighted_members) > 1:
        loss = choice.result.losses[0]
        entries.append(LeaderboardEntry(algorithm="blend", params={}, development_loss=loss, weight=1.0))
    return sorted(entries, key=lambda entry: entry.development_loss or 0)


def _clusters(predictor: Predictor, assignments: Predictions | None) -> list[Cluster]:
    if not assignments:
        return []
    centers = predictor.explanation()["centers"]
    sizes = np.bincount(assignments.columns()["cluster"], minlength=len(centers))
    return [Cluster(rows=rows, center=center) for rows, center in zip(sizes, centers, strict=True)]


def _components(predictor: Predictor) -> list[Component]:
    explanation = predictor.explanation()
    pairs = zip(explanation["explained_variance_ratio"], explanation["components"], strict=True)
    return [Component(explained_variance_ratio=share, loadings=loadings) for share, loadings in pairs]
