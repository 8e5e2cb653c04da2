"""A report in a few plain sentences, for a reader who is no statistician."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Literal

from app.core.metrics.tasks import UNSUPERVISED_TASKS
from app.features.history.names import entity_name
from app.registry.documents.metrics import Metric
from app.registry.documents.report import Report
from app.reports.outlook import headline_metric
from app.tables.parsing.values import to_text
from app.wording import age_text, format_number, format_percent, validation_text

VerdictKind = Literal["sound", "doubtful", "useless", "unmeasured"]

# Warnings that put the figures themselves in doubt.
_DOUBTFUL_WARNINGS = {"likely_leak", "duplicate_rows", "one_sided", "rare_class", "uneven_weights", "outlier"}
_DOUBTFUL_WARNINGS |= {"random_folds", "new_levels"}
_METRIC_WORDS = {"r2": "an R²", "average_precision": "an average precision", "accuracy": "an accuracy"}
_HEADLINES: dict[VerdictKind, str] = {
    "sound": "This model clearly beats the baseline.",
    "doubtful": "This model beats the baseline, but the warnings put its figures in doubt.",
    "useless": "This model is not clearly better than the baseline. Do not rely on it.",
    "unmeasured": "Nothing was held out, so how good this model is has not been measured.",
}


def verdict(report: Report) -> list[str]:
    """The first sentence can stand alone."""
    if report.task in UNSUPERVISED_TASKS:
        return [*_unsupervised(report), *_weighting(report)]
    if not report.folds:
        return [_HEADLINES["unmeasured"], *_history(report)]
    tested = sum(fold.test_rows for fold in report.folds)
    how = validation_text(dict(report.validation))
    return [
        _HEADLINES[verdict_kind(report)],
        *(_regression(report) if report.task == "regression" else _classification(report)),
        f"That was measured on {tested:,} rows that it had not seen, by {how}. The ranges are 95% intervals.",
        *(_history(report) if report.history else _event_time(report)),
        *_ageing(report),
        *_new_levels(report),
        *_weighting(report),
    ]


def verdict_kind(report: Report) -> VerdictKind:
    codes = {warning.code for warning in report.warnings}
    if not report.folds or report.task in UNSUPERVISED_TASKS:
        return "unmeasured"
    return "useless" if "no_better_than_baseline" in codes else "doubtful" if codes & _DOUBTFUL_WARNINGS else "sound"


def _classification(report: Report) -> Iterator[str]:
    metrics = report.metrics
    if report.task == "rating":
        yield from _sentence(
            "It names the winner of {} of games, against {} for always picking one side.", metrics["accuracy"]
        )
    elif report.positive_label is None:
        target = _escape_braces(str(report.target))
        sentence = f"It names the right {target} for {{}} of rows, against {{}} for the commonest one."
        yield from _sentence(sentence, metrics["accuracy"])
    else:
        positive = _escape_braces(f"{report.target} = {to_text(report.positive_label)}")
        yield from _sentence(
            f"It scores a row with {positive} above a row without in {{}} of pairs, against {{}} by chance.",
            metrics["roc_auc"],
        )
        yield from _sentence(
            f"It catches {{}} of the rows with {positive} while flagging at most 1% of the others.",
            metrics["recall_at_1pct_fpr"],
        )
    if (gap := metrics["calibration_error"].value) is not None:
        points = format_number(100 * gap, 2) if gap >= 1e-4 else "under 0.01"
        yield f"Its probabilities are off by {points} percentage points on average."


def _regression(report: Report) -> Iterator[str]:
    target = _escape_braces(str(report.target))
    yield from _sentence(
        f"It misses {target} by {{}} on average, against {{}} for always answering the mean.",
        report.metrics["mae"],
        format_number,
    )
    if (report.metrics["r2"].value or 0) > 0:
        yield from _sentence("It explains {} of the variance.", report.metrics["r2"])


def _unsupervised(report: Report) -> Iterator[str]:
    found = f"{len(report.clusters)} clusters" if report.clusters else f"{len(report.components)} components"
    yield f"This model sums up {report.rows:,} rows in {found}."
    yield from _sentence("They keep {} of the variance.", report.metrics["explained_variance"])
    if silhouette := report.metrics.get("silhouette"):
        yield from _sentence(
            "Their silhouette is {}: near 1 they stand apart, and near 0 they overlap.", silhouette, format_number
        )
    yield "There are no labels, so this does not say whether they mean anything. The ranges are 95% intervals."


def _event_time(report: Report) -> Iterator[str]:
    if report.event_time and report.validation.column == report.event_time:
        delay = "" if report.validation.gap else ", or give it a `gap` if labels arrive late"
        yield (
            f"{report.event_time} was taken for the time of each row, so each fold was tested on rows later than it "
            f"had learnt from. Set `validation` to use another column or random folds{delay}."
        )


def _history(report: Report) -> Iterator[str]:
    if not (history := report.history):
        return
    entities = ", ".join(entity if isinstance(entity, str) else entity_name(entity) for entity in history.entities)
    selected = f", selected from {history.candidates}" if history.candidates > len(history.features) else ""
    amount = f"{history.amount} for its amount" if history.amount else "no column for its amount"
    yield (
        f"It uses {len(history.features)} history feature{'s' * (len(history.features) > 1)} of {entities}{selected}. "
        f"{history.id} was taken for each event's id, {history.time} for its time and {amount}, and labels to arrive "
        f"after {history.label_delay}. The log's first {age_text(history.warm_up_seconds, True)} "
        f"({history.warm_up_rows:,} labelled rows) only warmed the windows up."
    )


def _ageing(report: Report) -> Iterator[str]:
    if not report.ageing:
        return
    name = headline_metric(len(report.classes))
    first, *_, last = report.ageing.periods
    fresh = first.metrics[name]
    old = last.metrics[name]
    if fresh.value is None or old.value is None:
        return
    if old.bounds[1] < fresh.bounds[0]:
        yield "It gets worse as it ages, so retrain it often."
    age = partial(age_text, in_seconds=report.ageing.in_seconds)
    yield (
        f"An early fold's model had {_METRIC_WORDS[name]} of {_with_interval(fresh)} until it was {age(first.max_age)} "
        f"old, and {_with_interval(old)} from {age(last.min_age)} on. This table cannot show how a model does after "
        f"{age(last.max_age)}."
    )


def _new_levels(report: Report) -> Iterator[str]:
    name = headline_metric(len(report.classes))
    for result in report.new_levels:
        if (new := result.metrics[name]).value is not None:
            yield (
                f"Where the {result.column} is one that it has never seen, it has {_METRIC_WORDS[name]} of "
                f"{_with_interval(new)}, against {format_number(report.metrics[name].value, 2)} overall."
            )


def _weighting(report: Report) -> Iterator[str]:
    if report.weight_column:
        yield f"Every figure and count weighs each row by its {report.weight_column}."
    if report.base_rate:
        yield f"Every figure and count weighs the negatives so that positives are {100 * report.base_rate:.3g}% of all."


def _sentence(
    sentence: str, metric: Metric, formatter: Callable[[float | None], str] = format_percent
) -> Iterator[str]:
    """Fills in the figure with its range, then the baseline. An undefined figure says nothing."""
    if metric.value is not None:
        yield sentence.format(_with_interval(metric, formatter), formatter(metric.baseline))


def _with_interval(
    metric: Metric, formatter: Callable[[float | None], str] = lambda value: format_number(value, 2)
) -> str:
    low, high = formatter(metric.low), formatter(metric.high)
    return formatter(metric.value) + ("" if low == high else f" ({low} to {high})")


def _escape_braces(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
