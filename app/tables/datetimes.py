"""Dates and times as people write them, read as seconds since 1970. No zone means UTC."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import get_args

from duckdb import DuckDBPyConnection
from duckdb.func import FunctionNullHandling
from duckdb.sqltypes import DOUBLE, VARCHAR

from app.core.arrays import Floats
from app.tables.duck import matches
from app.tables.profile import DateOrder

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_NAMES = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTHS = {name[:size]: number for number, name in enumerate(_NAMES, 1) for size in (3, 4, None)}
_ISO = re.compile(r"\d{4}-\d\d-\d\d(?:[T ]\d\d:?\d\d|$)")
_SPELT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s+)?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/.]|\.?\s+)"
    r"(?P<second>\d{1,2}|[a-z]{3,9})(?:st|nd|rd|th)?(?:[-/.]|[.,]?\s+)(?P<third>\d{1,4})"
    r"(?:(?:t|,?\s+(?:at\s+)?)(?P<hour>\d{1,2}):(?P<minute>\d\d)(?::(?P<seconds>[0-5]\d(?:\.\d+)?))?"
    r"\s*(?P<half>[ap]m)?\s*(?:z|utc|gmt)?(?:(?P<sign>[-+])(?P<hours>[01]\d):?(?P<minutes>[0-5]\d)?)?)?"
)
_EARLIEST, _LATEST = ((datetime(*day, tzinfo=UTC) - _EPOCH).total_seconds() for day in [(1, 1, 1), (9999, 12, 31)])
ORDERS: tuple[DateOrder, ...] = get_args(DateOrder)

LIKE_A_DATE = f"(?i){_ISO.pattern}.*|{_SPELT.pattern}".replace(r"\s", r"[\s\pZ]")  # as wide as Python's \s
# The commonest spellings, which DuckDB reads exactly as `read_instant` does, fifty times as fast.
PLAIN_ISO = r"[12]\d{3}-\d\d-\d\d([T ]([01]\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,9})?)?(Z|[-+][01]\d(:?[0-5]\d)?)?)?"
_YEAR_LAST = (
    r"(\d\d?/\d\d?/|\d\d?\.\d\d?\.)[12]\d{3}"
    r"( ([01]?\d|2[0-3])(:[0-5]\d){1,2}| (0?[1-9]|1[0-2])(:[0-5]\d){1,2} [AP]M)?"
)
_CLOCKS = (" %H:%M:%S", " %H:%M", "", " %I:%M:%S %p", " %I:%M %p")


def read_instant(text: str, order: DateOrder) -> float | None:
    """`order` matters only where the text leaves it open."""
    try:
        if _ISO.match(text):
            try:
                moment = datetime.fromisoformat(text)
                return _seconds(moment if moment.tzinfo else moment.replace(tzinfo=UTC))
            except ValueError:
                pass
        parts = _SPELT.fullmatch(text.lower())
        return _seconds(_spelt_moment(parts, order)) if parts else None
    except (ValueError, KeyError, OverflowError):
        return None


def instant_sql(text: str, order: DateOrder) -> str:
    """`read_instant` for a column, in a database that has been through `teach_instants`."""
    ways = {PLAIN_ISO: f"epoch_us(try_cast({text} AS TIMESTAMPTZ)) / 1e6"}
    if day := {"dmy": "%d/%m/%Y", "mdy": "%m/%d/%Y"}.get(order):
        ways[_YEAR_LAST] = f"epoch(try_strptime(replace({text}, '.', '/'), {[day + clock for clock in _CLOCKS]}))"
    ways[LIKE_A_DATE] = f"read_instant({text}, '{order}')"
    return f"CASE {' '.join(f'WHEN {matches(text, pattern)} THEN {way}' for pattern, way in ways.items())} END"


def teach_instants(database: DuckDBPyConnection) -> None:
    remembered = lru_cache(20_000)(read_instant)
    database.create_function(
        "read_instant",
        lambda text, order: remembered(text, order),
        [VARCHAR, VARCHAR],
        DOUBLE,
        null_handling=FunctionNullHandling.SPECIAL,
    )


def spell_instant(seconds: float) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().replace("+00:00", "Z")


def hour_and_weekday(seconds: Floats) -> tuple[Floats, Floats]:
    """In UTC. Monday is 0."""
    hours = seconds // 3600
    return hours % 24, (hours // 24 + 3) % 7


def _seconds(moment: datetime) -> float:
    return min(max((moment - _EPOCH).total_seconds(), _EARLIEST), _LATEST)


def _spelt_moment(parts: re.Match[str], order: DateOrder) -> datetime:
    first, second, third = pieces = parts.group("first", "second", "third")
    if first.isalpha():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    elif second.isalpha():
        order = "dmy"
    elif parts["mark"].isspace() or (parts["mark"] == "." and len(third) < 4 and len(first + second) < 4):
        raise ValueError("three numbers, or a version such as 1.2.10")
    day, month, year = (pieces[order.index(letter)] for letter in "dmy")
    if len(year) not in (2, 4):
        raise ValueError("not a year")
    full_year = int(year) if len(year) == 4 else 1969 + (int(year) - 69) % 100  # as POSIX reads %y
    hour = int(parts["hour"] or 0)
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "pm")
    month_number = _MONTHS[month] if month.isalpha() else int(month)
    moment = datetime(full_year, month_number, int(day), hour, int(parts["minute"] or 0), tzinfo=UTC)
    zone = timedelta(hours=int(parts["hours"] or 0), minutes=int(parts["minutes"] or 0))
    return moment + timedelta(seconds=float(parts["seconds"] or 0)) + (zone if parts["sign"] == "-" else -zone)
