"""Infers a column's type from all of its cells."""

import re
from collections.abc import Collection
from dataclasses import replace
from itertools import pairwise

from app.tables.duck import literal, matches
from app.tables.options import ReadOptions
from app.tables.parsing.datetimes import (
    LIKE_A_DATE,
    LIKE_A_MONTH,
    LIKE_A_TIME,
    LIKE_AN_INSTANT,
    ORDERS,
    instant_sql,
    parse_instant,
    to_datetime,
    zone_name,
)
from app.tables.parsing.numbers import ERROR, NUMERIC_CODE, is_numeral_sql
from app.tables.parsing.staging import TextColumn
from app.tables.parsing.values import boolean_sql
from app.tables.profile import ColumnType, DateOrder

SAMPLE_DATES = 200
MAX_TYPO_SHARE = 0.2
MAX_TYPOS = 5  # distinct texts, however often each occurs
MAX_SCALE_LEVELS = 20
MIN_SCALE_SHARE = 0.05
MIN_TEXTS = 50  # a column of fewer is a category
MIN_PATTERNS = 10
MIN_WORDY_SHARE = 0.4

# A word beside something else, as in a sentence or a card's descriptor; an e-mail address; or a script with no spaces.
WORDY = r"[\pL\pM]{3}\S*[\s*]+\S|\S[\s*]+[\pL\pM]{3}|\S@\S+\.\pL|[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}]{5}"

ID_NAME = re.compile(r"(?i:(^|[\W_])id$)|[a-z](Id|ID)$")  # id, card_id, cardId
_OCTET = r"(1?\d?\d|2[0-5]\d)"
_IP_ADDRESS = rf"{_OCTET}(\.{_OCTET}){{3}}"  # 192.168.100.200 would pass for a number with thousands marks

# Forms that dates and times share with other things.
_LIKE_A_VERSION = r"(\d\.\d\d?|\d\d\.\d)\.\d\d\.?"  # 3.5.26, 13.5.26
_LIKE_A_SCORE = r"([1-9]\d?|0):[1-9]\d"  # 21:15
_LIKE_A_SEASON = "|".join(f"{year}[-/]{(year + 1) % 100:02}" for year in range(2000, 2012))  # 2009-10
_DOTTED_DAY = r"^\d\d?\.\d\d?\.\d{2,4}"  # the start of "3.5.26 14:30"

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")  # callDuration and CALL_DURATION have two each
_TIME_WORDS = {"date", "datum", "day", "time", "hour", "clock", "at", "on", "zeit", "uhrzeit"}
_ID_WORDS = {"id", "no", "number", "ref"}
_VERSION_WORDS = {"version", "ver", "release", "build"}
_QUANTITY_WORDS = {"score", "ratio", "duration", "elapsed", "length"}


def infer_type(column: TextColumn, options: ReadOptions) -> ColumnType:
    """A column with a few typos gets the type of its other cells, so that parsing it names the first typo.

    Ids come back as categories. `is_id` tells them apart once the distinct values have been counted.
    """
    if column.index in column.staged.plain_numbers:
        return "number"
    text = column.sql
    is_numeral = is_numeral_sql(text)
    n_known, n_booleans, n_numerals, n_errors, n_instants = column.count(
        "true", matches(text, "(?i)true|false"), is_numeral, matches(text, ERROR), matches(text, LIKE_AN_INSTANT)
    )
    if not n_known:  # words such as NA and none are levels; a blank column may as well be numbers
        [(n_filled,)] = column.staged.query(f"SELECT count({text}) FROM {column.staged.table}")
        return "category" if n_filled else "number"
    if n_booleans and _fits_but_for_typos(column, f"{boolean_sql(text)} IS NOT NULL"):
        return "boolean"
    if n_errors == n_known:
        return "number"
    numbers = replace(column, errors_are_missing=bool(n_errors))
    may_be_numbers = n_numerals and not _holds_codes(numbers, n_known - n_errors)
    if may_be_numbers and (n_numerals + n_errors == n_known or _fits_but_for_typos(numbers, is_numeral)):
        return "number"
    if n_instants and _holds_dates(column):
        return "datetime"
    if n_instants == n_known and _holds_short_dates(column, n_known, options):
        return "datetime"
    return "category"


def is_id(name: str, n_distinct: int, n_filled: int) -> bool:
    """Whether nearly all of a text column's values are distinct. A name like `card_id` lowers the bar."""
    if ID_NAME.search(name):
        return n_distinct >= max(5, 0.9 * n_filled)
    return n_distinct >= max(20, 0.95 * n_filled)


def is_text(name: str, wordy_share: float, n_patterns: int) -> bool:
    """Whether a column of many values holds free text or dirty names, given the share that match `WORDY`.

    `n_patterns` is how many different ones are left without their digits. `Customer 17` is an id.
    """
    words = [word.lower() for word in _WORD.findall(name)]
    is_named_as_id = ID_NAME.search(name) or (words and words[-1] in _ID_WORDS)
    return n_patterns >= MIN_PATTERNS and wordy_share >= MIN_WORDY_SHARE and not is_named_as_id


def _holds_dates(column: TextColumn) -> bool:
    """Whether the cells are dates in a form that could be nothing else."""
    is_like_a_date = f"{matches(column.sql, LIKE_A_DATE)} AND NOT {matches(column.sql, _LIKE_A_VERSION)}"
    sample = column.head(is_like_a_date, SAMPLE_DATES)
    zones = _placeholder_zones(sample)
    if all(parse_instant(text, order, zones) is None for text in sample for order in ORDERS):
        return False
    return _fits_but_for_typos(column, f"{is_like_a_date} AND {_is_instant_sql(column.sql, zones)}")


def _holds_short_dates(column: TextColumn, n_known: int, options: ReadOptions) -> bool:
    """Whether cells such as 2023-01, 14:30 and 3.5.26 are dates or times, rather than ids, scores or versions.

    All must be valid and have one form. If each could be the other thing, the name or the values must show it is not.
    """
    text = column.sql
    words = [word.lower() for word in _WORD.findall(column.name)]
    if words and words[-1] in _ID_WORDS | _VERSION_WORDS | _QUANTITY_WORDS:
        return False
    has_time_name = not _TIME_WORDS.isdisjoint(words)
    patterns = LIKE_A_MONTH, _LIKE_A_SEASON, LIKE_A_TIME, _LIKE_A_SCORE, LIKE_A_DATE
    counts = ", ".join(f"count(*) FILTER ({matches(text, pattern)})" for pattern in patterns)
    [(n_months, n_seasons, n_times, n_scores, n_dates, days)] = column.staged.query(
        f"SELECT {counts}, list(DISTINCT regexp_extract({text}, {literal(_DOTTED_DAY)})) FROM {column.known}"
    )
    are_months = n_months == n_known and n_seasons < n_known
    are_times = n_times == n_known and (n_scores < n_known or has_time_name)
    are_dates = n_dates == n_known and (
        options.date_order or has_time_name or _spread_like_dates(days, "dmy") or _spread_like_dates(days, "mdy")
    )
    if not (are_months or are_times or are_dates):
        return False
    zones = _placeholder_zones(column.head("true", SAMPLE_DATES))
    return not column.any(f"NOT {_is_instant_sql(text, zones)}")


def _spread_like_dates(texts: Collection[str], order: DateOrder) -> bool:
    """Whether distinct texts such as 3.5.26 are all valid in this order, and lie in the calendar as dates do.

    Dates either follow each other with no gap of over a month, or scatter over the days of the month and, given several
    years, over the months too. Versions do neither: a new patch is a year later, and majors and minors stay close.
    """
    dates = []
    for text in texts:
        instant = parse_instant(text, order)
        if instant is None:
            return False
        dates.append(to_datetime(instant))
    if len(dates) < 2:
        return False
    dates.sort()
    if all((later - earlier).days <= 31 for earlier, later in pairwise(dates)):
        return True
    days = [date.day for date in dates]
    months = [date.month for date in dates]
    spans_half_a_month = max(days) - min(days) >= 15
    spans_half_a_year = max(months) - min(months) >= 6
    return spans_half_a_month and (spans_half_a_year or dates[0].year == dates[-1].year)


def _placeholder_zones(texts: list[str]) -> str:
    """A value for `zones` that makes each zone in the texts known.

    A time in an unknown zone is still a time, and parsing it will ask for the zone.
    """
    names = {zone_name(text) for text in texts}
    return ",".join(f"{name}:UTC" for name in names if name)


def _is_instant_sql(text: str, zones: str) -> str:
    """Whether the text is valid in any date order."""
    return f"(coalesce({', '.join(instant_sql(text, order, zones) for order in ORDERS)}) IS NOT NULL)"


def _holds_codes(column: TextColumn, n_known: int) -> bool:
    """Whether the numerals identify things, so that their size means nothing: 02134, an IP address, a `merchant_id`."""
    text = column.sql
    n_addresses, n_codes, n_with_marks, n_fractions = column.count(
        matches(text, _IP_ADDRESS),
        matches(text, NUMERIC_CODE),
        matches(text, ".*[.,].*"),
        f"try_cast({text} AS DOUBLE) % 1 != 0",
    )
    if n_addresses == n_known or (n_codes and not n_with_marks):
        return True
    if not ID_NAME.search(column.name):
        return False
    return not n_fractions or column.any(f"NOT {is_numeral_sql(text, '.')}")


def _fits_but_for_typos(column: TextColumn, condition: str) -> bool:
    """Whether every cell meets the condition, apart from typos.

    The other cells are not typos if there are too many, or if they are levels of a scale such as 1, 2, 3, 4+.
    """
    if not column.any(f"NOT ({condition})"):
        return True
    distinct_texts = f"SELECT {condition} AS fits, count(*) AS rows FROM {column.known} GROUP BY {column.sql}"
    [(n_fitting, n_misfits, misfit_share, min_misfit_rows)] = column.staged.query(
        f"""SELECT
            count(*) FILTER (fits),
            count(*) FILTER (NOT fits),
            sum(rows) FILTER (NOT fits) / sum(rows),
            min(rows) FILTER (NOT fits)
        FROM ({distinct_texts})"""
    )
    is_scale = n_fitting + n_misfits <= MAX_SCALE_LEVELS and misfit_share >= MIN_SCALE_SHARE and min_misfit_rows > 1
    are_few = (
        misfit_share <= MAX_TYPO_SHARE
        or (n_misfits == 1 and n_fitting > 1)
        or (n_misfits <= MAX_TYPOS and n_fitting > MAX_SCALE_LEVELS)
    )
    return bool(are_few and not is_scale)
