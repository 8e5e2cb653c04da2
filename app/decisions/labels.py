"""Labels that arrive after the decision."""

import errno
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache, partial
from itertools import chain
from operator import not_
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, Field

from app.core.errors import FieldError, InvalidInputError, format_list, quoted
from app.registry.events import StoredLabels
from app.registry.names import MAX_EVENT_ID_LENGTH, NUL
from app.registry.registry import Registry
from app.strict import StrictModel
from app.tables.duck import literal
from app.tables.options import ReadOptions
from app.tables.parsing.staging import StagedTable
from app.tables.parsing.values import to_text
from app.tables.profile import Notice, Value
from app.tables.readers.formats import open_table
from app.tables.readers.source import Source
from app.training.classes import find_label

MAX_UNKNOWN_LISTED = 1000
MAX_ERRORS = 20
BLOCK_SIZE = 5000  # the labels that are held in memory at a time
_WITH_POINT = re.compile(r"([0-9]+)\.0+")


class Label(StrictModel):
    event_id: Annotated[str, Field(max_length=MAX_EVENT_ID_LENGTH)] | int
    label: Value | None = Field(description="One of the model's classes. Null takes a label back.")


class Labels(StrictModel):
    labels: list[Label]


class LabelResult(BaseModel):
    labelled: int
    unknown: list[str] = Field(description=f"Ids that name no event: the first {MAX_UNKNOWN_LISTED:,}.")
    unknown_count: int
    replaced: int = Field(0, description="If any: how many changed or took back an earlier label.", exclude_if=not_)
    warnings: list[Notice] = Field([], description="If any: about how a file was read.", exclude_if=not_)


class LabelOptions(ReadOptions):
    label: str | None = Field(
        None, min_length=1, description="For a file that only lists ids, such as chargebacks: the label of them all."
    )


def apply_label_file(name: str, upload: Path, options: LabelOptions, registry: Registry) -> LabelResult:
    """`apply_labels` for a file. Its columns are `event_id` and `label`, or have the names that they had in training.

    A row with either blank is skipped.
    """
    settings = registry.settings
    card = registry.models.get(name).card
    joined = card.lineage.request.labels
    id_names = ["event_id", *([card.history.id] if card.history else []), *([joined.on] if joined else [])]
    label_names = ["label", card.target or ""]
    with open_table(upload, options, settings, expected=id_names + label_names) as source:
        if not options.header:
            id_names, label_names = ["column_1"], [] if options.label else ["column_2"]
        ids, labels = _find_columns(source, id_names, label_names)
        if labels is None and options.label is None:
            raise InvalidInputError(
                f"Labels need the column {' or '.join(map(quoted, label_names))}, which the file lacks. "
                "If all its events have one label, as chargebacks do, pass `label=VALUE`, "
                f"with one of the classes {format_list(card.classes)}.",
                code="unknown_column",
            )
        source.database.execute("SET threads = 1")  # to keep the order, several would hold ever more rows in memory
        columns = [ids] if labels is None else [ids, labels]
        staged = StagedTable.load(source, upload.with_name("cells"), options, settings, columns)
        staged.drop_total_row()
        label = literal(options.label) if labels is None else f"c{labels}"
        query = f"SELECT c{ids}, {label} FROM {staged.table} WHERE c{ids} || {label} IS NOT NULL"
        pairs = iter(source.database.execute(query).fetchone, None)
        first = next(pairs, None)
        if first is None:
            raise InvalidInputError("No row of the file has both an event id and a label.", code="no_labels")
        result = apply_labels(name, chain([first], pairs), registry)
    result.warnings = staged.warnings
    return result


def _find_columns(source: Source, id_names: list[str], label_names: list[str]) -> tuple[int, int | None]:
    """The positions of the ids and of the labels, each by the first of its names that the file has."""
    ids, labels = ([p for name in names for p in source.find([name]).values()] for names in (id_names, label_names))
    ids = ids or source.positions(id_names[-1:], "Labels need")  # raises
    return ids[0], labels[0] if labels else None


def apply_labels(name: str, pairs: Iterable[tuple[str, Value | None]], registry: Registry) -> LabelResult:
    """Stores pairs of event id and label. All are checked before any is stored. A later label replaces an earlier."""
    classes = registry.models.get(name).card.classes
    if len(classes) != 2:
        raise InvalidInputError(
            "Labels are for decisions, which need a model of two classes.", code="needs_two_classes"
        )

    result = LabelResult(labelled=0, unknown=[], unknown_count=0)
    with registry.files.scratch() as folder, _scratch_database(folder) as database:
        # A dict on disk: each id keeps its first position and its last label.
        database.execute("CREATE TABLE labels (event_id TEXT UNIQUE, label TEXT)")
        upsert = "INSERT INTO labels VALUES (?, ?) ON CONFLICT (event_id) DO UPDATE SET label = excluded.label"
        database.executemany(upsert, _checked(pairs, classes))
        rows = database.execute("SELECT event_id, label FROM labels ORDER BY rowid")
        while block := dict(rows.fetchmany(BLOCK_SIZE)):
            unknown, replaced = _store(name, block, registry)
            result.replaced += replaced
            result.labelled += len(block) - len(unknown)
            result.unknown += unknown[: MAX_UNKNOWN_LISTED - len(result.unknown)]
            result.unknown_count += len(unknown)
    return result


def _store(name: str, labels: dict[str, str | None], registry: Registry) -> StoredLabels:
    """A data frame writes the id 7 as 7.0, so that is tried without its point too."""
    unknown, replaced = registry.events.label(name, labels)
    whole = {event_id: number[1] for event_id in unknown if (number := _WITH_POINT.fullmatch(event_id))}
    retried = registry.events.label(name, {whole[event_id]: labels[event_id] for event_id in whole})
    still_unknown = set(retried.unknown)
    unknown = [event_id for event_id in unknown if event_id not in whole or whole[event_id] in still_unknown]
    return StoredLabels(unknown, replaced + retried.replaced)


def _checked(pairs: Iterable[tuple[str, Value | None]], classes: Sequence[Value]) -> Iterator[tuple[str, str | None]]:
    """Each pair with its label as a class's text. Raises at the end if any was at fault."""
    class_index = lru_cache(partial(find_label, labels=classes))
    errors = []
    for position, (event_id, label) in enumerate(pairs):
        index = None if label is None else class_index(to_text(label))
        text = None if index is None else to_text(classes[index])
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
        elif NUL in (text or ""):
            errors.append(FieldError(f"labels.{position}.label", f"The label {quoted(label)} holds a NUL character."))
        if len(errors) == MAX_ERRORS:
            break
        yield event_id, text
    if errors:
        raise InvalidInputError(errors[0].message, code="invalid_label", errors=errors)


@contextmanager
def _scratch_database(folder: Path) -> Iterator[sqlite3.Connection]:
    """An SQLite database that is never committed. It writes to disk only what outgrows its cache of 2 MB."""
    try:
        with closing(sqlite3.connect(folder / "scratch.db")) as database:
            database.executescript("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")
            yield database
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise
