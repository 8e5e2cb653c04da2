"""How pages format values, settings, times and the names of metrics."""

import re
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from markupsafe import Markup, escape

from app.core.sample import Task
from app.tables.parsing.values import to_text
from app.tables.profile import Value
from app.wording import MISSING_TEXT, format_number

HEADLINE_METRICS: dict[Task, tuple[str, ...]] = {
    "classification": ("roc_auc", "average_precision", "log_loss", "calibration_error"),
    "regression": ("r2", "rmse", "mae"),
    "clustering": ("silhouette", "explained_variance"),
    "projection": ("explained_variance",),
    "rating": ("brier", "accuracy", "roc_auc", "log_loss"),
}
LOWER_IS_BETTER = {"log_loss", "brier", "calibration_error", "rmse", "mae", "inertia"}
_METRIC_NAMES = {
    "roc_auc": "ROC AUC",
    "log_loss": "Log-loss",
    "brier": "Brier score",
    "f1": "F1",
    "recall_at_1pct_fpr": "Recall at 1% false alarms",
    "rmse": "RMSE",
    "mae": "Mean error",
    "r2": "R²",
}


def metric_name(name: str) -> str:
    return _METRIC_NAMES.get(name) or name.replace("_", " ").capitalize()


def value_text(value: Value | None) -> str:
    if value is None:
        return MISSING_TEXT
    return f"{value:.10g}" if isinstance(value, float) else to_text(value)


def settings_text(settings: Mapping[str, Any]) -> str:
    given = {name: value for name, value in settings.items() if value not in (None, "")}
    return ", ".join(
        f"{name} {format_number(value) if type(value) is float else value_text(value)}" for name, value in given.items()
    )


def backticks_as_code(message: str) -> Markup:
    """Escapes a message, and wraps what it has between backticks in `<code>`."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def datetime_text(instant: datetime | None) -> str:
    return f"{instant:%Y-%m-%d %H:%M} UTC" if instant else MISSING_TEXT
