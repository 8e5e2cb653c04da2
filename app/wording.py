"""Formats numbers, ages and validation settings, so that verdicts, pages and the terminal show them alike."""

from collections.abc import Mapping
from typing import Any

MISSING_TEXT = "\N{EN DASH}"  # shown in place of a missing value
TIME_UNITS = (("years", 365 * 86_400), ("days", 86_400), ("hours", 3600), ("minutes", 60))


def format_number(value: float | None, digits: int = 3) -> str:
    """Rounds to `digits` significant digits, but shows the whole part of a number below 1e12 in full."""
    if value is None:
        return MISSING_TEXT
    if 10 ** (digits - 1) <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:z.{digits}g}"


def format_percent(share: float | None) -> str:
    """Formats a share as a percentage, and never rounds it to 0% or 100%."""
    if share is None:
        return MISSING_TEXT
    if 0 < share < 1e-6:
        return "under 0.0001%"
    if 0 < share < 0.001:
        return f"{100 * share:.1g}%"
    if 0.999 < share < 1:
        return "over 99.9%"
    return f"{share:.1%}".replace(".0%", "%")


def time_unit(seconds: float) -> tuple[str, int]:
    """The name and length in seconds of the largest unit that fits into the duration at least twice."""
    for name, length in TIME_UNITS:
        if seconds >= 2 * length:
            return name, length
    return "seconds", 1


def age_text(age: float, in_seconds: bool) -> str:
    """Such as "3 days", or "3 units" where the time column holds plain numbers."""
    unit, length = time_unit(age) if in_seconds else ("units", 1)
    return f"{format_number(age / length, 2)} {unit}"


def validation_text(validation: Mapping[str, Any]) -> str:
    templates = {
        "kfold": "{folds} random folds",
        "group": "{folds} folds that keep each {column} together",
        "time": "{folds} folds forward in {column}" + (", with a gap of {gap}" if validation.get("gap") else ""),
        "forward": "forecasts of each game before it was learnt from",
        "column": "the {folds} folds that {column} names",
        "holdout": "one random split that holds out {test:.0%}",
        "none": "none",
    }
    return templates[validation["method"]].format_map(validation)
