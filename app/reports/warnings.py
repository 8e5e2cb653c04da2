"""The report's warnings about the model and its measurement. Each says what to do."""

from collections.abc import Iterator

import numpy as np
from numpy.random import Generator

from app.core.arrays import effective_rows
from app.core.diagnostics import duplicates_across_folds, duplicates_by_chance, single_feature_power
from app.core.errors import listed, quoted
from app.core.metrics.regression import RegressionPredictions
from app.core.metrics.tasks import UNSUPERVISED_TASKS
from app.core.model_selection.cross_validation import CrossValidation
from app.core.model_selection.search import ModelChoice
from app.core.sample import Sample
from app.registry.documents.metrics import Measurement
from app.tables.parsing.values import MISSING
from app.tables.profile import Notice
from app.training.data import TrainingData
from app.training.plan import Plan

LEAK_POWER = {"classification": 0.75, "regression": 0.97}
MIN_ROWS_FOR_LEAK = 20
MAX_COPIES = 0.01
MIN_CLASS_ROWS = 10
# Overfit: development loss exceeds training loss by these shares of itself and of the baseline's loss.
OVERFIT_OF_OWN, OVERFIT_OF_BASELINE = 0.3, 0.2
FIT_CLOSELY = ("auto", "forest")  # averages of such models are none the worse for it


def report_warnings(
    plan: Plan, data: TrainingData, evaluation: CrossValidation, measured: Measurement, rng: Generator
) -> list[Notice]:
    if plan.task in UNSUPERVISED_TASKS:
        return []
    found = (
        [*_one_sided(data), *_baseline(measured)]
        if plan.games
        else [
            *_leaks(plan, data, rng),
            *_copies(data, evaluation),
            *_few_rows(plan, data, evaluation),
            *_classes(data, evaluation),
            *_baseline(measured),
            *([] if plan.request.algorithm in FIT_CLOSELY else _overfit(evaluation.served.choice)),
            *_gaps_in_validation(plan, data, evaluation),
        ]
    )
    return [Notice(code=code, message=message) for code, message in found]


Warnings = Iterator[tuple[str, str]]


def _one_sided(data: TrainingData) -> Warnings:
    results = data.sample.y[:, 0]
    if len(results) >= MIN_ROWS_FOR_LEAK and (results.min() >= 0.5 or results.max() <= 0.5):
        yield "one_sided", "One side never loses. If the table lists winners first, set `advantage` to 0."


def _leaks(plan: Plan, data: TrainingData, rng: Generator) -> Warnings:
    names = [output.name for output in data.schema.outputs]
    suspects = np.flatnonzero(single_feature_power(data.sample, rng) >= LEAK_POWER[plan.task])
    if len(suspects) and len(data.sample) >= MIN_ROWS_FOR_LEAK:
        yield (
            "likely_leak",
            (
                f"A likely leak: a column alone all but gives the target away ({listed(names[i] for i in suspects)}). "
                "If it is known only after the outcome, put it in `exclude` and train again."
            ),
        )


def _copies(data: TrainingData, evaluation: CrossValidation) -> Warnings:
    copies = duplicates_across_folds(data.hashes, [fold.split for fold in evaluation.folds])
    if copies and has_suspect_duplicates(copies / len(evaluation.rows), data.sample, len(data.sample)):
        yield (
            "duplicate_rows",
            (
                f"{copies:,} of {len(evaluation.rows):,} test rows have a duplicate among their fold's training rows. "
                "If they are repeats of one event, they flatter the figures: remove them, or use `group` validation."
            ),
        )


def has_suspect_duplicates(copied_share: float, sample: Sample, others: int) -> bool:
    """Tables with few possible rows repeat them by chance."""
    return copied_share > MAX_COPIES and copied_share > MAX_COPIES + 2 * duplicates_by_chance(sample, others)


def _few_rows(plan: Plan, data: TrainingData, evaluation: CrossValidation) -> Warnings:
    weights, held_out = data.sample.weights, evaluation.held_out
    if plan.request.weight_column and (worth := effective_rows(weights)) < min(len(weights) / 10, 100):
        yield (
            "uneven_weights",
            f"A few rows hold most of the weight: the table is worth {worth:.0f} rows. Cap the weights.",
        )
    errors = held_out.weights * held_out.residuals**2 if isinstance(held_out, RegressionPredictions) else np.zeros(1)
    if held_out and len(errors) >= 50 and errors.max() > errors.sum() / 2 and held_out.metrics()["r2"] < 0.999:
        row = data.file_rows[evaluation.rows[errors.argmax()]]
        yield "outlier", f"Row {row} (counted from 0) causes most of the error. Check it for a mistyped value."
    if (interval := evaluation.prediction_interval(plan.request.interval)) and interval.level < plan.request.interval:
        yield "narrow_interval", f"So few rows allow a prediction interval of only {interval.level:.0%}. Add more rows."


def _classes(data: TrainingData, evaluation: CrossValidation) -> Warnings:
    if not data.labels:
        return
    least, counts = max(MIN_CLASS_ROWS, len(evaluation.folds)), np.bincount(data.sample.y)
    if rare := [label for label, count in zip(data.labels, counts, strict=True) if count < least]:
        yield (
            "rare_class",
            (
                f"The class {listed(rare)} has fewer than {least} rows, too rare for its figures to say much. "
                "Collect more rows of it, or merge it with another class."
            ),
        )
    if blanks := [label for label in data.labels if str(label).lower() in MISSING - {"none", "missing", "unknown"}]:
        yield "placeholder_class", f"{listed(blanks)} was learnt as a class. If it means no label, leave it blank."


def _baseline(measured: Measurement) -> Warnings:
    metrics = measured.metrics
    skill, loss = (metrics.get(name) for name in (("r2", "rmse") if "r2" in metrics else ("roc_auc", "log_loss")))
    if not (skill and loss):
        return
    by_fold = skill.across_folds.value if skill.across_folds else None
    if skill.low is None or min(skill.low, skill.low if by_fold is None else by_fold) <= (skill.baseline or 0):
        yield (
            "no_better_than_baseline",
            (
                "The model is not clearly better than the baseline, which ignores the features. "
                "Do not rely on it: add more telling features, or more rows."
            ),
        )
    elif (loss.value or 0) >= (loss.baseline or 0):
        yield (
            "no_better_than_baseline",
            (
                "The model ranks rows better than chance, but its probabilities are no better than the baseline's. "
                "Try a simpler model or a stronger penalty, with `calibrate` on."
            ),
        )


def _overfit(choice: ModelChoice) -> Warnings:
    if not choice.outcome.development:
        return
    development, training = choice.outcome.losses
    allowed = max(OVERFIT_OF_OWN * development, OVERFIT_OF_BASELINE * choice.outcome.development.baseline().loss())
    if development - training > allowed:
        yield (
            "overfit",
            (
                f"The model overfits: its loss is {training:.3g} on its own rows, {development:.3g} on others. "
                "The report allows for that, but a stronger penalty, fewer features or more rows may do better."
            ),
        )


def _gaps_in_validation(plan: Plan, data: TrainingData, evaluation: CrossValidation) -> Warnings:
    method, keys = plan.validation.method, data.sample.keys
    if not evaluation.folds:
        yield "not_validated", "Nothing was held out. Call `evaluate` with other labelled data before relying on it."
    if plan.event_time and plan.is_split_at_random:
        yield (
            "random_folds",
            (
                f"The rows were split at random, though {quoted(plan.event_time)} says when they happened. "
                "On later rows the model may do far worse. Leave `validation` out to measure that."
            ),
        )
    if method != "kfold" and keys is not None and (blank := np.count_nonzero(np.isnan(keys))):
        fate = "each count as a group" if method == "group" else "are never tested"
        yield (
            "missing_validation_keys",
            (f"{blank:,} rows have no {quoted(plan.key)} and {fate}. Fill it in where you can."),
        )
    if len(evaluation.folds) < (asked := getattr(plan.validation, "folds", 0)):
        yield (
            "fewer_folds",
            (f"The data allows only {len(evaluation.folds)} of {asked} folds. Upload more rows or a longer period."),
        )
    chosen = [evaluation.served.choice.summary, *(fold.choice for fold in evaluation.folds)]
    if any(choice.is_cut_short for choice in chosen):
        yield (
            "time_budget",
            "Time ran short, so runs may differ, and a first model may overrun. A larger `time_budget` may do better.",
        )
    if method == "time" and (untuned := sum(choice.is_untuned for choice in chosen)):
        yield (
            "untuned",
            (
                f"{untuned} of {len(chosen)} fits had too short a period to hold out development rows after the gap, "
                "and used default settings uncalibrated. Upload a longer period, or ask for fewer folds."
            ),
        )
