"""Numbers as people write them: 1,234.50, 1.234,50, $12.00, 12%, (3.20). Such a text is a numeral.

The functions take an SQL expression for a text, and return SQL.
"""

import re

from app.tables.duck import literal, matches
from app.tables.profile import DecimalMark

_EXPONENT = "(?:[eE][-+]?[0-9]{1,3})?"  # e-5, or nothing
PLAIN_NUMBER = rf"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+){_EXPONENT}"  # as programs write numbers: -12.5, .5, 1e3
WHOLE = "-?(?:0|[1-9][0-9]{0,14})"  # -12, but no code

# Whole numbers that are really codes.
_ZERO_PADDED = r"\+?0[0-9]+"  # 02134
_TOO_LONG_FOR_A_FLOAT = "[0-9]{16,}"  # 4111111111111111
NUMERIC_CODE = f"{_ZERO_PADDED}|{_TOO_LONG_FOR_A_FLOAT}"

# What a failed calculation leaves.
_INFINITY = "[-+]?(inf|infinity|∞)"  # -inf
_SIGNED_NAN = r"[-+]nan(\(ind\))?"  # -nan(ind)
_EXCEL_ERROR = r"#[\pL¡¿/0]+[!?]|#(nv|n/[bd]|getting_data)"  # in any language: #DIV/0!, #WERT!, #NV
_LIBREOFFICE_ERROR = "err:[0-9]{3}"  # Err:502
ERROR = f"(?i){_INFINITY}|{_SIGNED_NAN}|{_EXCEL_ERROR}|{_LIBREOFFICE_ERROR}"

# An amount without a point, led by a currency whose users group thousands with commas: $4,400, -£1,250.
COMMA_GROUPED = r"[-+( ]*(US|[ACS]|AU|CA|HK|NZ)?[$£¥₹₩][^.]*"
# Currencies whose users group thousands with points: R$ 4.400. The euro's users do both.
POINT_GROUPED_CURRENCIES = ("R$", "₺")

_CURRENCY = "(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)"  # €, US$, CHF
_MINUS = "-\N{MINUS SIGN}"
_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_OTHER_GROUP_MARKS = f"{_SPACES}'\N{RIGHT SINGLE QUOTATION MARK}"  # 1 234, 1'234


def _numeral_pattern(decimal_mark: str, thousands_mark: str) -> str:
    """The examples have a decimal point."""
    gap = f"[{_SPACES}]*"
    group = f"[{thousands_mark}{_OTHER_GROUP_MARKS}]"
    in_thousands = f"[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"  # 1,234,567
    in_lakhs = f"[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"  # 12,34,567
    whole = f"[0-9]+|{in_thousands}|{in_lakhs}"
    fraction = r"\.[0-9]*" if decimal_mark == "." else ",[0-9]+"
    digits = f"(?:(?:{whole})(?:{fraction})?|[{decimal_mark}][0-9]+){_EXPONENT}"  # 1,234.50, .5, 1e3
    amount = f"{gap}{digits}{gap}(?:%|{_CURRENCY})?"  # 12%, 7.50 €

    leading_sign = f"(?:[{_MINUS}+]?{gap}{_CURRENCY}?|{_CURRENCY}{gap}[{_MINUS}]){amount}"  # 4, -$4, $-4
    trailing_minus = f"{_CURRENCY}?{amount}-"  # $4-
    in_brackets = rf"(?:\({gap}{_CURRENCY}?|{_CURRENCY}{gap}\(){amount}\)"  # ($4), $(4)
    return f"{leading_sign}|{trailing_minus}|{in_brackets}"


_NUMERALS: dict[DecimalMark, str] = {".": _numeral_pattern(".", ","), ",": _numeral_pattern(",", ".")}
NUMERAL = re.compile("|".join(_NUMERALS.values()))


def is_numeral_sql(text: str, mark: DecimalMark | None = None) -> str:
    """Whether the text is a numeral with that decimal mark. Without `mark`, either will do."""
    return matches(text, _NUMERALS[mark] if mark else NUMERAL.pattern)


def unit_sql(text: str) -> str:
    """A numeral's currency or percent sign. It is '' if there is none."""
    is_bare = matches(text, "[-0-9.,]*")
    return f"if({is_bare}, '', regexp_extract({text}, {literal(f'%|{_CURRENCY}')}))"


def number_sql(text: str, mark: DecimalMark) -> str:
    """A numeral's value as a double. It is NULL if the text is no numeral with that decimal mark."""
    is_simple = matches(text, f"-?[0-9]+([{mark}][0-9]+)?")  # -12.5
    # Any other numeral is rewritten: (1,234.5%) as -1234.5e-2. That keeps 12.3% the very float that 0.123 is.
    sign = f"if(regexp_matches({text}, '^[^0-9]*[{_MINUS}(]|-$'), '-', '')"
    digits = f"replace(regexp_replace({text}, '[eE][-+]?[0-9]+|[^0-9{mark}]', '', 'g'), ',', '.')"
    written_exponent = f"coalesce(try_cast(regexp_extract({text}, '[eE][-+]?[0-9]+')[2:] AS INT), 0)"
    exponent = f"{written_exponent} - 2 * contains({text}, '%')::INT"
    return f"""try_cast(CASE
        WHEN {is_simple} THEN replace({text}, ',', '.')
        WHEN {is_numeral_sql(text, mark)} THEN concat({sign}, {digits}, 'e', {exponent})
    END AS DOUBLE)"""
