"""How a model is doing on live traffic."""

from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.decisions import DECISIONS
from app.core.drift import MIN_ROWS, Histogram
from app.core.metrics.classification import ClassPredictions
from app.core.metrics.intervals import bootstrap, paired_differences
from app.features.encoders import CategoryEncoder
from app.registry.documents.metrics import Interval
from app.registry.documents.monitor import ColumnDrift, LiveMetric, MetricComparison, Monitor, Shadow
from app.registry.events import EventFilter
from app.registry.names import CHALLENGER
from app.registry.orm import Event
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.scoring.rows import RowReader
from app.tables.profile import Notice

DRIFT_SAMPLE = 20_000
MAX_LABELLED = 500_000
MIN_LABELLED_SHARE = 0.9


def monitor(window: EventFilter, registry: Registry) -> Monitor:
    model = registry.models.get(window.model)
    predictor = registry.files.load(model.file, Predictor)
    decisions = {name: registry.events.count(replace(window, decision=name)) for name in DECISIONS}
    events = sum(decisions.values())
    labelled = _Labelled(window, predictor, registry)
    reported = model.report.metrics
    estimates = bootstrap(labelled.predictions(labelled.scores)) if len(labelled.y) else {}
    features, score, sampled = _drift(replace(window, version=model.version), predictor, registry)
    return Monitor(
        model=model.name,
        version=model.version,
        since=_instant(window.since),
        until=_instant(window.until),
        events=events,
        decisions=decisions,
        labelled=labelled.count,
        metrics={name: LiveMetric(**own._asdict(), report=reported.get(name)) for name, own in estimates.items()},
        drift=features,
        score_drift=score,
        shadow=_shadow(window, labelled, registry),
        warnings=_warnings(events, labelled.count, sampled),
    )


class _Labelled:
    """The newest labelled events whose label is one of the live version's classes."""

    def __init__(self, window: EventFilter, predictor: Predictor, registry: Registry) -> None:
        selection, columns = (
            replace(window, labelled=True),
            (Event.label, Event.score, Event.shadow_version, Event.shadow_score),
        )
        rows = list(registry.events.scan(selection, *columns, most=MAX_LABELLED))
        self.count = len(rows) if len(rows) < MAX_LABELLED else registry.events.count(selection)
        labels, *figures = zip(*rows, strict=True) if rows else [()] * 4
        positive = predictor.positive
        truths = (
            {} if positive is None else {name: index == positive for index, name in enumerate(predictor.class_names)}
        )
        table = np.array([list(map(truths.get, labels)), *figures], np.float64)
        y, self.scores, self.shadow_versions, self.shadow_scores = table[:, ~np.isnan(table[0])]
        self.y: Ints = y.astype(np.intp)

    def predictions(self, scores: Floats, rows: Ints | slice = slice(None)) -> ClassPredictions:
        return ClassPredictions(
            np.column_stack([1 - scores[rows], scores[rows]]), self.y[rows], np.ones(len(self.y[rows])), 1
        )


def _drift(
    selection: EventFilter, predictor: Predictor, registry: Registry
) -> tuple[list[ColumnDrift], ColumnDrift | None, int]:
    events = registry.events.count(selection)
    sampled = list(registry.events.scan(selection, Event.row, Event.score, every=1 + events // DRIFT_SAMPLE))
    cells = RowReader(predictor.schema, len(sampled)).stored([row for row, _ in sampled])

    def figures(name: str, histogram: Histogram, values: Floats, unseen: int | None = None) -> ColumnDrift:
        unseen_rate = None if unseen is None or not len(values) else float(np.mean(values == unseen))
        return ColumnDrift(feature=name, **histogram.drift(values)._asdict(), unseen_rate=unseen_rate)

    features = [
        figures(feature.name, histogram, values, feature.unseen if isinstance(feature, CategoryEncoder) else None)
        for feature, histogram, values in zip(predictor.schema.features, predictor.histograms, cells.T, strict=True)
    ]
    scores = np.array([score for _, score in sampled], np.float64)
    return (
        features,
        figures("score", predictor.score_histogram, scores) if predictor.score_histogram else None,
        len(sampled),
    )


def _shadow(window: EventFilter, labelled: _Labelled, registry: Registry) -> Shadow | None:
    if (version := registry.models.registered(window.model).aliases.get(CHALLENGER)) is None:
        return None
    tried, scored = registry.events.shadow_counts(window, version)
    rows, contests = np.flatnonzero((labelled.shadow_versions == version) & ~np.isnan(labelled.shadow_scores)), {}
    if len(rows):
        live, challenger = (labelled.predictions(scores, rows) for scores in (labelled.scores, labelled.shadow_scores))
        ours, theirs = live.metrics(), challenger.metrics()
        contests = {
            name: MetricComparison(
                live=ours[name], challenger=theirs[name], difference=Interval(**difference._asdict())
            )
            for name, difference in paired_differences(challenger, live, None).items()
        }
    return Shadow(version=version, scored=scored, failed=tried - scored, labelled=len(rows), metrics=contests)


def _warnings(events: int, labelled: int, sampled: int) -> list[Notice]:
    warnings = []
    if sampled < MIN_ROWS:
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


def _instant(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
