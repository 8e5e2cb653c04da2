"""Which column says when each row happened. A table that has one is validated on later rows."""

import re
from collections.abc import Iterable
from enum import IntEnum

from app.tables.parsing.datetimes import parse_instant
from app.tables.profile import Column

DAY = 86_400
MAX_MISSING = 0.2  # a date that more rows lack belongs to something that may follow, such as a refund
MIN_DISTINCT = 6  # enough for the default folds
MIN_TICKS = 1000  # in a sorted column of elapsed seconds; a table sorted by some duration has fewer
# Between the quartiles. Birth dates spread wider, so a column that does must be named or sorted like a log's time.
MAX_SPREAD = 6 * 365 * DAY
MAX_OWNER_SPREAD = 180 * DAY  # sign-ups this close together are the events themselves

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NEVER = re.compile(r"birth|expir|\b(dob|bday|born|geb|naiss|nacim|nasc|exp\b|valid\b|until|due\b|deadline|last|prev)")
_EVENT = re.compile(
    r"\b(paid|pay|tx|txn|trans|order|event|purchas|sale|sold|auth|decided|trade|game|match|claim|book|invoice|occur)"
)
_OWNER = re.compile(
    r"\b(account|acct|customer|user|card|member|merchant|sign|regist|join|open|hire|since|first|issue|found)"
)
_AFTERMATH = re.compile(
    r"\b(chargeback|refund|disput|label|resol|clos|settl|post|updat|modif|ship|deliver|review|export|load|report)"
)
_CLOCK = re.compile(r"\b(time|timestamp|datetime|date|datum|day|month|ts|dt|ds|epoch|unix|unixtime|at|on|created)\b")
# Numbers that are dates of about 2000 to 2060, with the seconds in their unit.
_NUMERIC_DATES = [
    *((0.94e9 * scale, 2.9e9 * scale, 1 / scale) for scale in (1, 1e3, 1e6, 1e9)),  # Unix time
    (20_000_101, 20_601_231, 365 * DAY / 10_000),  # 20260301
    (36_500, 58_500, DAY),  # a spreadsheet's day count
]


class Rank(IntEnum):
    """What a column's name speaks of, the likeliest event time first."""

    EVENT = 0  # paid_at
    NEUTRAL = 1  # timestamp
    AFTERMATH = 2  # settled_on
    OWNER = 3  # account_opened


def find_event_time(columns: Iterable[Column], rows: int) -> str | None:
    """Of several, the best named. Then the narrowest: dates of an account's life reach further than the log does."""
    candidates = [column for column in columns if column.missing <= MAX_MISSING * rows and _may_be_event_time(column)]
    best = min(candidates, key=lambda c: (c.distinct < MIN_DISTINCT, _rank(c.name), _spread(c)), default=None)
    return best.name if best else None


def _may_be_event_time(column: Column) -> bool:
    words, spread = _words(column.name), _spread(column)
    if not spread or _NEVER.search(words) or (column.type == "number" and not _CLOCK.search(words)):
        return False
    if column.type == "datetime" and "1970" <= str(column.min) <= str(column.max) < "1970-01-02":
        return False  # times of day
    if _rank(column.name) == Rank.OWNER:
        return spread <= MAX_OWNER_SPREAD
    is_plainly_named = _rank(column.name) == Rank.EVENT or all(map(_CLOCK.fullmatch, words.split() or [""]))
    return spread <= MAX_SPREAD or is_plainly_named or column.ascending


def _rank(name: str) -> Rank:
    words = _words(name)
    if _AFTERMATH.search(words):
        return Rank.AFTERMATH
    if _EVENT.search(words) and "first" not in words:
        return Rank.EVENT
    return Rank.OWNER if _OWNER.search(words) else Rank.NEUTRAL


def _words(name: str) -> str:
    """`TX_DATETIME` gives "tx datetime", and `paidAt` "paid at"."""
    return " ".join(_WORD.findall(name)).lower()


def _spread(column: Column) -> float:
    """In seconds; zero for a column that holds no times."""
    if column.type not in ("datetime", "number") or column.min is None or column.max is None or column.counter:
        return 0.0
    if column.type == "datetime":
        low, high = (parse_instant(str(end), "ymd") or 0.0 for end in (column.min, column.max))
        unit = 1.0
    else:
        low, high = float(column.min), float(column.max)
        is_elapsed = column.ascending and column.distinct >= MIN_TICKS
        unit = next((unit for start, end, unit in _NUMERIC_DATES if start <= low <= high <= end), float(is_elapsed))
    return unit * ((high - low) / 2 if column.spread is None else column.spread)  # an older profile has no spread
