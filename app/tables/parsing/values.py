"""Single values, as JSON shows them and as text."""

import re
import unicodedata

from app.tables.duck import literal, matches
from app.tables.parsing.datetimes import format_instant
from app.tables.profile import ColumnType, Value

# These mean "missing" among numbers, booleans and dates. Among categories they are levels: NA is Namibia.
MISSING = frozenset(r"n/a na n.a. #n/a <na> nan nat null none nil missing unknown \n ? - -- —".split())  # noqa: SIM905
BOOLEANS = dict.fromkeys(["false", "no", "f", "n", "0", "0.0"], 0.0)
BOOLEANS |= dict.fromkeys(["true", "yes", "t", "y", "1", "1.0"], 1.0)
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001))))  # all that `str.strip` removes
_GAPS = re.compile(r"[\s_]+")
_FORMULA = r"(?s)[\t\r].*|\s*[-+=@].*"
_SIGNED_NUMBER = r" *[-+][.,]?[0-9][0-9.,]*([eE][-+]?[0-9]+)?%? *"


def to_value(stored: float | str, kind: ColumnType) -> Value:
    if isinstance(stored, str):
        return stored
    if kind == "boolean":
        return bool(stored)
    if kind == "datetime":
        return format_instant(stored)
    return int(stored) if stored % 1 == 0 and abs(stored) < 2**53 else float(stored)


def to_text(value: Value) -> str:
    """3, 3.0 and "3" are spelt alike."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", value.strip())
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower()


def fold_name(name: str) -> str:
    """`Event ID` and `event_id` are folded alike."""
    return _GAPS.sub("_", to_text(name).casefold())


def to_text_sql(text: str) -> str:
    """NULL for a blank. Most text needs no change, and seeing that is ten times as fast as making none."""
    tidied = f"nullif(nfc_normalize(trim({text}, {literal(_BLANKS)})), '')"
    return f"if({matches(text, '[!-~]([ -~]*[!-~])?')}, {text}, {tidied})"


def is_known_sql(text: str) -> str:
    return f"NOT {matches(text, '(?i)' + '|'.join(map(re.escape, sorted(MISSING))))}"


def boolean_sql(text: str) -> str:
    cases = " ".join(f"WHEN '{word}' THEN {flag}" for word, flag in BOOLEANS.items())
    return f"(CASE lower({text}) {cases} END)::DOUBLE"


def spreadsheet_safe(value: Value) -> str:
    """A cell for a CSV download. Text that a spreadsheet would run as a formula is led by an apostrophe."""
    if isinstance(value, str) and re.fullmatch(_FORMULA, value) and not re.fullmatch(_SIGNED_NUMBER, value):
        return f"'{value}"
    return to_text(value)


def spreadsheet_safe_sql(text: str) -> str:
    return f"if({matches(text, _FORMULA)} AND NOT {matches(text, _SIGNED_NUMBER)}, '''' || {text}, {text})"
