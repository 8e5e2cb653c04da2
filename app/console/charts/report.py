"""A report's charts. Each function yields its plots, or nothing if the report has no data for them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from markupsafe import Markup
from matplotlib.axes import Axes

from app.console.charts.drawing import BASELINE, COLOURS, add_legend, new_axes, set_log_x, to_svg
from app.console.formatting import HEADLINE_METRICS, metric_name, settings_text
from app.core.arrays import Floats
from app.core.metrics.regression import PredictionInterval
from app.core.metrics.tasks import UNSUPERVISED_TASKS
from app.decisions.cost_curve import THRESHOLDS, CostCurves
from app.registry.documents.report import Candidate, IntervalReport, Report
from app.reports.outlook import headline_metric
from app.wording import time_unit

UNIT_LIMITS = (-0.02, 1.02)


class Chart(NamedTuple):
    title: str
    caption: str
    svg: Markup


Plots = Iterator[tuple[str, str, Axes]]  # a title, a caption and the plot


def report_charts(report: Report, costs: CostCurves | None) -> list[Chart]:
    plots = [*_ranking(report), *_calibration(report), *_costs(costs)]
    for draw in (_residuals, _variance, _choice_of_k, _anomalies, _ageing, _folds, _tuning, _lasso_path, _learning):
        plots += draw(report)
    return [Chart(title, caption, to_svg(axes)) for title, caption, axes in plots]


def _curve(report: Report, name: str) -> dict[str, Floats]:
    return {axis: np.array(values, np.float64) for axis, values in report.curves.get(name, {}).items() if values}


def _ranking(report: Report) -> Plots:
    pooled = " All classes are pooled." if len(report.classes) > 2 else ""
    if report.task == "classification" and (curve := _curve(report, "precision_recall")):
        axes = new_axes("Recall: share of positives caught", "Precision: share of right flags")
        axes.step(np.append(0, curve["recall"]), np.append(curve["precision"][0], curve["precision"]), where="pre")
        axes.axhline(np.nan_to_num(curve["precision"][-1]), **BASELINE)
        axes.set(xlim=UNIT_LIMITS, ylim=UNIT_LIMITS)
        yield "Precision and recall", f"Catching more makes more flags wrong. Dashed: flagging at random.{pooled}", axes
    if curve := _curve(report, "roc"):
        axes = new_axes("Share of negatives flagged", "Share of positives caught")
        axes.plot(curve["false_positive_rate"], curve["true_positive_rate"])
        axes.plot([0, 1], [0, 1], **BASELINE)
        axes.set(xlim=UNIT_LIMITS, ylim=UNIT_LIMITS)
        yield "ROC curve", f"The nearer the top left corner, the better. Dashed: chance.{pooled}", axes


def _calibration(report: Report) -> Plots:
    if curve := _curve(report, "calibration"):
        axes = new_axes("Stated probability", "How often it came true")
        predicted = curve["predicted"]
        axes.plot([0, 1], [0, 1], **BASELINE)
        margin = 1.96 * np.sqrt(predicted * (1 - predicted) / curve["rows"])
        axes.vlines(
            predicted, np.maximum(predicted - margin, 0), np.minimum(predicted + margin, 1), "#d5dbe4", linewidth=7
        )
        axes.plot(predicted, curve["observed"], "o-", color=COLOURS[0])
        axes.set(xlim=UNIT_LIMITS, ylim=UNIT_LIMITS)
        yield "Calibration", "On the dashed line, 30% means 30%. Grey: how far chance alone moves a point.", axes


def _costs(curves: CostCurves | None) -> Plots:
    if not curves:
        return
    axes = new_axes("Flag from this score up", "Cost, where flagging nothing is 1")
    entries = [(axes.plot(THRESHOLDS, costs)[0], name) for name, costs in curves.costs.items()]
    axes.axhline(1, **BASELINE)
    caption = "If a miss costs 1, 10 or 100 false alarms, the line's lowest point is the cheapest threshold."
    if curves.policy_cost is not None:
        entries.append((axes.axhline(curves.policy_cost, color=COLOURS[2]), "the policy in force"))
        caption = "Fraud let through plus good payments declined, at the policy's own costs."
    set_log_x(axes)
    axes.set(ylim=(0, max(1.5, 1.1 * (curves.policy_cost or 0))))
    add_legend(axes, entries, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, columnspacing=1, borderaxespad=0)
    axes.set_position(axes.get_position().shrunk(1, 0.92))
    yield "Cost curve", caption, axes


def _residuals(report: Report) -> Plots:
    if curve := _curve(report, "residuals"):
        axes = new_axes(f"Predicted {report.target}", "Actual minus predicted")
        if interval := report.prediction_interval:
            values = np.linspace(min(curve["predicted"]), max(curve["predicted"]), 100)
            axes.fill_between(values, *_margins(interval, values), color=COLOURS[0], alpha=0.08, linewidth=0)
        axes.axhline(0, **BASELINE)
        axes.plot(curve["predicted"], curve["residual"], "o", alpha=0.55, markersize=4, mew=0)
        yield (
            "Residuals",
            "A shapeless cloud is good; a bend or a funnel is not. Shaded: the prediction interval of a typical row.",
            axes,
        )


def _margins(interval: IntervalReport, values: Floats) -> tuple[Floats, Floats]:
    knots = np.array([(point.value, point.below, point.above) for point in interval.by_value]).T
    served = PredictionInterval(
        interval.level, interval.below, interval.above, knots if knots.size else None, interval.non_negative
    )
    low, high = served.around(values)
    return low - values, high - values


def _variance(report: Report) -> Plots:
    if shares := [component.explained_variance_ratio for component in report.components]:
        axes = new_axes("Component", "Share of the variance")
        counts = np.arange(1, len(shares) + 1)
        each = axes.stairs(shares, np.arange(len(shares) + 1) + 0.5, fill=True, color=COLOURS[0])
        [total] = axes.plot(counts, np.cumsum(shares), "o-" if len(shares) <= 30 else "-", color=COLOURS[1])
        axes.set(ylim=(0, 1.02))
        axes.locator_params("x", integer=True)
        add_legend(axes, [(each, "each"), (total, "so far")], loc="center right")
        yield "Variance explained", "Where the line flattens, more components add little.", axes


def _choice_of_k(report: Report) -> Plots:
    if report.clusters and len(report.search) > 1:
        axes = new_axes("Clusters", "Silhouette")
        candidates = sorted(report.search, key=lambda candidate: candidate.params["k"])
        scores = np.array([candidate.metrics["silhouette"] for candidate in candidates], np.float64)
        axes.plot([candidate.params["k"] for candidate in candidates], scores, "o-")
        axes.axvline(report.params["k"], **BASELINE)
        axes.locator_params("x", integer=True)
        yield "How many clusters", "Higher means better separated. Dashed: the number that was chosen.", axes


def _anomalies(report: Report) -> Plots:
    if curve := _curve(report, "anomaly"):
        axes = new_axes(
            "Percent of rows that stay within it", "Distance" if report.clusters else "Reconstruction error"
        )
        axes.plot(curve["score"], "o-")
        axes.set_xticks(range(len(curve["share"])), [f"{100 * share:g}" for share in curve["share"]])
        yield "Anomaly scores", "To flag one row in a hundred, set the alarm at the score for 99%.", axes


def _ageing(report: Report) -> Plots:
    if ageing := report.ageing:
        name = headline_metric(len(report.classes))
        unit, length = (
            time_unit(ageing.periods[-1].max_age) if ageing.in_seconds else (str(report.validation.column), 1)
        )
        axes = new_axes(f"The model's age, in {unit}", metric_name(name))
        ages = [(period.min_age + period.max_age) / 2 / length for period in ageing.periods]
        metrics = [period.metrics[name] for period in ageing.periods]
        values, lows, highs, baselines = np.array(
            [(metric.value, metric.low, metric.high, metric.baseline) for metric in metrics], float
        ).T
        axes.vlines(ages, lows, highs, "#d5dbe4", linewidth=7)
        axes.plot(ages, values, "o-", color=COLOURS[0])
        axes.plot(ages, baselines, **BASELINE)
        caption = "One early fold's model on ever later rows. Retrain before it falls. Grey: 95% intervals."
        yield "As the model ages", f"{caption} Dashed: the baseline.", axes


def _folds(report: Report) -> Plots:
    name = HEADLINE_METRICS[report.task][0]
    if len(report.folds) > 1 and (metric := report.metrics.get(name)) and metric.value is not None:
        axes = new_axes("Fold", metric_name(name))
        values = np.array([fold.metrics[name] for fold in report.folds], np.float64)
        if metric.low is not None and metric.high is not None:
            axes.axhspan(metric.low, metric.high, color=COLOURS[0], alpha=0.1, linewidth=0)
        caption = "Each fold's own figure. Shaded: the overall interval."
        if metric.baseline is not None:
            caption += " Dashed: the baseline."
            axes.axhline(metric.baseline, **BASELINE)
        axes.plot(np.arange(1, len(values) + 1), values, "o", markersize=6)
        axes.locator_params("x", integer=True)
        yield "Spread over folds", caption, axes


def _tuning(report: Report) -> Plots:
    """Plots the loss along the setting that mattered most, with the other settings at their chosen values."""
    chosen = next((candidate for candidate in report.search if candidate.chosen), None)
    if not chosen or chosen.development_loss is None or report.task in UNSUPERVISED_TASKS:
        return
    candidates = [candidate for candidate in report.search if candidate.algorithm == chosen.algorithm]
    sweeps = {}  # for each setting, the candidates that differ from the chosen one only in it
    for name, value in chosen.params.items():
        sweep = [candidate for candidate in candidates if candidate.params | {name: value} == chosen.params]
        if len(sweep) > 1:
            sweeps[name] = sweep
    if not sweeps:
        return
    name = max(sweeps, key=lambda name: np.ptp([candidate.development_loss or 0 for candidate in sweeps[name]]))
    sweep = sweeps[name]
    axes = new_axes(f"{chosen.algorithm}: {name}", _loss_name(report))
    positions = _set_param_axis(axes, sweep, name)
    _plot_losses(axes, positions, [(candidate.training_loss, candidate.development_loss) for candidate in sweep])
    axes.axvline(positions[sweep.index(chosen)], **BASELINE)
    fixed = {other: chosen.params[other] for other in sweeps if other != name}
    others = f" Others: {settings_text(fixed)}." if fixed else ""
    yield "Tuning curve", f"Both high is underfitting; a wide gap is overfitting. Dashed: the choice.{others}", axes


def _set_param_axis(axes: Axes, candidates: list[Candidate], name: str) -> Floats:
    """Scales the x axis to a setting, and gives each candidate's position on it."""
    values = [candidate.params[name] for candidate in candidates]
    if not all(type(value) in (int, float) for value in values):
        axes.set_xticks(range(len(values)), map(str, values))
        return np.arange(float(len(values)))
    if max(values) > 50 * min(values) > 0:
        set_log_x(axes)
    return np.array(values, np.float64)


def _lasso_path(report: Report) -> Plots:
    if report.path:
        axes = new_axes("Penalty strength", "Weight, per standard deviation")
        positions = _set_param_axis(axes, report.search, "strength")
        order = np.argsort(positions)
        lines = [
            (axes.plot(positions[order], np.array(weights)[order])[0], term) for term, weights in report.path.items()
        ]
        axes.axvline(report.params["strength"], **BASELINE)
        axes.set_position(axes.get_position().shrunk(0.7, 1))
        add_legend(
            axes, lines, 14, loc="upper left", bbox_to_anchor=(1, 1), fontsize=7, handlelength=1, handletextpad=0.4
        )
        yield "Lasso path", "The terms that survive furthest to the right matter most. Dashed: the choice.", axes


def _learning(report: Report) -> Plots:
    if curve := _curve(report, "learning"):
        axes = new_axes("Training rows", _loss_name(report))
        _plot_losses(axes, curve["rows"], np.column_stack([curve["training_loss"], curve["development_loss"]]))
        yield "Learning curve", "If the loss on other rows is still falling, more rows would help.", axes


def _plot_losses(axes: Axes, positions: Floats, losses: Any) -> None:
    """`losses` has a training loss and a development loss for each position."""
    order = np.argsort(positions)
    lines = axes.plot(positions[order], np.array(losses, np.float64)[order], "o-")
    entries = zip(lines, ["on its own rows", "on other rows"], strict=True)
    add_legend(axes, [(line, name) for line, name in entries if np.isfinite(line.get_ydata()).any()])


def _loss_name(report: Report) -> str:
    return metric_name("rmse" if report.task == "regression" else "log_loss")
