"""How a model is doing on live traffic."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.decisions import DECISIONS
from app.core.drift import MIN_ROWS
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.intervals import bootstrap, paired_differences
from app.decisions.warming import retention_warnings
from app.monitoring.drift import measure_drift
from app.registry.documents.metrics import Interval
from app.registry.documents.monitor import LiveMetric, MetricComparison, Monitor, Shadow
from app.registry.events import EventFilter
from app.registry.names import CHALLENGER
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.tables.profile import Notice

MAX_LABELLED = 500_000
MIN_LABELLED_SHARE = 0.9


def monitor(window: EventFilter, registry: Registry) -> Monitor:
    """Counts, metrics, drift and the challenger's results over a window of a model's events."""
    window = replace(window, imported=False)
    model = registry.models.get(window.model)
    predictor = registry.files.load(model.file, Predictor)
    decisions = {name: registry.events.count(replace(window, decision=name)) for name in DECISIONS}
    event_count = sum(decisions.values())
    labelled = _LabelledEvents(window, predictor, registry)
    reported = model.report.metrics
    estimates = bootstrap(labelled.predictions(labelled.scores)) if len(labelled.y) else {}
    feature_drift, score_drift, sample_size = measure_drift(replace(window, version=model.version), predictor, registry)
    return Monitor(
        model=model.name,
        version=model.version,
        since=_to_datetime(window.since),
        until=_to_datetime(window.until),
        events=event_count,
        decisions=decisions,
        labelled=labelled.count,
        metrics={
            name: LiveMetric(**estimate._asdict(), report=reported.get(name)) for name, estimate in estimates.items()
        },
        drift=feature_drift,
        score_drift=score_drift,
        shadow=_shadow(window, labelled, registry),
        warnings=_warnings(event_count, labelled.count, sample_size) + retention_warnings(predictor, registry.settings),
    )


class _LabelledEvents:
    """The newest labelled events whose label is one of the live version's classes, as one array for each column.

    `count` is that of all labelled events in the window.
    """

    def __init__(self, window: EventFilter, predictor: Predictor, registry: Registry) -> None:
        selection = replace(window, labelled=True)
        is_positive: dict[str | None, bool] = {}
        if predictor.positive is not None:
            is_positive = {name: index == predictor.positive for index, name in enumerate(predictor.class_names)}
        rows = registry.events.labels_and_scores(selection, MAX_LABELLED)
        numbers = ((is_positive.get(label), *others) for label, *others in rows)
        matrix = np.fromiter(numbers, np.dtype((np.float64, 4)))  # None becomes NaN
        self.count = len(matrix) if len(matrix) < MAX_LABELLED else registry.events.count(selection)
        y, self.scores, self.shadow_versions, self.shadow_scores = matrix.T[:, ~np.isnan(matrix[:, 0])]
        self.y: Ints = y.astype(np.intp)

    def predictions(self, scores: Floats, rows: Ints | slice = slice(None)) -> ClassPredictions:
        probabilities = np.column_stack([1 - scores[rows], scores[rows]])
        return ClassPredictions(probabilities, self.y[rows], np.ones(len(probabilities)), 1)


def _shadow(window: EventFilter, labelled: _LabelledEvents, registry: Registry) -> Shadow | None:
    version = registry.models.registered(window.model).aliases.get(CHALLENGER)
    if version is None:
        return None
    tried, scored = registry.events.shadow_counts(window, version)
    rows = np.flatnonzero((labelled.shadow_versions == version) & ~np.isnan(labelled.shadow_scores))
    metrics = {}
    if len(rows):
        live = labelled.predictions(labelled.scores, rows)
        challenger = labelled.predictions(labelled.shadow_scores, rows)
        metrics = _compare(live, challenger)
    return Shadow(version=version, scored=scored, failed=tried - scored, labelled=len(rows), metrics=metrics)


def _compare(live: ClassPredictions, challenger: ClassPredictions) -> dict[str, MetricComparison]:
    live_metrics = live.metrics()
    challenger_metrics = challenger.metrics()
    return {
        name: MetricComparison(
            live=live_metrics[name], challenger=challenger_metrics[name], difference=Interval(**difference._asdict())
        )
        for name, difference in paired_differences(challenger, live, None).items()
    }


def _warnings(events: int, labelled: int, sample_size: int) -> list[Notice]:
    warnings = []
    if sample_size < MIN_ROWS:
        message = f"The live version has under {MIN_ROWS} events in this window, too few for a drift alarm."
        warnings.append(Notice(code="few_events", message=message))
    if 0 < labelled < MIN_LABELLED_SHARE * events:
        message = (
            f"Only {labelled:,} of {events:,} events are labelled. If fraud is labelled sooner than the rest, the "
            "metrics are biased: label the good payments too, and end the window where labels are complete."
        )
        warnings.append(Notice(code="partly_labelled", message=message))
    if labelled > MAX_LABELLED:
        warnings.append(Notice(code="newest_only", message=f"Metrics use the newest {MAX_LABELLED:,} labelled events."))
    return warnings


def _to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
