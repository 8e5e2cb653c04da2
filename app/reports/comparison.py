"""Compares two versions on the rows that both held out."""

import numpy as np

from app.core.errors import InvalidInputError
from app.registry.documents.metrics import Interval
from app.registry.orm import ModelVersion
from app.registry.registry import Registry
from app.reports.held_out import HeldOut


def compare_versions(model: ModelVersion, other: ModelVersion, registry: Registry) -> tuple[int, dict[str, Interval]]:
    """The number of rows, and each metric of `model` minus that of `other`."""
    if model.card.lineage.dataset_sha256 != other.card.lineage.dataset_sha256:
        raise InvalidInputError(
            "The two versions were trained on different data. `evaluate` each on the same data.",
            code="different_data",
            field="with",
        )
    held_out = registry.files.load(model.held_out_file, HeldOut)
    others = registry.files.load(other.held_out_file, HeldOut)
    if (model.card.history or other.card.history) and np.isin(held_out.rows, others.rows).any():
        held_out, others = held_out.shared_with(others), others.shared_with(held_out)  # a warm-up moves the folds
    differences = held_out.minus(others)
    return len(held_out.rows), {name: Interval(**estimate._asdict()) for name, estimate in differences.items()}
