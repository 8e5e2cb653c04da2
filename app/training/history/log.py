"""A table read as a log of events. Every row with a time is history, whether or not it is trained or measured on."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.core.errors import quoted
from app.features.history.events import Events
from app.features.history.history import History
from app.tables.profile import Column, Notice
from app.tables.table import Series

ValuesOf = Callable[[History, Events], Floats]  # the events' history features, shaped (events, features)


@dataclass(frozen=True)
class Log:
    history: History
    events: Events  # one for each of the table's rows
    is_repeat: Bools  # an earlier row has its id
    blank_ids: int

    @classmethod
    def of(cls, history: History, columns: Mapping[str, Series], is_fraud: Bools, *, alone: bool) -> Self:
        """`alone` says that these events will meet no others, so that only repeated ids need to be hashed."""
        cells = {name: input_cells(history, name, columns) for name in history.event_columns if name != history.id}
        cells[history.id] = np.full(len(is_fraud), np.nan)
        is_repeat = np.zeros(len(is_fraud), bool)
        ids = columns.get(history.id)
        if ids and ids.column.distinct + ids.column.missing < len(is_fraud):
            is_repeat = ~np.isnan(ids.values)
            is_repeat[np.unique(ids.values, return_index=True)[1]] = False
        if ids and (not alone or is_repeat.any() or history.id in history.counted):
            cells[history.id] = input_cells(history, history.id, columns)
        arrivals = history.label_time
        label_cells = arrivals.cells(columns[arrivals.name]) if arrivals and arrivals.name in columns else None
        return cls(history, history.events(cells, is_fraud, label_cells), is_repeat, ids.column.missing if ids else 0)

    @property
    def is_event(self) -> Bools:
        return ~(self.is_repeat | np.isnan(self.events.times))

    def features(self, rows: Ints, values_of: ValuesOf) -> dict[str, Series]:
        """Each history feature as a column of those rows."""
        by_feature = zip(self.history.feature_names, values_of(self.history, self.events).T, strict=True)
        return {
            name: Series(Column(name=name, type="number", missing=0, distinct=len(rows)), values[rows], ())
            for name, values in by_feature
        }

    def warnings(self) -> Iterator[Notice]:
        history = self.history
        if timeless := np.count_nonzero(np.isnan(self.events.times)):
            message = f"{timeless:,} rows have no {quoted(history.time)}, so they have no history, and were left out."
            yield Notice(code="missing_times", message=message)
        if repeats := np.count_nonzero(self.is_repeat):
            message = f"{repeats:,} rows repeat an earlier row's {quoted(history.id)}, and were left out."
            yield Notice(code="repeated_ids", message=message)
        if self.blank_ids:
            message = f"{self.blank_ids:,} rows have no {quoted(history.id)}. Each counts as an event of its own."
            yield Notice(code="missing_ids", message=message)


def input_cells(history: History, name: str, columns: Mapping[str, Series]) -> Floats:
    return history.inputs.features[history.inputs.names.index(name)].cells(columns[name])
