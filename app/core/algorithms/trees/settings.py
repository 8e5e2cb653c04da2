"""The settings that the three learners have in common."""

from collections.abc import Sequence
from typing import Any

from app.core.contract import setting


def confidence_setting(search: Sequence[float]) -> Any:
    return setting(0.25, "How readily a split is trusted. Lower values prune more.", search=search, ge=1e-9, le=0.5)


def min_leaf_setting(search: Sequence[int]) -> Any:
    return setting(2, "The rows that at least two branches of a split must get.", search=search, ge=1, le=10**9)


def smoothing_setting() -> Any:
    description = "Rows' worth of the wider class mix added to each leaf or rule. It never changes a label."
    return setting(2.0, description, search=[8.0, 2.0], ge=0, le=1e9)
