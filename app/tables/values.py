"""Single values, as JSON shows them and as text."""

import unicodedata

from app.tables.datetimes import spell_instant
from app.tables.profile import ColumnType, Value


def shown(stored: float | str, kind: ColumnType) -> Value:
    if isinstance(stored, str):
        return stored
    if kind == "boolean":
        return bool(stored)
    if kind == "datetime":
        return spell_instant(stored)
    return int(stored) if stored % 1 == 0 and abs(stored) < 2**53 else float(stored)


def spelling(value: Value) -> str:
    """3, 3.0 and "3" are spelt alike."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower()


def spreadsheet_safe(value: Value) -> str:
    """A cell for a CSV download. Text that a spreadsheet would run as a formula is led by an apostrophe."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else spelling(value)
