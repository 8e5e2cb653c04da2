"""Finds the limits of a table's numbers, and tames the wild values beyond them, such as one 999999 among ages.

The training rows and the served model go through the same stage, so the report measures what is served.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from app.core.arrays import Ints
from app.core.errors import quoted
from app.core.ranges import MAX_WILD_SHARE, Bulk, RangeStage
from app.core.sample import Sample
from app.features.calendar import DateDifference
from app.features.encoders import NumberEncoder
from app.scoring.ranges import NumberRange, RangeCheck
from app.tables.parsing.values import to_text
from app.tables.profile import Notice
from app.tables.table import Series
from app.training.data import TrainingData
from app.training.targets import SUPERVISED_TASKS

BULK_ROWS = 5000  # bounds the sorting
ASCENDING_REACH = 3  # a column that the rows are ordered by may be a clock, which will run on
EXTREME_TARGET = 1.5  # times the distance from the median that nearly all targets stay within
MAX_WARNINGS = 5


class FittedRange(NamedTuple):
    limits: NumberRange
    wild_rows: Ints


def fit_ranges(data: TrainingData) -> list[FittedRange]:
    """For each plain number that callers send, but the time. Without a target there are none: odd rows are sought."""
    if data.sample.task not in SUPERVISED_TASKS:
        return []
    exempt = {data.later_by, *(data.history.feature_names if data.history else ())}
    names = [own.name for own in data.schema.features if type(own) is NumberEncoder and own.name not in exempt]
    trusted_rows = _extreme_target_rows(data.sample)
    return [fitted for name in names if (fitted := _fit_range(data.columns[name], trusted_rows))]


def range_stage(data: TrainingData, ranges: list[FittedRange]) -> RangeStage | None:
    """In a regression, a number is held at its limits. If training had wild values of it, those beyond are missing.

    A probability is bounded as it is, and a huge amount must not pass for an unknown one. So a classifier only holds
    a number at its limits, and only if it had wild values.
    """
    is_regression = data.sample.task == "regression"
    wild = [own.limits for own in ranges if len(own.wild_rows)]
    held = [own.limits for own in ranges] if is_regression else wild
    differences = [own.outputs for own in data.schema.joints if is_regression and isinstance(own, DateDifference)]
    if not (held or differences):
        return None
    check = RangeCheck(data.schema, held)
    further_outputs = (0, len(data.schema.outputs) - len(data.schema.features))
    lows = np.pad(check.lows, further_outputs, constant_values=-np.inf)
    highs = np.pad(check.highs, further_outputs, constant_values=np.inf)
    for [position] in map(data.schema.positions, differences):
        days = data.sample.x[:, position]
        if bulk := Bulk.of(days[:: 1 + len(days) // BULK_ROWS]):
            reach = bulk.reach(float(np.nanmax(np.abs(days - bulk.centre))))
            lows[position], highs[position] = bulk.centre - reach, bulk.centre + reach
    is_wild = np.isin(data.schema.names, [own.name for own in wild])
    return RangeStage(lows, highs, np.pad(is_wild, further_outputs) if is_regression and wild else None)


def with_wild_values_tamed(data: TrainingData) -> TrainingData:
    """Its `columns` keep the values as they were."""
    ranges = [own for own in fit_ranges(data) if len(own.wild_rows)]
    stage = range_stage(data, ranges) if ranges else None
    if stage is None:
        return data
    sample = data.sample.with_x(data.sample.map_blocks(stage.transform))
    return replace(data, sample=sample, warnings=[*data.warnings, *islice(_warnings(data, ranges), MAX_WARNINGS)])


def _fit_range(series: Series, trusted_rows: Ints) -> FittedRange | None:
    column = series.column
    values = series.values
    bulk = Bulk.of(values[:: 1 + len(values) // BULK_ROWS])
    if bulk is None:
        return None
    # The profile has the extremes, which spares most columns a pass over their rows.
    farthest = max(abs(float(end) - bulk.centre) for end in (column.min or 0, column.max or 0))
    may_be_wild = farthest > bulk.reach(bulk.distance)
    if may_be_wild:
        farthest = bulk.farthest_tame(values, values[trusted_rows])
    reach = bulk.reach(farthest) * (ASCENDING_REACH if column.ascending else 1)
    low, high = bulk.centre - reach, bulk.centre + reach
    wild_rows = np.flatnonzero((values < low) | (values > high)) if may_be_wild else np.arange(0)
    return FittedRange(NumberRange(column.name, low, high), wild_rows)


def _extreme_target_rows(sample: Sample) -> Ints:
    """Their features are real however large, as the size of a huge order is whose total is huge too."""
    if sample.classes:
        return np.arange(0)
    distances = np.abs(sample.y - np.median(sample.y))
    usual = np.quantile(distances, 1 - 2 * MAX_WILD_SHARE, method="lower")
    return np.flatnonzero(distances > EXTREME_TARGET * usual)


def _warnings(data: TrainingData, ranges: list[FittedRange]) -> Iterator[Notice]:
    for limits, rows in ranges:
        value = to_text(float(data.columns[limits.name].values[rows[0]]))
        others = f", as do {len(rows) - 1:,} more" if len(rows) > 1 else ""
        message = (
            f"Row {data.file_rows[rows[0]]} (counted from 0) has a value in {quoted(limits.name)} far from the rest "
            f"({value}){others}. Values below {limits.low:.6g} or above {limits.high:.6g} count as "
            f"{'those limits' if data.labels else 'missing'}, in training and in prediction. Check for a mistake."
        )
        yield Notice(code="outlier", message=message)
