"""How a version's live rows and scores differ from those that it was trained on, in figures and in words."""

from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from app.core.arrays import Floats
from app.core.drift import Drift, Histogram, Shift
from app.core.errors import quoted
from app.features.encoders import CategoryEncoder, Encoder
from app.registry.documents.drift import ColumnDrift, DriftBin
from app.registry.events import EventFilter
from app.registry.orm import JsonText
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.scoring.rows import RowReader

MAX_DRIFT_ROWS = 6000
NEWEST_ROWS = 1000  # these are also tested alone, since a busy window would dilute a shift that has just begun
BLOCK_ROWS = 50  # of the sample, parsed at a time. Each may be as large as a `decide` body.
MIN_SHOWN_SHARE = 0.01  # of a single number, for a bin of its own


def measure_drift(
    selection: EventFilter, predictor: Predictor, registry: Registry
) -> tuple[list[ColumnDrift], ColumnDrift | None, int]:
    """Each feature's drift, the score's, and the size of the sample of events that they were measured on."""
    one_in = 1 + registry.events.count(selection) // MAX_DRIFT_ROWS
    sample = _read(selection, predictor, registry, one_in)
    newest = sample[:NEWEST_ROWS] if one_in == 1 else _read(selection, predictor, registry, 1, NEWEST_ROWS)
    return *compare_with_training(predictor, sample, newest), len(sample)


def compare_with_training(
    predictor: Predictor, sample: Floats, newest: Floats
) -> tuple[list[ColumnDrift], ColumnDrift | None]:
    """Both matrices have a row for each event, newest first, with its cells and then its score."""
    comparisons = 2 * sample.shape[1]

    def measure(position: int, feature: Encoder | None, histogram: Histogram) -> ColumnDrift:
        values, recent = sample[:, position].copy(), newest[:, position]
        if feature:
            (_, values), (feature, recent) = feature.watched(values), feature.watched(recent)
        return _column_drift(feature, histogram, values, recent, comparisons)

    pairs = zip(predictor.schema.features, predictor.histograms, strict=True)
    feature_drift = [measure(position, *pair) for position, pair in enumerate(pairs)]
    return feature_drift, measure(-1, None, predictor.score_histogram) if predictor.score_histogram else None


def _read(
    selection: EventFilter, predictor: Predictor, registry: Registry, one_in: int, limit: int | None = None
) -> Floats:
    events = registry.events.sample(selection, one_in, limit)
    reader = RowReader(predictor.schema, BLOCK_ROWS)
    matrix = array("d")  # grows in place, where joining blocks would hold every cell twice
    while block := list(islice(events, BLOCK_ROWS)):
        cells = reader.read_stored([_with_features(row, features) for row, features, _ in block])
        matrix.frombytes(np.column_stack([cells, [score for _, _, score in block]]).tobytes())
    return np.asarray(matrix).reshape(-1, len(predictor.schema.features) + 1)


def _with_features(row: JsonText, features: JsonText | None) -> JsonText:
    """Joins two JSON objects."""
    return row if features in (None, "{}") else f"{row[:-1]},{str(features)[1:]}"


def _column_drift(
    feature: Encoder | None, histogram: Histogram, values: Floats, newest: Floats, comparisons: int
) -> ColumnDrift:
    """`feature` is None for the score."""

    def compare(own: Floats) -> _Comparison:
        binned = histogram.with_rare_levels(own, feature.unseen) if isinstance(feature, CategoryEncoder) else histogram
        return _Comparison(feature, binned, own, binned.drift(own, comparisons))

    shown = whole = compare(values)
    events = "events"
    if not whole.drift.alarm and len(values) > len(newest) and (recent := compare(newest)).drift.alarm:
        # A column such as the hour is one-sided in any short run of events, and so in the window's older ones too.
        older = values[(len(values) + len(newest)) // 2 :]
        if not any(compare(run).drift.alarm for run in np.array_split(older, 1 + len(older) // NEWEST_ROWS)):
            shown = recent
            events = f"the newest {len(newest):,} events"
    alarm = shown.drift.alarm
    has_levels = isinstance(feature, CategoryEncoder) and len(values)
    return ColumnDrift(
        feature=feature.name if feature else "score",
        psi=whole.drift.psi,
        drifted=alarm is not None,
        message=shown.message(alarm, events) if alarm else None,
        missing_rate=whole.drift.actual[-1],
        training_missing_rate=whole.drift.expected[-1],
        unseen_rate=whole.drift.actual[-3] if has_levels else None,  # its code is the last edge
        bins=shown.bins(),
    )


@dataclass(frozen=True)
class _Comparison:
    """Puts one column's drift in the user's terms."""

    feature: Encoder | None
    histogram: Histogram
    values: Floats
    drift: Drift

    def message(self, shift: Shift, events: str) -> str:
        subject = quoted(self.feature.name) if self.feature else "The score"
        label = self._label(shift.bins, quoted)
        bound = "at most" if shift.actual > shift.expected else "at least"
        expected = f"{bound} {_percent(shift.expected)}" if shift.expected > 1e-9 else "none"
        message = f"{subject} is {label} in {_percent(shift.actual)} of {events}, against {expected} in training."
        if shift.actual > shift.expected and label.startswith(("above", "below", "at ")):
            inside = np.isin(self.histogram.bins(self.values), shift.bins)
            message += f" The median of those is {_number(np.median(self.values[inside]))}."
        return message

    def bins(self) -> list[DriftBin]:
        expected = self.drift.expected.tolist()
        actual = self.drift.actual.tolist()
        shares = ((bins, sum(expected[i] for i in bins), sum(actual[i] for i in bins)) for bins in self._shown_bins())
        return [
            DriftBin(label=self._label(bins), training_share=training, live_share=live)
            for bins, training, live in shares
            if training > 0 or live > 0
        ]

    def _shown_bins(self) -> Iterator[range]:
        missing = len(self.drift.expected) - 1
        if self.histogram.is_category:
            yield from (range(own, own + 1) for own in [*range(1, missing, 2), 0, missing])
            return
        is_common = np.fmax(self.drift.expected, self.drift.actual) >= MIN_SHOWN_SHARE
        for edge in range(1, missing, 2):
            yield from (
                [range(edge - 1, edge), range(edge, edge + 1)] if is_common[edge] else [range(edge - 1, edge + 1)]
            )
        yield from (range(missing - 1, missing), range(missing, missing + 1))

    def _label(self, bins: range, spell: Callable[[str], str] = str) -> str:
        edges = self.histogram.edges
        first, last = bins[0], bins[-1]
        if first > 2 * len(edges):
            return "missing"
        if self.feature and self.histogram.is_category:
            levels = self.feature.outputs[0].levels
            codes = [int(edges[first // 2])] if first else np.setdiff1d(np.arange(len(levels)), edges).tolist()
            if len(codes) != 1:
                return "a rare level"
            return "a new level" if codes[0] == len(levels) else spell(levels[codes[0]])
        if first == last and first % 2:
            return _number(edges[first // 2])
        is_used = np.fmax(self.drift.expected, self.drift.actual)[:-1] > 0
        bounds = []
        if is_used[:first].any():
            bounds.append(f"{'at least' if first % 2 else 'above'} {_number(edges[(first - 1) // 2])}")
        if is_used[last + 1 :].any():
            bounds.append(f"{'at most' if last % 2 else 'below'} {_number(edges[last // 2])}")
        return " and ".join(bounds) or "present"


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:,.5g}"


def _percent(share: float) -> str:
    return f"{share:.1%}".replace(".0%", "%")
