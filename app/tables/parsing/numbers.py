"""Numbers as people write them: 1,234.50, 1.234,50, $12.00, 12%, (3.20). The functions give SQL over a text."""

import re

from app.tables.duck import literal, matches
from app.tables.profile import DecimalMark

_EXPONENT = "(?:[eE][-+]?[0-9]{1,3})?"
PLAIN = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"
WHOLE = "-?(?:0|[1-9][0-9]{0,14})"
# Whole numbers that are really codes: zero-padded, or too long for a float64 to keep every digit.
CODE = r"\+?0[0-9]+|[0-9]{16,}"
# What a failed calculation leaves: inf, -nan, and a spreadsheet's errors in any language, such as #DIV/0! and #WERT!.
ERROR = r"(?i)[-+]?(inf|infinity|∞)|[-+]nan(\(ind\))?|#[\pL¡¿/0]+[!?]|#(nv|n/[bd]|getting_data)|err:[0-9]{3}"
# An amount led by the sign of a currency whose users group thousands with commas. Brazil's R$ is not one.
COMMA_GROUPED = r"[-+( ]*(US|[ACS]|AU|CA|HK|NZ)?[$£¥₹₩][^.]*"

_CURRENCY = "(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)"
_MINUS = "-\N{MINUS SIGN}"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_GROUP_MARKS = f"{_SPACES}'\N{RIGHT SINGLE QUOTATION MARK}"


def _numeral(decimal: str, group: str) -> str:
    group, gap = f"[{group}{_GROUP_MARKS}]", f"[{_SPACES}]*"
    whole = f"[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    fraction = r"\.[0-9]*" if decimal == "." else ",[0-9]+"
    body = f"{gap}(?:(?:{whole})(?:{fraction})?|[{decimal}][0-9]+){_EXPONENT}{gap}(?:%|{_CURRENCY})?"
    signed = f"[{_MINUS}+]?{gap}{_CURRENCY}?|{_CURRENCY}{gap}[{_MINUS}]"
    return rf"(?:{signed}){body}|{_CURRENCY}?{body}-|(?:\({gap}{_CURRENCY}?|{_CURRENCY}{gap}\(){body}\)"


_NUMERALS: dict[DecimalMark, str] = {".": _numeral(".", ","), ",": _numeral(",", ".")}
NUMERAL = re.compile("|".join(_NUMERALS.values()))


def is_numeral(text: str, mark: DecimalMark | None = None) -> str:
    """With that decimal mark, or with either."""
    return matches(text, _NUMERALS[mark] if mark else NUMERAL.pattern)


def unit_of(text: str) -> str:
    has_none = matches(text, "[-0-9.,]*")
    return f"if({has_none}, '', regexp_extract({text}, {literal(f'%|{_CURRENCY}')}))"


def number_sql(text: str, mark: DecimalMark) -> str:
    """NULL where the text is no numeral with that mark."""
    sign = f"if(regexp_matches({text}, '^[^0-9]*[{_MINUS}(]|-$'), '-', '')"
    digits = f"replace(regexp_replace({text}, '[eE][-+]?[0-9]+|[^0-9{mark}]', '', 'g'), ',', '.')"
    # Moving the point in the text keeps 12.3% the very float that 0.123 is.
    exponent = (
        f"coalesce(try_cast(regexp_extract({text}, '[eE][-+]?[0-9]+')[2:] AS INT), 0) - 2 * contains({text}, '%')::INT"
    )
    return f"""try_cast(CASE WHEN {matches(text, f"-?[0-9]+([{mark}][0-9]+)?")} THEN replace({text}, ',', '.')
        WHEN {is_numeral(text, mark)} THEN concat({sign}, {digits}, 'e', {exponent}) END AS DOUBLE)"""
