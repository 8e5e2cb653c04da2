"""A model's history, as it is stored: which columns make an event, and how its features join the row's own."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from app.core.arrays import Bools, Floats
from app.core.stored import Stored
from app.features.encoders import CategoryEncoder, Encoder, KeyEncoder
from app.features.history.events import FIBONACCI, NEVER, EntityIndex, Events
from app.features.history.names import NEED_LABELS, Feature, entity_name, parse_feature
from app.features.history.values import Definition, Lock, RowsInHistory, table_values
from app.features.numeric_dates import Notation, to_seconds
from app.features.schema import Schema

AMOUNT_DIGITS = 8  # sums are exact to this many digits of a usual amount


@dataclass(frozen=True, eq=False)
class History(Stored, tag="history"):
    """`inputs` is what a row holds: the columns named here, and the model's other features.

    The id and the entities' columns are read by a `KeyEncoder`, and the id is optional.
    """

    inputs: Schema
    feature_names: tuple[str, ...]
    id: str
    time: str
    entities: tuple[tuple[str, ...], ...]
    amount: str | None
    label_delay: float  # in seconds
    amount_unit: float = 1.0  # see `amount_unit`
    notation: Notation | None = None  # of a time that is a number, unless it is one of seconds
    label_time: Encoder | None = None

    @cached_property
    def entity_names(self) -> list[str]:
        return list(map(entity_name, self.entities))

    @cached_property
    def features(self) -> list[Feature]:
        parsed = (parse_feature(name, self.entity_names) for name in self.feature_names)
        return [feature for feature in parsed if feature]

    @cached_property
    def descriptions(self) -> dict[str, str]:
        return {feature.name: feature.description for feature in self.features}

    @cached_property
    def counted(self) -> list[str]:
        """The columns whose distinct values are counted."""
        return sorted({feature.column for feature in self.features if feature.column})

    @cached_property
    def event_columns(self) -> list[str]:
        """The inputs that `events` needs."""
        names = [self.id, self.time, self.amount, *(name for entity in self.entities for name in entity), *self.counted]
        return [name for name in dict.fromkeys(names) if name is not None]

    @cached_property
    def logged_columns(self) -> list[str]:
        """The fields that history reads in a logged row."""
        names = [name for name in self.event_columns if name != self.id]
        return [*names, self.label_time.name] if self.label_time else names

    def reaching_beyond(self, seconds: float) -> list[str]:
        """The features that read events older than this."""
        return [
            feature.name
            for feature in self.features
            if not feature.window or feature.window + self.label_delay * (feature.kind in NEED_LABELS) > seconds
        ]

    def columns(self, cells: Floats) -> dict[str, Floats]:
        """The columns of a matrix of `inputs`' cells, by name."""
        return dict(zip(self.inputs.names, cells.T, strict=True))

    def seconds(self, cells: Floats) -> Floats:
        """From the cells of the time, or of the label's time."""
        return to_seconds(cells, self.notation) if self.notation else cells

    def events(
        self,
        columns: Mapping[str, Floats],
        is_fraud: Bools | None = None,
        label_cells: Floats | None = None,
        times: Floats | None = None,
    ) -> Events:
        """From cells by name. `label_cells` are those of `label_time`, and `times` replace the time's column."""
        times = self.seconds(columns[self.time]) if times is None else times
        known_at = np.full(len(times), NEVER)
        if is_fraud is not None:
            known_at[is_fraud] = -np.inf
            if label_cells is not None and self.label_time:
                arrivals = self.seconds(label_cells) if self.label_time.type == "number" else label_cells
                known_at[is_fraud] = np.fmax(arrivals[is_fraud], -np.inf)  # a blank leaves it to the delay
        return Events(
            ids=columns[self.id],
            times=times,
            amounts=columns[self.amount] if self.amount else np.full(len(times), np.nan),
            fraud_known_at=known_at,
            entities={entity_name(entity): _combine([columns[name] for name in entity]) for entity in self.entities},
            counted={name: columns[name] for name in self.counted},
        )

    def place(self, rows: Events, log: Mapping[str, EntityIndex], lock: Lock) -> RowsInHistory:
        """Its `values` are the rows' features, in the order of `features`."""
        return RowsInHistory(self._definition, rows, log, lock)

    def table_values(self, rows: Events) -> Floats:
        """The features of rows that are a whole log."""
        return table_values(self._definition, rows)

    @property
    def _definition(self) -> Definition:
        return Definition(self.features, self.label_delay, self.amount_unit)

    def join(self, schema: Schema, cells: Floats, values: Floats) -> Floats:
        """The cells of the model's `schema`, from those of `inputs` and the values of `features`."""
        positions = {name: position for position, name in enumerate([*self.inputs.names, *self.feature_names])}
        joined = np.hstack([cells, values])[:, [positions[name] for name in schema.names]]
        for position, feature in enumerate(schema.features):
            if isinstance(feature, CategoryEncoder) and feature.name in self._keys:
                joined[:, position] = feature.cells_of_keys(joined[:, position])
        return np.ascontiguousarray(joined)

    @cached_property
    def _keys(self) -> set[str]:
        return {encoder.name for encoder in self.inputs.features if isinstance(encoder, KeyEncoder)}


def amount_unit(amounts: Floats) -> float:
    """The power of ten in whole multiples of which amounts like these are summed, so that no rounding piles up."""
    sizes = np.abs(amounts[(amounts != 0) & ~np.isnan(amounts)])
    usual = float(np.median(sizes)) if len(sizes) else 1.0
    return 10.0 ** (math.floor(math.log10(usual)) - AMOUNT_DIGITS)


def _combine(parts: list[Floats]) -> Floats:
    """One key from those of a compound entity's columns. It is blank if any of them is."""
    if len(parts) == 1:
        return parts[0]
    mixed = np.zeros(len(parts[0]), np.uint64)
    for part in parts:
        mixed = (mixed + np.nan_to_num(part).astype(np.uint64)) * FIBONACCI
    return np.where(np.isnan(sum(parts)), np.nan, mixed >> np.uint64(12))
