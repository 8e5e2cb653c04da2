"""A report in a few plain sentences, for a reader who is no statistician."""

from collections.abc import Callable, Iterator
from typing import Literal

from app.training.measurement import Metric
from app.training.report import Report

Standing = Literal["sound", "doubtful", "useless", "unmeasured"]

# Warnings that put the figures themselves in doubt.
_DOUBTS = {"likely_leak", "duplicate_rows", "one_sided", "rare_class", "uneven_weights", "outlier"}
_HEADLINES: dict[Standing, str] = {
    "sound": "This model clearly beats the baseline.",
    "doubtful": "This model beats the baseline, but the warnings put its figures in doubt.",
    "useless": "This model is not clearly better than the baseline. Do not rely on it.",
    "unmeasured": "Nothing was held out, so how good this model is has not been measured.",
}
_TESTED = {
    "kfold": "in {folds} random folds",
    "group": "in {folds} folds that keep each {column} together",
    "time": "each from a later period than it learnt from",
    "holdout": "in one random split",
    "column": "in the {folds} folds that {column} names",
    "forward": "each forecast before its result was known",
}


def verdict(report: Report) -> list[str]:
    """The first sentence can stand alone."""
    if report.task in ("clustering", "projection"):
        return list(_structure(report))
    if not report.folds:
        return [_HEADLINES["unmeasured"]]
    tested = sum(fold.test_rows for fold in report.folds)
    how = _TESTED[report.validation["method"]].format(**report.validation)
    return [
        _HEADLINES[standing(report)],
        *(_values(report) if report.task == "regression" else _classes(report)),
        f"That was measured on {tested:,} rows that it had not seen, {how}. The ranges are 95% intervals.",
    ]


def standing(report: Report) -> Standing:
    codes = {warning.code for warning in report.warnings}
    if not report.folds or report.task in ("clustering", "projection"):
        return "unmeasured"
    return "useless" if "no_better_than_baseline" in codes else "doubtful" if codes & _DOUBTS else "sound"


def amount(value: float) -> str:
    """About three significant digits, with no exponent at everyday sizes."""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def percent(share: float) -> str:
    """Only all is 100%, and only none is 0%."""
    if 0 < share < 0.001:
        return f"{100 * share:.1g}%" if share >= 1e-6 else "under 0.0001%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def _classes(report: Report) -> Iterator[str]:
    metrics, positive = report.metrics, f"{report.target} = {report.positive_label}"
    if report.task == "rating":
        yield from _saying(
            "It names the winner of {} of games, against {} for always picking one side.", metrics["accuracy"]
        )
    elif report.positive_label is None:
        sentence = (
            f"It names the right {_literal(str(report.target))} for {{}} of rows, against {{}} for the commonest one."
        )
        yield from _saying(sentence, metrics["accuracy"])
    else:
        yield from _saying(
            f"It scores a row with {_literal(positive)} above a row without in {{}} of pairs, against {{}} by chance.",
            metrics["roc_auc"],
        )
        yield from _saying(
            "With false alarms on at most 1% of the other rows, it catches {} of them.", metrics["recall_at_1pct_fpr"]
        )
    if (gap := metrics["calibration_error"].value) is not None:
        yield f"Its probabilities are off by {100 * gap:.2g} percentage points on average."


def _values(report: Report) -> Iterator[str]:
    yield from _saying(
        f"It misses {_literal(str(report.target))} by {{}} on average, against {{}} for always answering the mean.",
        report.metrics["mae"],
        amount,
    )
    if (report.metrics["r2"].value or 0) > 0:
        yield from _saying("It explains {} of the variance.", report.metrics["r2"])


def _structure(report: Report) -> Iterator[str]:
    found = f"{len(report.clusters)} clusters" if report.clusters else f"{len(report.components)} components"
    yield f"This model sums up {report.rows:,} rows in {found}."
    yield from _saying("They keep {} of the variance.", report.metrics["explained_variance"])
    if silhouette := report.metrics.get("silhouette"):
        yield from _saying(
            "Their silhouette is {}: near 1 they stand apart, and near 0 they overlap.", silhouette, amount
        )
    yield "There are no labels, so this does not say whether they mean anything. The ranges are 95% intervals."


def _saying(sentence: str, metric: Metric, spell: Callable[[float], str] = percent) -> Iterator[str]:
    """Fills in the figure with its range, then the baseline. An undefined figure says nothing."""
    if metric.value is not None:
        spread = "" if metric.low is None or metric.high is None else f" ({spell(metric.low)} to {spell(metric.high)})"
        yield sentence.format(spell(metric.value) + spread, spell(metric.baseline or 0))


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
