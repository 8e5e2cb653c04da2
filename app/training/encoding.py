"""Chooses the encoders that go beyond a column's plain values, and connects those that learn to their learners."""

from array import array
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, islice

import numpy as np

from app.core.learnt.columns import ColumnLearner, Derived
from app.core.learnt.places import MAX_TARGETS, PlaceLearner, PlaceMeans
from app.core.learnt.screening import find_noise
from app.core.learnt.text import TextLearner, TextScores
from app.core.learnt.trend import MIN_SEASON_DAYS, Trend, TrendLearner
from app.core.model_selection.preparing import Preparation
from app.features.calendar import CalendarEncoder, DateDifference
from app.features.encoders import DatetimeEncoder, Encoder, JointEncoder, Output
from app.features.numeric_dates import DAY
from app.features.places import PlaceEncoder, find_places
from app.features.schema import Schema
from app.features.text import TextEncoder, n_grams
from app.tables.table import Series

MIN_TREND_DAYS = 28
MAX_DIFFERENCES = 6
MIN_TRACKING = 0.8  # the correlation from which a date moves on with the event time, as a due date does
MAX_TEXT_CLASSES = 128

Columns = Mapping[str, Series]


def enrich(schema: Schema, columns: Columns, classes: Sequence[str], time: str | None, *, is_log: bool) -> Schema:
    """For a supervised task. `time` is the column in which the model will meet later rows than these.

    In a log with history, the dates give no season or trend, so that nothing serves the model as a clock.
    """
    targets = tuple(classes) if len(classes) > 2 else ("",)
    dates = [f.name for f in schema.features if type(f) is DatetimeEncoder and not f.time_of_day]
    features: list[Encoder] = []
    for feature in schema.features:
        series = columns[feature.name]
        if series.column.type == "text" and len(classes) <= MAX_TEXT_CLASSES:
            features.append(replace(TextEncoder.fit(series), targets=targets))
        elif isinstance(feature, DatetimeEncoder) and feature.name in dates and not is_log:
            features.append(_calendar(feature, columns, time))
        else:
            features.append(feature)
    dates.sort(key=lambda name: name != time)
    joints: list[JointEncoder] = [DateDifference(*pair) for pair in islice(combinations(dates, 2), MAX_DIFFERENCES)]
    pairs = find_places(columns[name].column for name in schema.names)
    joints += [PlaceEncoder(*pair, targets=min(len(targets), MAX_TARGETS)) for pair in pairs]
    return Schema(tuple(features), tuple(joints))


def _calendar(feature: DatetimeEncoder, columns: Columns, time: str | None) -> DatetimeEncoder:
    seconds = columns[feature.name].values
    is_known = ~np.isnan(seconds)
    days = np.ptp(np.quantile(seconds[is_known], [0.005, 0.995])) / DAY if is_known.any() else 0
    if days < MIN_TREND_DAYS:
        return feature
    tracks_time = False
    if (
        time and time != feature.name and time in columns
    ):  # its difference from the event time says the same, and stays in range
        is_known &= ~np.isnan(columns[time].values)
        first, second = (values[is_known] - values[is_known][:1] for values in (seconds, columns[time].values))
        tracks_time = bool(first.any() and second.any() and np.corrcoef(first, second)[0, 1] > MIN_TRACKING)
    if tracks_time:
        return CalendarEncoder(**vars(feature))
    return CalendarEncoder(**vars(feature), has_season=bool(days >= MIN_SEASON_DAYS), trend=Trend())


def derived_columns(schema: Schema, columns: Columns, time: str | None) -> Derived | None:
    """None if there are none to learn or to screen."""
    groups = [schema.positions(outputs) for outputs in _doubtful(schema, time) if outputs]
    learners = _learners(schema, columns, time)
    return Derived(learners, partial(find_noise, groups)) if groups or learners else None


def _doubtful(schema: Schema, time: str | None) -> Iterator[list[Output]]:
    """The outputs that stand or fall together. The event time's hour and weekday always stay."""
    for feature in schema.features:
        outputs = feature.outputs
        if isinstance(feature, TextEncoder):
            yield from (outputs[:1], outputs[1:])
        elif isinstance(feature, CalendarEncoder):
            yield outputs[2:5] if feature.has_season else []
            if feature.name != time:
                yield from (outputs[:1], outputs[1:2], outputs[-1:] if feature.trend else [])
    yield from (joint.outputs for joint in schema.joints)


def _learners(schema: Schema, columns: Columns, time: str | None) -> list[ColumnLearner]:
    learners: list[ColumnLearner] = []
    for encoder in _learning(schema, time):
        if isinstance(encoder, TextEncoder):
            learners.append(_text_learner(schema, encoder, columns[encoder.name]))
        elif isinstance(encoder, PlaceEncoder):
            coordinates = np.array([schema.names.index(name) for name in (encoder.first, encoder.second)])
            learners.append(PlaceLearner(schema.positions(encoder.outputs), coordinates))
        else:
            learners.append(
                TrendLearner(schema.positions(encoder.outputs[-1:]), schema.positions(encoder.outputs[2:-1]))
            )
    return learners


def with_fitted(schema: Schema, preparation: Preparation, time: str | None) -> Schema:
    """The schema that new rows go through."""
    features = {feature.name: feature for feature in schema.features}
    joints = list(schema.joints)
    for encoder, fitted in zip(_learning(schema, time), preparation.fitted, strict=True):
        if isinstance(encoder, TextEncoder) and isinstance(fitted, TextScores):
            features[encoder.name] = replace(encoder, scores=fitted)
        elif isinstance(encoder, PlaceEncoder) and isinstance(fitted, PlaceMeans):
            joints[joints.index(encoder)] = replace(encoder, means=fitted)
        elif isinstance(encoder, CalendarEncoder) and isinstance(fitted, Trend):
            features[encoder.name] = replace(encoder, trend=fitted)
    return Schema(tuple(features.values()), tuple(joints), tuple(schema.outputs[i].name for i in preparation.blank))


def _learning(schema: Schema, time: str | None) -> Iterator[TextEncoder | CalendarEncoder | PlaceEncoder]:
    for encoder in (*schema.features, *schema.joints):
        is_trend = isinstance(encoder, CalendarEncoder) and encoder.name == time
        if isinstance(encoder, TextEncoder | PlaceEncoder) or (isinstance(encoder, CalendarEncoder) and is_trend):
            yield encoder


def _text_learner(schema: Schema, encoder: TextEncoder, series: Series) -> TextLearner:
    """Texts with the same n-grams, such as those that differ only in case, are one text."""
    numbers: dict[bytes, int] = {}
    text_of = series.map(lambda text: numbers.setdefault(array("i", n_grams(str(text))).tobytes(), len(numbers)))
    buckets = np.frombuffer(b"".join(numbers), np.int32)
    lengths = np.array([len(grams) // buckets.itemsize for grams in numbers], np.intp)
    return TextLearner(schema.positions(encoder.outputs[1:]), text_of, buckets, lengths)


def is_enriched(schema: Schema) -> bool:
    return bool(schema.joints) or any(isinstance(own, TextEncoder | CalendarEncoder) for own in schema.features)
