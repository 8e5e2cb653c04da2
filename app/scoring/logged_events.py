"""From the event log's rows to what history needs of them."""

import math
from collections.abc import Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from app.core.arrays import Floats, Ints
from app.features.encoders import Encoder, KeyEncoder, NumberEncoder, key_cells
from app.features.history.events import Events
from app.features.history.history import History
from app.registry.events import LoggedEvents
from app.registry.registry import Registry
from app.scoring.rows import Number, read_cell


class LoggedEventReader:
    """A version without history may have decided an event, so a field that is absent or does not fit is blank."""

    def __init__(self, history: History, fraud_label: str) -> None:
        self._history = history
        self._fraud_label = fraud_label
        self._encoders = {encoder.name: encoder for encoder in history.inputs.features}
        self._names = [name for name in history.event_columns if name not in (history.id, history.time)]
        self._fields = {name: f"f{position}" for position, name in enumerate(history.logged_columns)}
        fields = [(field, Any, msgspec.field(default=None, name=name)) for name, field in self._fields.items()]
        row_type: Any = msgspec.defstruct("Row", fields, gc=False)
        self._decode = msgspec.json.Decoder(list[row_type]).decode  # it skips the other fields

    def read(self, logged: LoggedEvents) -> tuple[Events, Ints]:
        """The events, and their keys."""
        history = self._history
        rows: list[Any] = self._decode(logged.rows)
        columns = {name: self._cells(self._encoders[name], rows) for name in self._names}
        columns[history.id] = key_cells(logged.ids)

        times = np.array(logged.times, float)
        if not all(logged.have_own_times):  # the log has the time of the decision, and the row may have a better one
            own = history.seconds(self._cells(self._encoders[history.time], rows))
            times = np.where(np.array(logged.have_own_times, bool) | np.isnan(own), times, own)
        is_fraud = np.array(logged.labels, object) == self._fraud_label
        label_cells = self._cells(history.label_time, rows) if history.label_time else None
        return history.events(columns, is_fraud, label_cells, times), np.array(logged.keys, np.intp)

    def _cells(self, encoder: Encoder, rows: Sequence[Any]) -> Floats:
        return cells_or_blanks(encoder, list(map(attrgetter(self._fields[encoder.name]), rows)))


def cells_or_blanks(encoder: Encoder, values: Sequence[Any]) -> Floats:
    """The cells of one field's JSON values. One that does not fit is blank."""
    if isinstance(encoder, KeyEncoder):
        return key_cells(values)
    if isinstance(encoder, NumberEncoder):
        with suppress(msgspec.ValidationError):
            return np.array(msgspec.convert(values, list[Number]), float)
    return np.array([_cell_or_blank(encoder, value) for value in values], float)


def _cell_or_blank(encoder: Encoder, value: Any) -> float:
    try:
        return read_cell(encoder, value)
    except ValueError:
        return math.nan


def read_log(model: str, reader: LoggedEventReader, registry: Registry) -> tuple[Events, Ints] | None:
    """All of a model's events and their keys. None if there are none."""
    parts = list(map(reader.read, registry.events.logged(model)))
    if not parts:
        return None
    return Events.concatenate([events for events, _ in parts]), np.concatenate([keys for _, keys in parts])
