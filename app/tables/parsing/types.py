"""Decides a text column's type from all of its cells."""

import re
from dataclasses import replace

from app.tables.duck import matches
from app.tables.options import ReadOptions
from app.tables.parsing.datetimes import (
    LIKE_A_DATE,
    LIKE_A_MONTH,
    LIKE_A_TIME,
    LIKE_AN_INSTANT,
    ORDERS,
    instant_sql,
    parse_instant,
    zone_name,
)
from app.tables.parsing.numbers import CODE, ERROR, is_numeral
from app.tables.parsing.staging import TextColumn
from app.tables.parsing.values import boolean_sql
from app.tables.profile import ColumnType

ID_NAME = re.compile(r"(?i:(^|[\W_])id$)|[a-z](Id|ID)$")
_IP_ADDRESS = r"(1?\d?\d|2[0-5]\d)(\.(1?\d?\d|2[0-5]\d)){3}"
DATES_TRIED = 200
_LIKE_A_VERSION = r"(\d\.\d\d?|\d\d\.\d)\.\d\d\.?"
_LIKE_A_SCORE = r"([1-9]\d?|0):[1-9]\d"
_LIKE_A_SEASON = "|".join(f"{year}[-/]{(year + 1) % 100:02}" for year in range(2000, 2012))
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TIME_WORDS = {"date", "datum", "day", "time", "hour", "clock", "at", "on", "zeit", "uhrzeit"}
_OTHER_WORDS = {
    "id",
    "no",
    "number",
    "ref",
    "version",
    "ver",
    "release",
    "build",
    "score",
    "ratio",
    "duration",
    "elapsed",
    "length",
}


def infer_type(column: TextColumn, options: ReadOptions) -> ColumnType:
    """A column with a few slips gets the type of its other cells, so that reading it names the first slip."""
    text = column.text
    is_flag = f"{boolean_sql(text)} IS NOT NULL"
    known, words, numerals, errors, instants = column.count(
        "true", matches(text, "(?i)true|false"), is_numeral(text), matches(text, ERROR), matches(text, LIKE_AN_INSTANT)
    )
    if not known:  # words such as NA and none are levels; nothing at all may as well be numbers
        [(filled,)] = column.cells.query(f"SELECT count({text}) FROM {column.cells.table}")
        return "category" if filled else "number"
    if words and _is_of_kind(column, is_flag):
        return "boolean"
    numbers = replace(column, is_numeric=bool(errors))
    may_be_numbers = numerals and not _holds_codes(numbers, known - errors)
    if errors == known or (may_be_numbers and (numerals + errors == known or _is_of_kind(numbers, is_numeral(text)))):
        return "number"
    if instants and (_holds_dates(column) or (instants == known and _holds_short_dates(column, known, options))):
        return "datetime"
    return "category"


def is_id(name: str, distinct: int, filled: int) -> bool:
    min_rows, min_share = (5, 0.9) if ID_NAME.search(name) else (20, 0.95)
    return distinct >= max(min_rows, min_share * filled)


def _holds_dates(column: TextColumn) -> bool:
    is_like_a_date = f"{matches(column.text, LIKE_A_DATE)} AND NOT {matches(column.text, _LIKE_A_VERSION)}"
    tried = column.some(is_like_a_date, DATES_TRIED)
    zones = _any_zones(tried)
    if all(parse_instant(cell, order, zones) is None for cell in tried for order in ORDERS):
        return False
    return _is_of_kind(column, f"{is_like_a_date} AND {_is_instant(column.text, zones)}")


def _holds_short_dates(column: TextColumn, known: int, options: ReadOptions) -> bool:
    """2023-01, 14:30 and 3.5.26 may be an id, a score and a version. So every cell must fit, and the name too."""
    text = column.text
    words = [word.lower() for word in _WORD.findall(column.name)]
    if _OTHER_WORDS.intersection(words[-1:]):
        return False
    is_named = bool(_TIME_WORDS.intersection(words))
    patterns = LIKE_A_MONTH, _LIKE_A_SEASON, LIKE_A_TIME, _LIKE_A_SCORE, LIKE_A_DATE
    months, seasons, times, scores, dates = column.count(*(matches(text, pattern) for pattern in patterns))
    is_likely = (
        (months == known and seasons < known)
        or (times == known and (scores < known or is_named))
        or (dates == known and (options.date_order or is_named))
    )
    if not is_likely:
        return False
    return not column.some(f"NOT {_is_instant(text, _any_zones(column.some('true', DATES_TRIED)))}", 1)


def _any_zones(cells: list[str]) -> str:
    """A value for `zones`. A time in an unknown zone is still a time, and reading it will ask for the zone."""
    return ",".join(f"{name}:UTC" for name in set(filter(None, map(zone_name, cells))))


def _is_instant(text: str, zones: str) -> str:
    return f"(coalesce({', '.join(instant_sql(text, order, zones) for order in ORDERS)}) IS NOT NULL)"


def _holds_codes(column: TextColumn, known: int) -> bool:
    text = column.text
    addresses, codes, marked, fractions = column.count(
        matches(text, _IP_ADDRESS),
        matches(text, CODE),
        matches(text, ".*[.,].*"),
        f"try_cast({text} AS DOUBLE) % 1 != 0",
    )
    # Whole numbers under a name like `merchant_id` identify things; their size means nothing.
    is_key = ID_NAME.search(column.name) and not (fractions and not column.some(f"NOT {is_numeral(text, '.')}", 1))
    return bool(is_key or addresses == known or (codes and not marked))


def _is_of_kind(column: TextColumn, is_understood: str) -> bool:
    """False if the other cells are too many to be slips, or are levels in their own right (4+, other)."""
    if not column.some(f"NOT ({is_understood})", 1):
        return True
    [(understood, strays, share, rarest)] = column.cells.query(
        f"""SELECT count(*) FILTER (fits), count(*) FILTER (NOT fits), sum(rows) FILTER (NOT fits) / sum(rows),
            min(rows) FILTER (NOT fits)
        FROM (SELECT {is_understood} AS fits, count(*) AS rows FROM {column.known} GROUP BY {column.text})"""
    )
    is_scale = understood + strays <= 20 and share >= 0.05 and rarest > 1
    is_slip = share <= 0.2 or strays == 1 < understood or (strays <= 5 and understood > 20)
    return bool(is_slip and not is_scale)
