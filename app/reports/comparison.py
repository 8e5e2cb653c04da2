"""Compares two versions on the rows that both held out."""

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
    differences = held_out.minus(registry.files.load(other.held_out_file, HeldOut))
    return len(held_out.rows), {name: Interval(**estimate._asdict()) for name, estimate in differences.items()}
