"""Labels that arrive after the decision."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from app.core.errors import InvalidInputError, listed, quoted
from app.registry.registry import Registry
from app.settings import Settings
from app.tables.ingest import ingest
from app.tables.options import ReadOptions
from app.tables.profile import Value
from app.tables.table import Table
from app.tables.values import spelling
from app.training.targets import find_label
from app.training.validation import Strict

MOST_UNKNOWN_LISTED = 1000


class Label(Strict):
    event_id: Annotated[str, Field(max_length=200)] | int
    label: Value | None = Field(description="One of the model's classes. Null takes a label back.")


class Labels(Strict):
    labels: list[Label]


class Labelled(BaseModel):
    labelled: int
    unknown: list[str] = Field(description=f"Ids that name no event: the first {MOST_UNKNOWN_LISTED:,}.")
    unknown_count: int


def labels_in_file(upload: Path, settings: Settings) -> list[tuple[str, Value]]:
    """From the columns `event_id` and `label`. A row with a blank says nothing."""
    parquet, options = upload.with_name("labels.parquet"), ReadOptions(types=["event_id:id", "label:category"])
    table = Table(parquet, ingest(upload, parquet, options, settings, only=["event_id", "label"]))
    rows = ((row["event_id"], row["label"]) for row in table.rows(0, table.profile.rows))
    return [(str(event_id), label) for event_id, label in rows if event_id is not None and label is not None]


def apply_labels(name: str, pairs: Iterable[tuple[str, Value | None]], registry: Registry) -> Labelled:
    """All are checked before any is stored. A later label replaces an earlier one."""
    classes = registry.models.get(name).card["classes"]
    class_of = cache(lambda text: find_label(text, classes) if classes else None)
    labels: dict[str, str | None] = {}
    for event_id, label in pairs:
        index = None if label is None else class_of(spelling(label))
        if label is not None and index is None:
            raise InvalidInputError(
                f"The label {quoted(label)} of event {quoted(event_id)} is not one of the classes {listed(classes)}."
            )
        labels[event_id] = None if index is None else spelling(classes[index])
    unknown = registry.events.label(name, labels)
    return Labelled(
        labelled=len(labels) - len(unknown), unknown=unknown[:MOST_UNKNOWN_LISTED], unknown_count=len(unknown)
    )
