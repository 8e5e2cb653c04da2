"""Adds a table's rows to the event log, with their labels, without deciding them."""

import hashlib
import time
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
from pydantic import BaseModel, Field

from app.core.arrays import Floats
from app.core.errors import InvalidInputError, format_list, quoted
from app.decisions.event_times import EARLIEST, check_event_time
from app.features.encoders import DatetimeEncoder, KeyEncoder, NumberEncoder
from app.registry.names import MAX_EVENT_ID_LENGTH, NUL
from app.registry.orm import IMPORTED, NewEvent
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.scoring.wire import encode_json
from app.tables.ingest import ingest
from app.tables.options import ReadOptions
from app.tables.parsing.values import fold_name, to_text
from app.tables.profile import ColumnType, Notice
from app.tables.table import Table
from app.training.checks import check_columns
from app.training.classes import find_label
from app.training.history.log import input_cells

BLOCK_SIZE = 5000
# The columns of a model without history.
ID_COLUMN = "event_id"
TIME_COLUMN = "at"
_LATEST = 2e11  # in the year 8307


class ImportResult(BaseModel):
    imported: int
    already_logged: int = Field(
        description="Rows whose id was in the log. They only add a label, or a field that it lacked."
    )
    warnings: list[Notice] = []


def import_file(name: str, upload: Path, options: ReadOptions, registry: Registry) -> ImportResult:
    """Every row is checked before any is stored. `upload` must lie in a scratch folder."""
    model = registry.models.get(name)
    predictor = registry.files.load(model.file, Predictor)
    if predictor.positive is None:
        raise InvalidInputError("Events need a model of two classes.", code="needs_two_classes")
    parquet = upload.with_name("table.parquet")
    profile = ingest(upload, parquet, _as_in_training(options, predictor), registry.settings, _types(predictor))
    names = {fold_name(name): name for name in (*_types(predictor), *predictor.inputs.names, predictor.target) if name}
    for column in profile.columns:  # `Card ID` is `card_id`, as in a file to score
        if names.get(fold_name(column.name), column.name) not in profile.by_name():
            column.name = names[fold_name(column.name)]
    table = Table(parquet, profile)
    _check_table(table, predictor)
    result = import_table(table, name, model.version, predictor, registry)
    result.warnings = table.profile.warnings + _no_labels_warning(table, predictor)
    return result


def import_table(table: Table, name: str, version: int, predictor: Predictor, registry: Registry) -> ImportResult:
    """`version` is one that exists. `predictor` says which columns are the id, the time and the label."""
    result = ImportResult(imported=0, already_logged=0)
    needed = predictor.history.logged_columns if predictor.history else []
    events = _events(table, name, version, predictor)
    while block := list(islice(events, BLOCK_SIZE)):
        imported = registry.events.add(name, block, needed)
        result.imported += imported
        result.already_logged += len(block) - imported
    return result


def _types(predictor: Predictor) -> dict[str, ColumnType]:
    """In a short file, keys could all look like numbers or dates."""
    keys = [encoder.name for encoder in predictor.inputs.features if isinstance(encoder, KeyEncoder)]
    return dict.fromkeys([ID_COLUMN, *keys], "id")


def _as_in_training(options: ReadOptions, predictor: Predictor) -> ReadOptions:
    """A short file may not show its own order of dates."""
    defaults: dict[str, object] = {}
    for encoder in predictor.inputs.features:
        if isinstance(encoder, DatetimeEncoder):
            defaults |= {"date_order": encoder.date_order} if encoder.date_order in ("dmy", "mdy") else {}
            defaults |= {"zones": encoder.zones} if encoder.zones else {}
    return options.model_copy(update={name: value for name, value in defaults.items() if not getattr(options, name)})


def _check_table(table: Table, predictor: Predictor) -> None:
    history = predictor.history
    columns = table.profile.by_name()
    id_column = _id_column(table, predictor)
    needed = [name for name in history.event_columns if name != history.id] if history else []
    check_columns("file", [id_column, *needed], columns)
    if columns[id_column].missing:
        message = f"{columns[id_column].missing:,} rows have no {quoted(id_column)}. Give every event an id."
        raise InvalidInputError(message, code="invalid_event_id")
    if history and history.amount:
        NumberEncoder(history.amount).cells(*table.series([history.amount]))  # raises unless they are numbers
    times = _times(table, predictor)
    for row in (times.argmax(), times.argmin()):  # either finds a NaN first
        try:
            check_event_time(times[row])
        except InvalidInputError as error:
            raise InvalidInputError(f"Row {row + 1:,} of the table: {error}", code=error.code) from None


def _no_labels_warning(table: Table, predictor: Predictor) -> list[Notice]:
    if predictor.target in table.profile.by_name():
        return []
    return [Notice(code="no_labels", message=f"The file has no column {quoted(predictor.target)}, so no labels.")]


def _id_column(table: Table, predictor: Predictor) -> str:
    columns = table.profile.by_name()
    if predictor.history and (predictor.history.id in columns or ID_COLUMN not in columns):
        return predictor.history.id
    return ID_COLUMN


def _times(table: Table, predictor: Predictor) -> Floats:
    if history := predictor.history:
        [series] = table.series([history.time])
        return history.seconds(input_cells(history, history.time, {history.time: series}))
    if TIME_COLUMN in table.profile.by_name():
        [series] = table.series([TIME_COLUMN])
        return series.values if series.column.type == "number" else DatetimeEncoder(TIME_COLUMN).cells(series)
    return np.full(table.profile.rows, time.time())


def _labels(table: Table, predictor: Predictor) -> list[str | None]:
    if predictor.target not in table.profile.by_name():
        return [None] * table.profile.rows

    def class_number(value: str | float) -> float:
        if (index := find_label(value, predictor.labels)) is None:
            message = f"The label {quoted(value)} is not one of the classes {format_list(predictor.labels)}."
            raise InvalidInputError(message, code="invalid_label")
        return index

    [series] = table.series([str(predictor.target)])
    names = np.array([*predictor.class_names, None], object)
    labels: list[str | None] = names[np.nan_to_num(series.map(class_number), nan=-1).astype(int)].tolist()
    return labels


def _events(table: Table, name: str, version: int, predictor: Predictor) -> Iterator[NewEvent]:
    """Leaves out a row with no time, which is in no window."""
    id_column = _id_column(table, predictor)
    for row, at, label in zip(table.iter_rows(), _times(table, predictor), _labels(table, predictor), strict=True):
        if not EARLIEST <= at <= _LATEST:
            continue
        row.pop(str(predictor.target), None)
        text = encode_json(row)
        yield {
            "model": name,
            "event_id": _event_id(row[id_column], text),
            "at": float(at),
            "version": version,
            "policy": 0,
            "score": 0.0,
            "decision": IMPORTED,
            "label": label,
            "row": text.decode(),
            "grounds": "",
            "features": "{}" if predictor.history else None,
            "rules_revision": None,
            "rule": None,
            "matches": None,
            "expected_loss": None,
        }


def _event_id(value: str | float | None, row: bytes) -> str:
    """An id that is blank or cannot be stored is replaced by a hash, which is the same at the next import."""
    text = "" if value is None else to_text(value)
    if text and len(text) <= MAX_EVENT_ID_LENGTH and NUL not in text:
        return text
    return hashlib.sha256(text.encode() or row).hexdigest()[:32]
