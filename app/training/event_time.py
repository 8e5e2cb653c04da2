"""Finds the column that says when each row happened. A table that has one is validated on later rows."""

import re
from collections.abc import Iterable
from enum import IntEnum

import numpy as np

from app.features.numeric_dates import DAY, find_notation, to_seconds
from app.tables.parsing.datetimes import parse_instant
from app.tables.profile import Column

YEAR = 365 * DAY
MAX_MISSING = 0.5
MAX_MISSING_FOLLOW_UP = 0.2  # a date that more rows lack is of something that only may follow, such as a refund
MIN_DISTINCT = 6  # enough for the default folds
MIN_ELAPSED_DISTINCT = 1000  # a table that is merely sorted by some duration has fewer
# Spreads are between the quartiles. Birth dates spread wider than this, so a log's time that does must be plainly one.
MAX_SPREAD = 6 * YEAR
MAX_ACCOUNT_SPREAD = YEAR  # sign-ups this close together are the events themselves
SIMILAR_SPREAD = 2  # as a ratio: a payment's dates spread alike, and its account's several times wider

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_NEVER = re.compile(
    r"birth|expir|\b(dob|bday|born|geb|naiss|nacim|nasc|exp\b|valid\b|until|due\b|deadline|last|prev|next|renew)"
)
_EVENT = re.compile(
    r"\b(paid|pay|payment|tx|txn|trans|transaction|order(ed)?|event|purchased?|sale|sold|auth|authori[sz]\w+|decided"
    r"|trade|game|match|claim|book(ed|ing)|invoice|occurred)\b"
)
_FOLLOW_UP = re.compile(r"\b(chargeback|refund|disput|label|resol|clos|settl|post|ship|deliver|review|report)")
_BOOKKEEPING = re.compile(r"\b(updat|modif|export|load|ingest|sync|etl\b)")
_ACCOUNT = re.compile(
    r"\b(sign|regist|join|open|hire|since|first|issue|found|added|enrol)"
    r"|\b(account|acct|customer|user|card|member|merchant|method|policy|payer|payee) (creat|start)"
)
_TIME_WORD = re.compile(
    r"\b(time|timestamp|datetime|date|datum|day|month|ts|dt|ds|epoch|unix|unixtime|at|on|created)\b"
)
_ELAPSED = re.compile(r"time|.*\b(dt|ts|timestamp)")  # whole names, such as `Time` and `TransactionDT`


class Role(IntEnum):
    """What a column's name says that it dates, the likeliest event time first."""

    EVENT = 0  # paid_at
    UNKNOWN = 1  # timestamp
    FOLLOW_UP = 2  # settled_on
    BOOKKEEPING = 3  # updated_at
    ACCOUNT = 4  # account_opened


def find_event_time(columns: Iterable[Column], rows: int) -> str | None:
    """Of several dates, the ones that spread least belong to the event. Names choose among those."""
    candidates = [column for column in date_columns(columns) if _may_be_event_time(column, rows)]
    if not candidates:
        return None
    best_tier = min(map(_tier, candidates))
    candidates = [column for column in candidates if _tier(column) == best_tier]
    narrowest = min(map(_spread, candidates))
    similar = [column for column in candidates if _spread(column) <= SIMILAR_SPREAD * narrowest]
    return min(similar, key=lambda column: (_role(column), not column.ascending, _spread(column))).name


def date_columns(columns: Iterable[Column]) -> list[Column]:
    """Those that hold varying dates or times, but for kinds that never date a row, such as birth dates."""
    return [
        column
        for column in columns
        if _holds_times(column) and _spread(column) > 0 and not _NEVER.search(name_words(column.name))
    ]


def name_words(name: str) -> str:
    """`TX_DATETIME` gives "tx datetime", and `paidAt` gives "paid at"."""
    return " ".join(_WORD.findall(name)).lower()


def _holds_times(column: Column) -> bool:
    if column.type == "datetime":
        is_time_of_day = "1970" <= str(column.min) <= str(column.max) < "1970-01-02"
        return column.distinct > 0 and not is_time_of_day
    if column.type != "number" or column.counter or not column.distinct:
        return False
    words = name_words(column.name)
    if notation := find_notation(column):
        return bool(_TIME_WORD.search(words) or (notation.startswith("unix") and _EVENT.search(words)))
    if words == "step":  # a simulator's clock
        return column.ascending
    is_named_as_time = _ELAPSED.fullmatch(words) or (column.ascending and _TIME_WORD.search(words))
    return bool(is_named_as_time) and column.distinct >= MIN_ELAPSED_DISTINCT


def _may_be_event_time(column: Column, rows: int) -> bool:
    role = _role(column)
    if column.missing > rows * (MAX_MISSING if role <= Role.UNKNOWN else MAX_MISSING_FOLLOW_UP):
        return False
    if role == Role.ACCOUNT:
        return _spread(column) <= (MAX_SPREAD if column.ascending else MAX_ACCOUNT_SPREAD)
    words = name_words(column.name).split()
    is_plainly_named = role == Role.EVENT or (bool(words) and all(map(_TIME_WORD.fullmatch, words)))
    return is_plainly_named or column.ascending or _spread(column) <= MAX_SPREAD


def _tier(column: Column) -> tuple[bool, Role]:
    """A column of a later tier is taken only where there is none of an earlier one."""
    return column.distinct < MIN_DISTINCT, max(_role(column), Role.FOLLOW_UP)


def _role(column: Column) -> Role:
    patterns = {Role.ACCOUNT: _ACCOUNT, Role.BOOKKEEPING: _BOOKKEEPING, Role.FOLLOW_UP: _FOLLOW_UP, Role.EVENT: _EVENT}
    words = name_words(column.name)
    return next((role for role, pattern in patterns.items() if pattern.search(words)), Role.UNKNOWN)


def _spread(column: Column) -> float:
    """In seconds, as far as the unit is known. A profile from release 0.1.0 has only the ends to go by."""
    if column.type == "datetime":
        low, high = (parse_instant(str(end), "ymd") or 0.0 for end in (column.min, column.max))
    else:
        low, high = (float(end or 0) for end in (column.min, column.max))
    spread = (high - low) / 2 if column.spread is None else column.spread
    if spread and (notation := find_notation(column)):
        start, end = to_seconds(np.array([low, high]), notation)
        return float(spread * (end - start) / (high - low))
    return spread
