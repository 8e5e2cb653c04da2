"""Dates and times as people write them, read as seconds since 1970. No zone means UTC.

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
from app.tables.parsing.zones import NAME, OFFSET, PLACE, read_zone
from app.tables.profile import DateOrder

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS = {name[:size]: number for number, name in enumerate(_NAMES, 1) for size in (3, 4, None)}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:?\d\d|$)")
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
_DAY = (
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/.]|\.?\s+)"
    r"(?P<second>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/.]|[.,]?\s+)(?P<third>\d{1,4})\.?"
)
_CLOCK = r"(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?\s*(?P<half>[ap]m)?"
_ZONE = rf"\s*(?:(?P<offset>{OFFSET})(?:\s+(?:{NAME})|\s*[(\[][^()]+[)\]])?|(?P<zone>{NAME}|{PLACE}))?"
_SPELT = re.compile(rf"{_WEEKDAY}{_DAY}(?:(?:[t:]|,?\s+(?:at\s+)?){_CLOCK}{_ZONE})?", re.IGNORECASE)
_CTIME = re.compile(
    rf"{_WEEKDAY}(?P<month>[a-z]{{3}})\s+(?P<day>\d\d?)\s+{_CLOCK}{_ZONE}\s(?P<year>\d{{4}})", re.IGNORECASE
)
_TIME = re.compile(_CLOCK + _ZONE, re.IGNORECASE)
_TIME_RANGE = re.compile(r"\d\d?:\d\d\s*-.*")  # 09:00-10:00 has no offset
_YEAR_FIRST = re.compile(r"(?P<year>(?:19|20)\d\d)[-/](?P<month>\d\d)")
_MONTH_FIRST = re.compile(r"(?P<month>\d\d?|[a-z]{3,9})(?:[-/]|\.?,?\s)(?P<year>(?:19|20)\d\d)", re.IGNORECASE)
_EARLIEST, _LATEST = ((datetime(*day, tzinfo=UTC) - _EPOCH).total_seconds() for day in [(1, 1, 1), (9999, 12, 31)])
ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)


def _for_sql(*patterns: re.Pattern[str]) -> str:
    either = "|".join(re.sub(r"\?P<\w+>", "?:", pattern.pattern) for pattern in patterns)
    return f"(?i){either}".replace(r"\s", r"[\s\pZ]")  # as wide as Python's \s


LIKE_A_DATE = _for_sql(re.compile(f"{_ISO.pattern}.*"), _SPELT, _CTIME)
LIKE_A_MONTH = _for_sql(_YEAR_FIRST, _MONTH_FIRST)
LIKE_A_TIME = _for_sql(_TIME)
LIKE_AN_INSTANT = f"{LIKE_A_DATE}|{LIKE_A_MONTH}|{LIKE_A_TIME}"
# The commonest spellings, which DuckDB reads exactly as `parse_instant` does, fifty times as fast.
PLAIN_ISO = r"[12]\d{3}-\d\d-\d\d([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?(Z|[-+][01]\d(:?[0-5]\d)?)?)?"
_YEAR_LAST = (
    r"(\d\d?/\d\d?/|\d\d?\.\d\d?\.)[12]\d{3}"
    r"( ([01]?\d|2[0-3])(:[0-5]\d){1,2}| (0?[1-9]|1[0-2])(:[0-5]\d){1,2} [AP]M)?"
)
_PLAIN_TIME = r"([01]\d|2[0-3])(:[0-5]\d){1,2}"
_CLOCKS = (" %H:%M:%S", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p")


def parse_instant(text: str, order: DateOrder, zones: str | None = None) -> float | None:
    """`order` matters only where the text leaves it open. `zones` is the read option."""
    try:
        if _ISO.match(text):
            try:
                moment = datetime.fromisoformat(text)
                return _seconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
            except ValueError:
                pass
        if parts := _SPELT.fullmatch(text):
            return _seconds(_at_time(_midnight(*_spelt_day(parts, order)), parts, zones))
        if parts := _CTIME.fullmatch(text):
            return _seconds(_at_time(_midnight(*parts.group("day", "month", "year")), parts, zones))
        if parts := _YEAR_FIRST.fullmatch(text) or _MONTH_FIRST.fullmatch(text):
            return _seconds(_midnight("1", *parts.group("month", "year")))
        if (parts := _TIME.fullmatch(text)) and not _TIME_RANGE.fullmatch(text):
            return _seconds(_at_time(_EPOCH, parts, zones)) % 86_400
    except (ValueError, KeyError, OverflowError):
        pass
    return None


def is_time_of_day(text: str) -> bool:
    return _TIME.fullmatch(text) is not None


def zone_name(text: str) -> str | None:
    """The name that stands in place of an offset."""
    parts = _SPELT.fullmatch(text) or _CTIME.fullmatch(text) or _TIME.fullmatch(text)
    return parts["zone"] if parts else None


def instant_sql(text: str, order: DateOrder, zones: str | None = None) -> str:
    """`parse_instant` for a column, in a database that has been through `register_instant_parser`."""
    ways = {PLAIN_ISO: f"epoch_us(try_cast({text} AS TIMESTAMPTZ)) / 1e6"}
    if day := {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y"}.get(order):
        ways[_YEAR_LAST] = f"epoch(try_strptime(replace({text}, '.', '/'), {[day + clock for clock in _CLOCKS]}))"
    ways[_PLAIN_TIME] = f"epoch(try_cast({text} AS TIME))"
    ways[LIKE_AN_INSTANT] = f"read_instant({text}, '{order}', {literal(zones or '')})"
    return f"CASE {' '.join(f'WHEN {matches(text, pattern)} THEN {way}' for pattern, way in ways.items())} END"


def register_instant_parser(database: DuckDBPyConnection) -> None:
    remembered = lru_cache(20_000)(parse_instant)
    database.create_function(
        "read_instant",
        lambda text, order, zones: remembered(text, order, zones),
        [VARCHAR, VARCHAR, VARCHAR],
        DOUBLE,
        null_handling=FunctionNullHandling.SPECIAL,
    )


def format_instant(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def hour_and_weekday(seconds: Floats) -> tuple[Floats, Floats]:
    """In UTC. Monday is 0."""
    hours = seconds // 3600
    return hours % 24, (hours // 24 + 3) % 7


def _seconds(moment: datetime) -> float:
    return min(max((moment - _EPOCH).total_seconds(), _EARLIEST), _LATEST)


def _spelt_day(parts: re.Match[str], order: DateOrder) -> list[str]:
    """Day, month and year."""
    first, second, _ = pieces = parts.group("first", "second", "third")
    if first.isalpha():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif second.isalpha():
        order = "dmy"
    elif parts["mark"].isspace():
        raise ValueError("three numbers")
    return [pieces[order.index(letter)] for letter in "dmy"]


def _midnight(day: str, month: str, year: str) -> datetime:
    if len(year) not in (2, 4):
        raise ValueError("not a year")
    full_year = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100  # as POSIX reads %y
    return datetime(full_year, _MONTHS[month.lower()] if month.isalpha() else int(month), int(day), tzinfo=UTC)


def _at_time(day: datetime, parts: re.Match[str], zones: str | None) -> datetime:
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"].lower() == "pm")
    written = parts["offset"] or parts["zone"]
    if (zone := read_zone(written, zones) if written else UTC) is None:
        raise ValueError("an unknown zone")
    moment = day.replace(hour=hour, minute=int(parts["minute"] or 0), tzinfo=zone)
    return moment + timedelta(seconds=float(parts["seconds"] or 0))
