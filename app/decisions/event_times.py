"""Which times an event may have."""

import time

from app.core.errors import InvalidInputError
from app.features.numeric_dates import DAY
from app.tables.parsing.datetimes import format_instant, parse_timestamp

MAX_SECONDS_AHEAD = DAY  # a local time that was sent without its zone is up to 14 hours ahead
EARLIEST = -6e10  # in the year 68


def read_event_time(at: str | float) -> float:
    """Seconds since 1970, from a request's `at`."""
    seconds = at if isinstance(at, float) else parse_timestamp(at)
    if seconds is None:
        raise InvalidInputError(
            "Give `at` as Unix time, or such as 2026-03-01T14:30:00Z.", code="wrong_type", field="at"
        )
    check_event_time(seconds, "at")
    return seconds


def check_event_time(seconds: float, field: str | None = None) -> None:
    """An event in the far future would stay out of every window, and outlast the retention."""
    now = time.time()
    if seconds > now + MAX_SECONDS_AHEAD:
        message = f"The event's time is over a day after {format_instant(now // 1)}, which is now. Is its unit right?"
        raise InvalidInputError(message, code="future_event", field=field)
    if not seconds >= EARLIEST:
        raise InvalidInputError("The event has no valid time.", code="missing_time", field=field)
