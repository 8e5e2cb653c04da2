"""Which rows are too young to be sure of, since their labels may still be on the way.

They are left out even if they have a label already: bad news comes first, so those would be nearly all fraud.
"""

import math
from typing import NamedTuple

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.errors import InvalidInputError, quoted
from app.features.numeric_dates import DAY, find_notation, to_seconds
from app.registry.documents.training_request import TrainingRequest
from app.registry.documents.validation import Time, parse_duration
from app.tables.profile import Column, Notice
from app.tables.table import Series, Table
from app.training.checks import check_columns
from app.training.event_time import date_columns, find_event_time
from app.training.history.columns import find_time
from app.training.history.fitting import MAX_STRAY_STRETCH, STRAY_SHARE
from app.wording import age_text

ARRIVED_SHARE = 0.95  # by default a row is mature at the age by which this share of labels has come
_FIELD = "labels.legitimate_after"


class _Wait(NamedTuple):
    length: float
    source: str  # in words


def find_young_rows(
    request: TrainingRequest, table: Table, file: Table, file_rows: Ints, is_rest_negative: bool
) -> tuple[Bools, list[Notice]]:
    """`file_rows` gives each row's place in the file of labels, or -1."""
    nobody = np.zeros(table.profile.rows, bool)
    time = _event_time(request, table)
    wait = _requested_wait(request)
    gap = request.validation.gap if isinstance(request.validation, Time) else 0
    is_in_own_unit = not (request.history or wait) and not isinstance(gap, str) and gap > 0
    if time and is_in_own_unit:
        return _younger_than(_Wait(float(gap), "`validation.gap`"), time.values, _latest(time.values), False)
    if not (time and (request.history or _is_date(time.column) or find_time([time.column], table.profile.rows))):
        if request.labels and request.labels.legitimate_after:
            message = f"`{_FIELD}` needs each row's time as a date. Name its column in a `time` validation."
            raise InvalidInputError(message, code="no_event_time", field=_FIELD)
        remedy = "use `time` validation with a `gap`, or upload only rows that are old enough"
        return nobody, [_no_wait_warning(remedy)] if is_rest_negative else []

    times = _seconds(time)
    arrivals = _arrivals(file, file_rows, time)
    usual = max((_usual_wait(name, dates, times) for name, dates in arrivals.items()), default=None)
    if wait is None and is_rest_negative:
        wait = usual
    if wait is None and request.history:
        wait = _Wait(request.history.delay_seconds, "`history.label_delay`")
    if wait is None:
        return nobody, [_no_wait_warning(f'set `{_FIELD}`, such as "60d"')] if is_rest_negative else []

    # Labels that came after the table's end show that its rows have had that much longer.
    now = max(_latest(times), min(map(_latest, arrivals.values()), default=-math.inf))
    is_young, notices = _younger_than(wait, times, now, True)
    if is_rest_negative and usual and usual.length > wait.length + DAY:
        message = (
            f"Labels take longer than that: {age_text(usual.length, True)} is {usual.source}. "
            f"So some fraud counts as legitimate. Set `{_FIELD}` to that."
        )
        notices.append(Notice(code="immature_labels", message=message))
    return is_young, notices


def _event_time(request: TrainingRequest, table: Table) -> Series | None:
    name = request.history.time if request.history else None
    field = "history.time" if name else "validation.column"
    name = name or (request.validation_column if isinstance(request.validation, Time) else None)
    check_columns(field, [name], table.profile.by_name())
    reserved = (request.target, request.weight_column, request.history and request.history.label_time)
    name = name or find_event_time((c for c in table.profile.columns if c.name not in reserved), table.profile.rows)
    if name is None:
        return None
    [time] = table.series([name])
    return time if time.column.type in ("datetime", "number") and time.column.distinct else None


def _is_date(column: Column) -> bool:
    return column.type == "datetime" or find_notation(column) is not None


def _seconds(time: Series) -> Floats:
    notation = find_notation(time.column)
    return to_seconds(time.values, notation) if notation else time.values


def _requested_wait(request: TrainingRequest) -> _Wait | None:
    if request.labels and request.labels.legitimate_after:
        return _Wait(parse_duration(request.labels.legitimate_after) or 0.0, f"`{_FIELD}`")
    gap = request.validation.gap if isinstance(request.validation, Time) else 0
    if seconds := parse_duration(gap) if isinstance(gap, str) else request.history and gap:
        return _Wait(seconds, "`validation.gap`")  # with history, it is at least the label delay
    if request.history and "label_delay" in request.history.model_fields_set:
        return _Wait(request.history.delay_seconds, "`history.label_delay`")
    return None


def _arrivals(file: Table, file_rows: Ints, time: Series) -> dict[str, Floats]:
    """The file's dates that follow their events, for each event. A copy of the event's own date does not."""
    times = _seconds(time)
    arrivals = {}
    for column in date_columns(file.profile.columns):
        if _is_date(column) != _is_date(time.column):  # a count of seconds has no place in the calendar
            continue
        dates = np.append(_seconds(*file.series([column.name])), np.nan)[file_rows]
        lags = (dates - times)[~np.isnan(dates - times)]
        if len(lags) and np.quantile(lags, 0.75) >= DAY:
            arrivals[column.name] = dates
    return arrivals


def _usual_wait(name: str, dates: Floats, times: Floats) -> _Wait:
    """From the older half of the labelled events, since the younger ones' slow labels have not come yet."""
    is_known = ~np.isnan(dates - times)
    is_older = is_known & (times <= np.median(times[is_known]))
    days = math.ceil(np.quantile((dates - times)[is_older], ARRIVED_SHARE) / DAY)
    return _Wait(max(days, 1) * DAY, f"the age by which {ARRIVED_SHARE:.0%} of labels came, going by {quoted(name)}")


def _latest(times: Floats) -> float:
    """But for a stray time far beyond the others."""
    start, end, last = np.nanquantile(times, [STRAY_SHARE, 1 - STRAY_SHARE, 1], method="lower")
    return float(last if last - end <= MAX_STRAY_STRETCH * (end - start) else end)


def _younger_than(wait: _Wait, times: Floats, now: float, in_seconds: bool) -> tuple[Bools, list[Notice]]:
    is_young = ~(times <= now - wait.length)
    which = "have no time or are" if np.isnan(times).any() else "are"
    message = (
        f"{is_young.sum():,} rows {which} too young to be sure of, and were left out: "
        f"under {age_text(wait.length, in_seconds)}, which is {wait.source}."
    )
    if is_young.all():
        message = f"All {message} Upload a longer period, or set a shorter `{_FIELD}`."
        raise InvalidInputError(message, code="too_few_rows", field=_FIELD)
    return is_young, [Notice(code="young_rows", message=message)] if is_young.any() else []


def _no_wait_warning(remedy: str) -> Notice:
    message = (
        "Nothing says how late labels arrive, so even the newest rows count as legitimate. "
        f"If their labels may still come, {remedy}."
    )
    return Notice(code="immature_labels", message=message)
