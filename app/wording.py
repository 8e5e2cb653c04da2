"""Figures and settings in words, alike in verdicts, on pages and on a terminal."""

from collections.abc import Mapping
from typing import Any

NOTHING = "\N{EN DASH}"


def format_number(value: float | None, digits: int = 3) -> str:
    """So many significant digits, with no exponent at everyday sizes."""
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e12 else f"{value:z.{digits}g}"


def format_percent(share: float | None) -> str:
    """Only all is 100%, and only none is 0%."""
    if share is None:
        return NOTHING
    if 0 < share < 0.001:
        return f"{100 * share:.1g}%" if share >= 1e-6 else "under 0.0001%"
    return "over 99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def time_unit(seconds: float) -> tuple[str, int]:
    """The largest unit of which that is at least two, and its length in seconds."""
    units = ("years", 365 * 86_400), ("days", 86_400), ("hours", 3600), ("minutes", 60)
    return next((unit for unit in units if seconds >= 2 * unit[1]), ("seconds", 1))


def age_text(age: float, in_seconds: bool) -> str:
    unit, length = time_unit(age) if in_seconds else ("units", 1)
    return f"{format_number(age / length, 2)} {unit}"


def validation_text(validation: Mapping[str, Any]) -> str:
    wordings = {
        "kfold": "{folds} random folds",
        "group": "{folds} folds that keep each {column} together",
        "time": "{folds} folds forward in {column}" + (", with a gap of {gap}" if validation.get("gap") else ""),
        "forward": "forecasts of each game before it was learnt from",
        "column": "the {folds} folds that {column} names",
        "holdout": "one random split that holds out {test:.0%}",
        "none": "none",
    }
    return wordings[validation["method"]].format_map(validation)
