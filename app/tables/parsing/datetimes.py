"""Dates and times as people write them, parsed to instants: seconds since 1970. No zone means UTC.

A month is read as its first day, and a time of day as that time on 1 January 1970.
"""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import get_args

from duckdb import DuckDBPyConnection
from duckdb.func import FunctionNullHandling
from duckdb.sqltypes import DOUBLE, VARCHAR

from app.core.arrays import Floats
from app.tables.duck import literal, matches
from app.tables.parsing.zones import ZONE_NAME, ZONE_OFFSET, ZONE_PLACE, parse_zone
from app.tables.profile import DateOrder

ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)
SECONDS_PER_DAY = 86_400
MAX_CACHED_INSTANTS = 20_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MIN_INSTANT = (datetime(1, 1, 1, tzinfo=UTC) - _EPOCH).total_seconds()
_MAX_INSTANT = (datetime(9999, 12, 31, tzinfo=UTC) - _EPOCH).total_seconds()
_MONTH_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:size]: number for number, name in enumerate(_MONTH_NAMES, 1) for size in (3, 4, None)}

# The parts of a date and a time.
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"  # "Sunday, ", or nothing
_MONTH_NAME = "[a-z]{3,9}"  # Mar, September
_ORDINAL = "(?:st|nd|rd|th)?"
_FIRST_PART = rf"(?P<first>\d{{1,4}}|{_MONTH_NAME}){_ORDINAL}(?P<separator>[-/.]|\.?\s+)"  # "13/", "2026. ", "March "
_SECOND_PART = rf"(?P<second>\d{{1,2}}|{_MONTH_NAME}){_ORDINAL}(?:[-/.]|[.,]?\s+)"  # "04/", "Mar-", "2nd, "
_THIRD_PART = r"(?P<third>\d{1,4})\.?"  # "2026", "19."
_DATE = _FIRST_PART + _SECOND_PART + _THIRD_PART
_YEAR = r"(?P<year>(?:19|20)\d\d)"
_BEFORE_CLOCK = r"(?:[t:]|,?\s+(?:at\s+)?)"  # "T", ":", ", ", " at "
_SECONDS = r"(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"  # ":59.5", or nothing
_CLOCK = rf"(?P<hour>\d{{1,2}}):(?P<minute>\d\d){_SECONDS}\s*(?P<am_pm>[ap]m)?"  # 14:30:00, 2:30 PM
_ZONE_REMARK = rf"(?:\s+(?:{ZONE_NAME})|\s*[(\[][^()]+[)\]])?"  # after an offset: " CST", " (CET)", "[Europe/Paris]"
_ZONE = rf"\s*(?:(?P<offset>{ZONE_OFFSET}){_ZONE_REMARK}|(?P<zone>{ZONE_NAME}|{ZONE_PLACE}))?"  # +01:00, PST, nothing

# The forms that `parse_instant` reads.
_ISO_START = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:?\d\d|$)")  # 2026-03-01, 2026-03-01T14:00
_DATE_AND_TIME = re.compile(  # 13/04/26, "Sun, 01 Mar 2026 14:00:00 GMT"
    rf"{_WEEKDAY}{_DATE}(?:{_BEFORE_CLOCK}{_CLOCK}{_ZONE})?", re.IGNORECASE
)
_CTIME = re.compile(  # Sun Mar 01 14:00:00 +0000 2026
    rf"{_WEEKDAY}(?P<month>[a-z]{{3}})\s+(?P<day>\d\d?)\s+{_CLOCK}{_ZONE}\s(?P<year>\d{{4}})", re.IGNORECASE
)
_YEAR_MONTH = re.compile(rf"{_YEAR}[-/](?P<month>\d\d)")  # 2023-01
_MONTH_YEAR = re.compile(rf"(?P<month>\d\d?|{_MONTH_NAME})(?:[-/]|\.?,?\s){_YEAR}", re.IGNORECASE)  # 01/2023, Jan 2023
_TIME = re.compile(_CLOCK + _ZONE, re.IGNORECASE)  # 14:30, 2:30 PM PST
_TIME_RANGE = re.compile(r"\d\d?:\d\d\s*-.*")  # 09:00-10:00, which is not a time with an offset


def _to_sql_pattern(*patterns: re.Pattern[str]) -> str:
    """One pattern for DuckDB that matches any of these, in any case."""
    alternatives = "|".join(re.sub(r"\?P<\w+>", "?:", pattern.pattern) for pattern in patterns)
    return f"(?i){alternatives}".replace(r"\s", r"[\s\pZ]")  # as wide as Python's \s


# These test only the form: 31/31/2026 is like a date.
LIKE_A_DATE = _to_sql_pattern(re.compile(f"{_ISO_START.pattern}.*"), _DATE_AND_TIME, _CTIME)
LIKE_A_MONTH = _to_sql_pattern(_YEAR_MONTH, _MONTH_YEAR)
LIKE_A_TIME = _to_sql_pattern(_TIME)
LIKE_AN_INSTANT = f"{LIKE_A_DATE}|{LIKE_A_MONTH}|{LIKE_A_TIME}"

# The most common forms, which DuckDB reads exactly as `parse_instant` does, fifty times as fast.
_ISO_CLOCK = r"([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?"  # 14:00, 14:00:59.5
_ISO_OFFSET = r"(Z|[-+][01]\d(:?[0-5]\d)?)"  # Z, +02:00
PLAIN_ISO = rf"[12]\d{{3}}-\d\d-\d\d([T ]{_ISO_CLOCK}{_ISO_OFFSET}?)?"  # 2026-03-01T14:00:00Z
_CLOCK_24 = r"([01]?\d|2[0-3])(:[0-5]\d){1,2}"  # 9:15, 14:30:00
_CLOCK_12 = r"(0?[1-9]|1[0-2])(:[0-5]\d){1,2} [AP]M"  # 2:30 PM
_YEAR_LAST = rf"(\d\d?/\d\d?/|\d\d?\.\d\d?\.)[12]\d{{3}}( {_CLOCK_24}| {_CLOCK_12})?"  # 13.4.2026, 4/13/2026 2:30 PM
_PLAIN_TIME = r"([01]\d|2[0-3])(:[0-5]\d){1,2}"  # 09:15:00
_DATE_FORMATS = {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y"}
_CLOCK_FORMATS = (" %H:%M:%S", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p")


def parse_instant(text: str, order: DateOrder, zones: str | None = None) -> float | None:
    """Seconds since 1970, or None if the text is no valid date or time.

    `order` matters only where the text leaves it ambiguous. `zones` is the read option.
    """
    try:
        if _ISO_START.match(text):
            try:
                moment = datetime.fromisoformat(text)
                return _to_seconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
            except ValueError:
                pass  # it may end in a zone's name
        if match := _DATE_AND_TIME.fullmatch(text):
            midnight = _midnight(*_day_month_year(match, order))
            return _to_seconds(_with_time(midnight, match, zones))
        if match := _CTIME.fullmatch(text):
            midnight = _midnight(match["day"], match["month"], match["year"])
            return _to_seconds(_with_time(midnight, match, zones))
        if match := _YEAR_MONTH.fullmatch(text) or _MONTH_YEAR.fullmatch(text):
            return _to_seconds(_midnight("1", match["month"], match["year"]))
        match = _TIME.fullmatch(text)
        if match and not _TIME_RANGE.fullmatch(text):
            return _to_seconds(_with_time(_EPOCH, match, zones)) % SECONDS_PER_DAY
    except (ValueError, KeyError, OverflowError):
        pass
    return None


def parse_timestamp(text: str) -> float | None:
    """`parse_instant` for a request, where the year must come first."""
    return parse_instant(text, "ymd") if text[:4].isdigit() else None


def is_time_of_day(text: str) -> bool:
    return _TIME.fullmatch(text) is not None


def zone_name(text: str) -> str | None:
    """The zone that a time gives by name or place, such as CST. None if it gives an offset, or no zone."""
    match = _DATE_AND_TIME.fullmatch(text) or _CTIME.fullmatch(text) or _TIME.fullmatch(text)
    return match["zone"] if match else None


def instant_sql(text: str, order: DateOrder, zones: str | None = None) -> str:
    """SQL that does `parse_instant` for the expression `text`. The database needs `register_instant_parser`."""
    parsers = {PLAIN_ISO: f"epoch_us(try_cast({text} AS TIMESTAMPTZ)) / 1e6"}
    if order in _DATE_FORMATS:
        formats = [_DATE_FORMATS[order] + clock for clock in _CLOCK_FORMATS]
        parsers[_YEAR_LAST] = f"epoch(try_strptime(replace({text}, '.', '/'), {formats}))"
    parsers[_PLAIN_TIME] = f"epoch(try_cast({text} AS TIME))"
    parsers[LIKE_AN_INSTANT] = f"parse_instant({text}, '{order}', {literal(zones or '')})"
    cases = " ".join(f"WHEN {matches(text, pattern)} THEN {parser}" for pattern, parser in parsers.items())
    return f"CASE {cases} END"


def register_instant_parser(database: DuckDBPyConnection) -> None:
    """Makes `parse_instant` an SQL function."""
    cached = lru_cache(MAX_CACHED_INSTANTS)(parse_instant)
    database.create_function(
        "parse_instant",
        lambda text, order, zones: cached(text, order, zones),
        [VARCHAR, VARCHAR, VARCHAR],
        DOUBLE,
        null_handling=FunctionNullHandling.SPECIAL,
    )


def to_datetime(seconds: float) -> datetime:
    return _EPOCH + timedelta(seconds=seconds)


def format_instant(seconds: float) -> str:
    """ISO 8601 in UTC, such as 2026-03-01T14:00:00Z."""
    return to_datetime(seconds).isoformat().replace("+00:00", "Z")


def hour_and_weekday(seconds: Floats) -> tuple[Floats, Floats]:
    """Both are in UTC, and Monday is 0."""
    hours = seconds // 3600
    return hours % 24, (hours // 24 + 3) % 7  # 1970 began on a Thursday


def _to_seconds(moment: datetime) -> float:
    """Clipped to what `format_instant` can write."""
    return min(max((moment - _EPOCH).total_seconds(), _MIN_INSTANT), _MAX_INSTANT)


def _day_month_year(match: re.Match[str], order: DateOrder) -> list[str]:
    """Sorts the three parts of `_DATE`. A month's name or a leading four-digit year overrides `order`."""
    parts = match.group("first", "second", "third")
    if parts[0].isalpha():
        order = "mdy"
    elif len(parts[0]) == 4:
        order = "ymd"
    elif parts[1].isalpha():
        order = "dmy"
    elif match["separator"].isspace():
        raise ValueError("three numbers with spaces between them are not a date")
    return [parts[order.index(letter)] for letter in "dmy"]


def _midnight(day: str, month: str, year: str) -> datetime:
    if len(year) not in (2, 4):
        raise ValueError("not a year")
    full_year = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100  # as POSIX reads %y
    month_number = _MONTH_NUMBERS[month.lower()] if month.isalpha() else int(month)
    return datetime(full_year, month_number, int(day), tzinfo=UTC)


def _with_time(midnight: datetime, match: re.Match[str], zones: str | None) -> datetime:
    """That day at the time and in the zone that `_CLOCK` and `_ZONE` matched, if they did."""
    hour = int(match["hour"] or 0)
    if match["am_pm"]:
        hour = hour % 12 + 12 * (match["am_pm"].lower() == "pm")
    zone_text = match["offset"] or match["zone"]
    zone = parse_zone(zone_text, zones) if zone_text else UTC
    if zone is None:
        raise ValueError("an unknown zone")
    moment = midnight.replace(hour=hour, minute=int(match["minute"] or 0), tzinfo=zone)
    return moment + timedelta(seconds=float(match["seconds"] or 0))
