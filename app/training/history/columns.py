"""Tells a raw log's columns by their names and profiles: the event's id, its time, its amount and the entities.

A wrong guess would go unnoticed, so where several columns could be meant, all are returned.
"""

import re
from collections.abc import Iterable

from app.features.numeric_dates import find_notation
from app.tables.profile import TEXT_TYPES, Column
from app.training.event_time import YEAR, find_event_time, name_words

MIN_DISTINCT_IDS = 0.9  # as a share of the rows: an export may repeat a few, or leave them blank
MAX_SECONDS = 5 * YEAR  # a longer count is likelier of milliseconds
MIN_ENTITIES = 30
MIN_ROWS_PER_ENTITY = 1.5

_EVENT = r"(payment|pay|tx|txn|trx|trans|transaction|order|event|purchase|sale|charge|transfer|auth|booking|claim)"
_ID = r"(id|uuid|guid|ref|reference|no|nr|num|number|key)"
_UNIT = r"( (in )?(usd|eur|gbp|cents|minor))?"
# The likeliest first.
_ID_NAMES = (rf"{_EVENT} ?{_ID}|id|uuid|guid", rf"(.+ )?{_ID}|{_EVENT}")
_AMOUNT_NAMES = (rf"({_EVENT} ?)?(total )?(amount|amt){_UNIT}", rf"({_EVENT} ?)?(total|price|value|sum){_UNIT}")
WINDOW_NAME = re.compile(r"(?i)[\W_]\d+_?(min|h|hour|d|day|w|week)s?(?![a-z0-9])")  # such as `card_count_7d`
_ENTITY_NAME = re.compile(
    r"\b(card|cc|pan|customer|client|user|account|payer|payee|buyer|seller|sender|receiver|recipient|terminal|merchant"
    r"|shop|store|device|ip|email|phone|iban|wallet)( ?(id|no|nr|num|number|code|hash|key|token|address|fingerprint))?$"
    r"|\bid$"
)


def find_ids(columns: Iterable[Column], rows: int) -> list[str]:
    unique = [column for column in columns if _holds_keys(column) and column.distinct >= MIN_DISTINCT_IDS * rows]
    plain, vague = (_named(pattern, unique) for pattern in _ID_NAMES)
    return [column.name for column in plain or vague if plain or column.distinct == rows]


def find_amounts(columns: Iterable[Column]) -> list[str]:
    numbers = [column for column in columns if column.type == "number" and column.distinct]
    plain, vague = (_named(pattern, numbers) for pattern in _AMOUNT_NAMES)
    return [column.name for column in plain or vague]


def find_time(columns: list[Column], rows: int) -> str | None:
    """The table's event time, if it holds dates or could well count seconds."""
    name = find_event_time(columns, rows)
    column = next((column for column in columns if column.name == name), None)
    if column is None or column.type == "datetime" or find_notation(column):
        return name
    is_seconds = name_words(column.name) != "step" and float(column.max or 0) - float(column.min or 0) <= MAX_SECONDS
    return name if is_seconds else None


def find_entities(columns: Iterable[Column], rows: int) -> list[str]:
    """Columns that are named as keys, and have many values that come again."""
    return [
        column.name
        for column in columns
        if _holds_keys(column)
        and MIN_ENTITIES <= column.distinct <= (rows - column.missing) / MIN_ROWS_PER_ENTITY
        and _ENTITY_NAME.search(name_words(column.name))
    ]


def _holds_keys(column: Column) -> bool:
    return column.type in TEXT_TYPES or column.whole


def _named(pattern: str, columns: list[Column]) -> list[Column]:
    return [column for column in columns if re.fullmatch(pattern, name_words(column.name))]
