"""Numbers as people write them: 1,234.50, 1.234,50, $12.00, 12%, (3.20)."""

import re
from typing import NamedTuple

from app.tables.profile import DecimalMark

_CURRENCY = r"(?:[A-Z]{0,2}[$€£¥₹₩₽₺₪]|USD|EUR|GBP|CHF|JPY|CAD|AUD|INR)"
_DRESSED = re.compile(
    rf"(?P<sign>[-+−(])?\s*(?P<before>{_CURRENCY})?\s*(?P<inner>[-−(])?"  # noqa: RUF001 (a real minus sign)
    r"(?P<digits>[.,]?[0-9](?:[0-9.,'’\s]*[0-9])?\.?)(?P<exponent>[eE][-+]?[0-9]+)?"  # noqa: RUF001
    rf"\s*(?P<after>%|{_CURRENCY})?(?P<close>[-)])?"
)


def _digits_pattern(decimal: str, group: str) -> re.Pattern[str]:
    group = rf"[{group}'’\s]"  # noqa: RUF001 (the Swiss group mark)
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    return re.compile(rf"({grouped}|\d*)(?:[{decimal}](\d*))?")


_DIGITS: dict[DecimalMark, re.Pattern[str]] = {".": _digits_pattern(".", ","), ",": _digits_pattern(",", ".")}
# Whole numbers that are really codes: zero-padded, or too long for a float64 to keep every digit.
CODE = re.compile(r"\+?0[0-9]+|[0-9]{16,}")
# A point that cannot be a thousands mark.
SURE_DECIMAL_POINT = r"\.([0-9]{0,2}|[0-9]{4,})([^0-9]|$)|(^|-)0?\.|[0-9]{4}\."


class Numeral(NamedTuple):
    """What a text means under each decimal mark that it is valid with."""

    meanings: dict[DecimalMark, float]
    unit: str


def read_numeral(text: str) -> Numeral | None:
    if not (parts := _DRESSED.fullmatch(text)):
        return None
    signs = "".join(sign for sign in parts.group("sign", "inner", "close") if sign)
    if signs not in ("", "+", "-", "−", "()"):  # noqa: RUF001
        return None
    unit = parts["before"] or parts["after"] or ""
    meanings: dict[DecimalMark, float] = {}
    for mark, pattern in _DIGITS.items():
        if digits := pattern.fullmatch(parts["digits"]):
            whole = digits[1] if digits[1].isdigit() else re.sub(r"\D", "", digits[1])
            # Moving the point in the text keeps 12.3% the very float that 0.123 is.
            exponent = int((parts["exponent"] or "e0")[1:10]) - 2 * (unit == "%")
            meanings[mark] = float(f"{'' if signs in '+' else '-'}0{whole}.{digits[2] or ''}e{exponent}")
    return Numeral(meanings, unit) if meanings else None
