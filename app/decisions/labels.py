"""Labels that arrive after the decision."""

from collections.abc import Iterable
from functools import cache, partial
from operator import not_
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from app.core.errors import FieldError, InvalidInputError, format_list, quoted
from app.registry.names import MAX_EVENT_ID_LENGTH, NUL
from app.registry.registry import Registry
from app.settings import Settings
from app.strict import StrictModel
from app.tables.options import ReadOptions
from app.tables.parsing.staging import StagedTable
from app.tables.parsing.values import to_text
from app.tables.profile import Notice, Value
from app.tables.readers.formats import open_table
from app.training.classes import find_label

MAX_UNKNOWN_LISTED = 1000
MAX_ERRORS = 20


class Label(StrictModel):
    event_id: Annotated[str, Field(max_length=MAX_EVENT_ID_LENGTH)] | int
    label: Value | None = Field(description="One of the model's classes. Null takes a label back.")


class Labels(StrictModel):
    labels: list[Label]


class LabelResult(BaseModel):
    labelled: int
    unknown: list[str] = Field(description=f"Ids that name no event: the first {MAX_UNKNOWN_LISTED:,}.")
    unknown_count: int
    warnings: list[Notice] = Field([], description="If any: about how a file was read.", exclude_if=not_)


def labels_in_file(
    upload: Path, target: str, options: ReadOptions, settings: Settings
) -> tuple[list[tuple[str, Value]], list[Notice]]:
    """The file's pairs of event id and label, and warnings about how it was read.

    The columns are `event_id` and `label`, or the target's name for the latter. A row with either blank is skipped.
    """
    with open_table(upload, options, settings, expected=["event_id", "label", target]) as source:
        label_column = "label" if source.find(["label"]) or not source.find([target]) else target
        names = ["event_id", label_column] if options.header else ["column_1", "column_2"]
        ids, labels = source.positions(names, "Labels need")
        staged = StagedTable.load(source, upload.with_name("cells"), options, settings, [ids, labels])
        staged.drop_total_row()
        pairs = staged.query(f"SELECT c{ids}, c{labels} FROM {staged.table} WHERE c{ids} || c{labels} IS NOT NULL")
    if not pairs:
        raise InvalidInputError("No row of the file has both an event id and a label.", code="no_labels")
    return pairs, staged.warnings


def apply_labels(name: str, pairs: Iterable[tuple[str, Value | None]], registry: Registry) -> LabelResult:
    """Stores pairs of event id and label. All are checked before any is stored. A later label replaces an earlier."""
    classes = registry.models.get(name).card.classes
    if len(classes) != 2:
        raise InvalidInputError(
            "Labels are for decisions, which need a model of two classes.", code="needs_two_classes"
        )

    class_index = cache(partial(find_label, labels=classes))
    labels: dict[str, str | None] = {}
    errors = []
    for position, (event_id, label) in enumerate(pairs):
        index = None if label is None else class_index(to_text(label))
        labels[event_id] = None if index is None else to_text(classes[index])
        if NUL in event_id:
            errors.append(
                FieldError(f"labels.{position}.event_id", f"The id {quoted(event_id)} holds a NUL character.")
            )
        elif label is not None and index is None:
            message = (
                f"The label {quoted(label)} of event {quoted(event_id)} "
                f"is not one of the classes {format_list(classes)}."
            )
            errors.append(FieldError(f"labels.{position}.label", message))
        elif NUL in (labels[event_id] or ""):
            errors.append(FieldError(f"labels.{position}.label", f"The label {quoted(label)} holds a NUL character."))
        if len(errors) == MAX_ERRORS:
            break
    if errors:
        raise InvalidInputError(errors[0].message, code="invalid_label", errors=errors)
    unknown = registry.events.label(name, labels)
    return LabelResult(
        labelled=len(labels) - len(unknown), unknown=unknown[:MAX_UNKNOWN_LISTED], unknown_count=len(unknown)
    )
