"""Events as examples to learn from: each with its label, or an estimate or a weight for what is missing."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from app.core.errors import quoted
from app.decisions.event_columns import id_column, typed_rows
from app.decisions.payments import read_whole_log
from app.registry.documents.card import Card
from app.registry.events import EventFilter
from app.registry.orm import Dataset
from app.registry.registry import Registry
from app.registry.storage.files import file_sha256
from app.scoring.predictor import Predictor
from app.scoring.rows import NamedRow
from app.tables.parsing.datetimes import format_instant
from app.tables.profile import Notice
from app.tables.profiling import TypedColumn
from app.tables.typed_rows import TypedRow, write_rows
from app.training.estimates import WEIGHT_COLUMN, estimate_column


class Record(NamedTuple):
    row: NamedRow
    at: float
    is_example: bool
    is_imported: bool


class Examples:
    """Where the labels of decided events cannot support a truth, `shortfall` says why, and they count as they are."""

    def __init__(self, window: EventFilter, card: Card, predictor: Predictor, registry: Registry) -> None:
        self._window = window
        self._predictor = predictor
        self._registry = registry
        self._estimate_column = estimate_column(predictor.target, predictor.class_names[predictor.positive or 0])
        log = read_whole_log(window, card, registry)
        self.shortfall = log.shortfall
        self.count = np.count_nonzero(log.truth.weights)
        self.decided = np.count_nonzero(log.truth.weights[~log.is_imported])
        self._keys = log.payments.keys
        self._truth = log.truth
        self._is_imported = log.is_imported
        self._has_label = ~np.isnan(log.payments.labels)

    @property
    def columns(self) -> dict[str, TypedColumn]:
        """Those for estimates and weights, where any example needs them."""
        truth = self._truth
        is_written = truth.weights > 0 if self._predictor.history is None else (truth.weights > 0) | self._has_label
        is_needed = {
            self._estimate_column: truth.is_estimated[is_written].any(),
            WEIGHT_COLUMN: (truth.weights[is_written] != 1).any(),
        }
        return {name: TypedColumn(name, "number", ".") for name in is_needed if is_needed[name]}

    def records(self) -> Iterator[Record]:
        """Each example. With history the others come too, since they are its past.

        The row also has the event's id, time and label. A feature with one of those names keeps its own value.
        """
        predictor = self._predictor
        features = set(predictor.inputs.names) - {predictor.history and id_column(predictor)}
        positive = predictor.positive or 0
        truth = self._truth
        for event in self._registry.events.records(self._window):
            place = self._keys.searchsorted(event.key)
            if place == len(self._keys) or self._keys[place] != event.key:  # it came just now
                continue
            weight = truth.weights.item(place)
            if not (weight or predictor.history):
                continue
            fraud = truth.fraud.item(place)
            is_estimated = truth.is_estimated[place]
            has_label = self._has_label[place] or (weight and not is_estimated)
            added: NamedRow = {
                "event_id": event.event_id,
                id_column(predictor): event.event_id,
                "decided_at": format_instant(event.at),
                str(predictor.target): predictor.class_names[positive if fraud else 1 - positive]
                if has_label
                else None,
                self._estimate_column: fraud if is_estimated and weight else None,
                WEIGHT_COLUMN: weight,
            }
            row = event.row | {name: value for name, value in added.items() if name not in features}
            yield Record(row, event.at, weight > 0, self._is_imported.item(place))

    def store(
        self, name: str, columns: Sequence[TypedColumn], rows: Iterable[NamedRow], earlier: Iterable[TypedRow] = ()
    ) -> Dataset:
        """Stores the `earlier` rows and then the events' `rows`, as a new version of the data set `name`."""
        registry = self._registry
        wrong_types: Counter[str] = Counter()
        all_rows = chain(earlier, typed_rows(rows, columns, self._predictor, wrong_types))
        with registry.files.scratch() as folder:
            parquet = folder / "table.parquet"
            profile = write_rows(columns, all_rows, parquet, registry.settings)
            for column in columns:
                if count := wrong_types[column.name]:
                    message = (
                        f"In {count:,} of {profile.rows:,} events, {quoted(column.name)} is not a {column.type}, "
                        "and was exported as missing."
                    )
                    profile.warnings.append(Notice(code="wrong_type", message=message))
            profile.warnings += self._warnings()
            dataset = registry.datasets.add(name, parquet, profile, file_sha256(parquet))
        if self._predictor.history:  # training on it need not put it into the log, which would revive erased events
            registry.models.note_import(self._window.model, dataset.sha256)
        return dataset

    def _warnings(self) -> Iterator[Notice]:
        if self.shortfall:
            yield self.shortfall
        if count := np.count_nonzero(self._has_label & (self._truth.weights == 0)):
            message = f"{count:,} labelled events do not count, since the events of their time have no labels yet."
            yield Notice(code="partly_labelled", message=message)
