"""The report's warnings about the model and its measurement. Each says what to do."""

from collections.abc import Iterator
from itertools import compress

import numpy as np
from numpy.random import Generator

from app.core.arrays import effective_sample_size
from app.core.diagnostics import duplicates_across_folds, duplicates_by_chance, univariate_scores
from app.core.errors import format_list, quoted
from app.core.metrics.regression import PredictionInterval, RegressionPredictions
from app.core.metrics.tasks import UNSUPERVISED_TASKS
from app.core.model_selection.cross_validation import CrossValidation
from app.core.model_selection.search import ModelChoice
from app.core.sample import Sample
from app.features.history.names import NEED_LABELS
from app.registry.documents.metrics import Measurement
from app.tables.parsing.values import MISSING_WORDS
from app.tables.profile import Notice
from app.training.data import TrainingData
from app.training.plan import Plan

# The share of the target's variance that one column must explain to look like a leak.
LEAK_POWER = {"classification": 0.75, "regression": 0.97}
MIN_ROWS_FOR_LEAK = 20
MAX_DUPLICATE_SHARE = 0.01
MIN_CLASS_ROWS = 10
MIN_ROWS_FOR_OUTLIER = 50
# A model overfits if its development loss exceeds its training loss by these shares of itself and of the baseline's.
OVERFIT_SHARE_OF_LOSS = 0.3
OVERFIT_SHARE_OF_BASELINE = 0.2
AVERAGING_ALGORITHMS = ("auto", "forest")  # an average of models that overfit is none the worse for it

Warnings = Iterator[Notice]


def report_warnings(
    plan: Plan,
    data: TrainingData,
    cv: CrossValidation,
    interval: PredictionInterval | None,
    measurement: Measurement,
    rng: Generator,
) -> list[Notice]:
    if plan.task in UNSUPERVISED_TASKS:
        return []
    if plan.games:
        return [*_one_sided(data), *_no_better_than_baseline(measurement)]
    return [
        *_leaks(plan, data, rng),
        *_duplicates(data, cv),
        *_uneven_weights(plan, data),
        *_outlier(data, cv),
        *_narrow_interval(plan, interval),
        *_odd_classes(data, cv),
        *_no_better_than_baseline(measurement),
        *_overfit(plan, cv.served.choice),
        *_weak_validation(plan, data, cv),
        *_weak_tuning(plan, cv),
    ]


def has_suspect_duplicates(share: float, sample: Sample, other_rows: int) -> bool:
    """Whether so large a share of rows with a duplicate among `other_rows` is more than chance would give."""
    return share > MAX_DUPLICATE_SHARE and share > MAX_DUPLICATE_SHARE + 2 * duplicates_by_chance(sample, other_rows)


def _one_sided(data: TrainingData) -> Warnings:
    results = data.sample.y[:, 0]
    if len(results) >= MIN_ROWS_FOR_LEAK and (results.min() >= 0.5 or results.max() <= 0.5):
        message = "One side never loses. If the table lists winners first, set `advantage` to 0."
        yield Notice(code="one_sided", message=message)


def _leaks(plan: Plan, data: TrainingData, rng: Generator) -> Warnings:
    is_suspect = univariate_scores(data.sample, rng) >= LEAK_POWER[plan.task]
    if len(data.sample) < MIN_ROWS_FOR_LEAK:
        return
    suspects = dict.fromkeys(compress(data.schema.output_features, is_suspect))
    kinds = {feature.name: feature.kind for feature in data.history.features} if data.history else {}
    # History sees only the past, so it can leak only if labels take longer to arrive than was said.
    if of_labels := [name for name in suspects if kinds.get(name) in NEED_LABELS]:
        message = (
            f"Earlier labels alone all but give the target away ({format_list(of_labels)}). "
            "Check that they really arrive within `history.label_delay`."
        )
        yield Notice(code="label_delay", message=message)
    if columns := [name for name in suspects if name not in kinds]:
        message = (
            f"A likely leak: a column alone all but gives the target away ({format_list(columns)}). "
            "If it is known only after the outcome, put it in `exclude` and train again."
        )
        yield Notice(code="likely_leak", message=message)


def _duplicates(data: TrainingData, cv: CrossValidation) -> Warnings:
    count = duplicates_across_folds(data.hashes, [fold.split for fold in cv.folds])
    if count and has_suspect_duplicates(count / len(cv.rows), data.sample, len(data.sample)):
        message = (
            f"{count:,} of {len(cv.rows):,} test rows have a duplicate among their fold's training rows. "
            "If they are repeats of one event, they flatter the figures: remove them, or use `group` validation."
        )
        yield Notice(code="duplicate_rows", message=message)


def _uneven_weights(plan: Plan, data: TrainingData) -> Warnings:
    if not plan.request.weight_column:
        return
    rows = effective_sample_size(data.sample.weights)
    if rows < min(len(data.sample) / 10, 100):
        message = f"A few rows hold most of the weight: the table is worth {rows:.0f} rows. Cap the weights."
        yield Notice(code="uneven_weights", message=message)


def _outlier(data: TrainingData, cv: CrossValidation) -> Warnings:
    held_out = cv.held_out
    if not isinstance(held_out, RegressionPredictions) or len(held_out.y) < MIN_ROWS_FOR_OUTLIER:
        return
    errors = held_out.weights * held_out.residuals**2
    if errors.max() > errors.sum() / 2 and held_out.metrics()["r2"] < 0.999:
        row = data.file_rows[cv.rows[errors.argmax()]]
        message = f"Row {row} (counted from 0) causes most of the error. Check it for a mistyped value."
        yield Notice(code="outlier", message=message)


def _narrow_interval(plan: Plan, interval: PredictionInterval | None) -> Warnings:
    if interval and interval.level < plan.request.interval:
        message = f"So few rows allow a prediction interval of only {interval.level:.0%}. Add more rows."
        yield Notice(code="narrow_interval", message=message)


def _odd_classes(data: TrainingData, cv: CrossValidation) -> Warnings:
    if not data.labels:
        return
    min_rows = max(MIN_CLASS_ROWS, len(cv.folds))
    counts = np.bincount(data.sample.y)
    if rare := [label for label, count in zip(data.labels, counts, strict=True) if count < min_rows]:
        message = (
            f"The class {format_list(rare)} has fewer than {min_rows} rows, too rare for its figures to say much. "
            "Collect more rows of it, or merge it with another class."
        )
        if len(data.labels) > 2 and all(type(label) is int for label in data.labels):
            message += ' If the target is a quantity, set "task": "regression".'
        yield Notice(code="rare_class", message=message)
    placeholders = MISSING_WORDS - {"none", "missing", "unknown"}  # those three can be real answers
    if blanks := [label for label in data.labels if str(label).lower() in placeholders]:
        message = f"{format_list(blanks)} was learnt as a class. If it means no label, leave it blank."
        yield Notice(code="placeholder_class", message=message)


def _no_better_than_baseline(measurement: Measurement) -> Warnings:
    metrics = measurement.metrics
    if not metrics:
        return
    skill = metrics["r2" if "r2" in metrics else "roc_auc"]
    loss = metrics["rmse" if "r2" in metrics else "log_loss"]
    chance = skill.baseline or 0
    fold_mean = skill.across_folds.value if skill.across_folds else None
    if skill.low is None or skill.low <= chance or (fold_mean is not None and fold_mean <= chance):
        message = (
            "The model is not clearly better than the baseline, which ignores the features. "
            "Do not rely on it: add more telling features, or more rows."
        )
        yield Notice(code="no_better_than_baseline", message=message)
    elif (loss.value or 0) >= (loss.baseline or 0):
        message = (
            "The model ranks rows better than chance, but its probabilities are no better than the baseline's. "
            "Try a simpler model or a stronger penalty, with `calibrate` on."
        )
        yield Notice(code="no_better_than_baseline", message=message)


def _overfit(plan: Plan, choice: ModelChoice) -> Warnings:
    development = choice.result.development
    if not development or plan.request.algorithm in AVERAGING_ALGORITHMS:
        return
    development_loss, training_loss = choice.result.losses
    baseline_loss = development.baseline().loss()
    max_gap = max(OVERFIT_SHARE_OF_LOSS * development_loss, OVERFIT_SHARE_OF_BASELINE * baseline_loss)
    if development_loss - training_loss > max_gap:
        message = (
            f"The model overfits: its loss is {training_loss:.3g} on its own rows, {development_loss:.3g} on others. "
            "The report allows for that, but a stronger penalty, fewer features or more rows may do better."
        )
        yield Notice(code="overfit", message=message)


def _weak_validation(plan: Plan, data: TrainingData, cv: CrossValidation) -> Warnings:
    if not cv.folds:
        message = "Nothing was held out. Call `evaluate` with other labelled data before relying on it."
        yield Notice(code="not_validated", message=message)
    if plan.event_time and plan.has_random_folds:
        message = (
            f"The rows were split at random, though {quoted(plan.event_time)} says when they happened. "
            "On later rows the model may do far worse. Leave `validation` out to measure that."
        )
        yield Notice(code="random_folds", message=message)
    keys = data.sample.keys
    if plan.fold_column and keys is not None and (blank := np.count_nonzero(np.isnan(keys))):
        fate = "each count as a group" if plan.validation.method == "group" else "are never tested"
        message = f"{blank:,} rows have no {quoted(plan.fold_column)} and {fate}. Fill it in where you can."
        yield Notice(code="missing_validation_keys", message=message)
    requested = getattr(plan.validation, "folds", 0)
    if len(cv.folds) < requested:
        message = f"The data allows only {len(cv.folds)} of {requested} folds. Upload more rows or a longer period."
        yield Notice(code="fewer_folds", message=message)


def _weak_tuning(plan: Plan, cv: CrossValidation) -> Warnings:
    choices = [cv.served.choice.summary, *(fold.choice for fold in cv.folds)]
    if any(choice.hit_time_budget for choice in choices):
        message = (
            "Time ran short, so runs may differ, and a first model may overrun. A larger `time_budget` may do better."
        )
        yield Notice(code="time_budget", message=message)
    untuned = sum(choice.is_untuned for choice in choices)
    if untuned and plan.validation.method == "time":
        message = (
            f"{untuned} of {len(choices)} fits had too short a period to hold out development rows after the gap, "
            "and used default settings uncalibrated. Upload a longer period, or ask for fewer folds."
        )
        yield Notice(code="untuned", message=message)
