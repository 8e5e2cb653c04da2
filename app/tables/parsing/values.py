"""Conversions of single values: to JSON values, to text and to cells of a CSV download.

A function that ends in `_sql` takes an SQL expression for a text, and returns SQL.
"""

import re
import unicodedata

from app.tables.duck import literal, matches
from app.tables.parsing.datetimes import format_instant
from app.tables.profile import ColumnType, Value

# These mean "missing" among numbers, booleans and dates. Among categories they are levels: NA is Namibia.
MISSING_WORDS = frozenset(r"n/a na n.a. #n/a <na> nan nat null none nil missing unknown \n ? - -- —".split())  # noqa: SIM905
BOOLEANS = dict.fromkeys(["false", "no", "f", "n", "0", "0.0"], 0.0)
BOOLEANS |= dict.fromkeys(["true", "yes", "t", "y", "1", "1.0"], 1.0)
_WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))  # all that `str.strip` removes
_WORD_SEPARATORS = re.compile(r"[\s_]+")
_TRIMMED_ASCII = "[!-~]([ -~]*[!-~])?"  # printable, with no space at either end
_FORMULA = r"(?s)[\t\r].*|\s*[-+=@].*"  # =A1, @SUM(A1)
_SIGNED_NUMBER = r" *[-+][.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?%? *"  # -1,234.5, which starts like a formula


def to_value(stored: float | str, column_type: ColumnType) -> Value:
    """A stored value as JSON shows it. Instants become ISO 8601, and whole numbers integers."""
    if isinstance(stored, str):
        return stored
    if column_type == "boolean":
        return bool(stored)
    if column_type == "datetime":
        return format_instant(stored)
    return int(stored) if stored % 1 == 0 and abs(stored) < 2**53 else float(stored)


def to_text(value: Value) -> str:
    """The canonical text of a value, so that 3, 3.0 and " 3" compare equal."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower()


def fold_name(name: str) -> str:
    """A key for matching column names, so that `Event ID` and `event_id` compare equal."""
    return _WORD_SEPARATORS.sub("_", to_text(name).casefold())


def to_text_sql(text: str) -> str:
    """`to_text` in SQL, with NULL for a blank. Most text needs no change, and checking is ten times as fast."""
    normalized = f"nullif(nfc_normalize(trim({text}, {literal(_WHITESPACE)})), '')"
    return f"if({matches(text, _TRIMMED_ASCII)}, {text}, {normalized})"


def is_known_sql(text: str) -> str:
    """Whether the text is not a word for "missing". It is NULL for a blank."""
    missing = "|".join(map(re.escape, sorted(MISSING_WORDS)))
    return f"NOT {matches(text, f'(?i){missing}')}"


def boolean_sql(text: str) -> str:
    """0 or 1, or NULL if the text is not in `BOOLEANS`."""
    cases = " ".join(f"WHEN '{word}' THEN {value}" for word, value in BOOLEANS.items())
    return f"(CASE lower({text}) {cases} END)::DOUBLE"


def spreadsheet_safe(value: Value) -> str:
    """A cell for a CSV download. Text that a spreadsheet would run as a formula is led by an apostrophe."""
    if isinstance(value, str) and re.fullmatch(_FORMULA, value) and not re.fullmatch(_SIGNED_NUMBER, value):
        return f"'{value}"
    return to_text(value)


def spreadsheet_safe_sql(text: str) -> str:
    return f"if({matches(text, _FORMULA)} AND NOT {matches(text, _SIGNED_NUMBER)}, '''' || {text}, {text})"
