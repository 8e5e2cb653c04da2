"""Decides a text column's type from all of its cells."""

import re

from app.tables.cells import TextColumn
from app.tables.datetimes import LIKE_A_DATE, ORDERS, instant_sql, read_instant
from app.tables.duck import matches
from app.tables.numbers import CODE, is_numeral
from app.tables.profile import ColumnType
from app.tables.values import boolean_sql

ID_NAME = re.compile(r"(?i:(^|[\W_])id$)|[a-z](Id|ID)$")
_IP_ADDRESS = r"(1?\d?\d|2[0-5]\d)(\.(1?\d?\d|2[0-5]\d)){3}"
DATES_TRIED = 200


def infer_type(column: TextColumn) -> ColumnType:
    """A column with a few slips gets the type of its other cells, so that reading it names the first slip."""
    text = column.text
    is_flag, is_like_a_date = f"{boolean_sql(text)} IS NOT NULL", matches(text, LIKE_A_DATE)
    known, words, numerals, dates = column.count(
        "true", matches(text, "(?i)true|false"), is_numeral(text), is_like_a_date
    )
    if not known:  # words such as NA and none are levels; nothing at all may as well be numbers
        [(filled,)] = column.cells.query(f"SELECT count({text}) FROM {column.cells.table}")
        return "category" if filled else "number"
    if words and _is_of_kind(column, is_flag):
        return "boolean"
    if numerals and not _holds_codes(column, known) and (numerals == known or _is_of_kind(column, is_numeral(text))):
        return "number"
    tried = column.some(is_like_a_date, DATES_TRIED) if dates else []
    if any(read_instant(cell, order) is not None for cell in tried for order in ORDERS):
        instants = ", ".join(instant_sql(text, order) for order in ORDERS)
        if _is_of_kind(column, f"coalesce({instants}) IS NOT NULL"):
            return "datetime"
    return "category"


def is_id(name: str, distinct: int, filled: int) -> bool:
    least_rows, least_share = (5, 0.9) if ID_NAME.search(name) else (20, 0.95)
    return distinct >= max(least_rows, least_share * filled)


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
