"""What history needs to know of events, and an index of them by entity."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from app.core.arrays import Bools, Floats, Ints
from app.features.history.timeline import Columns, Timeline

NEVER = np.inf
FIBONACCI = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it mixes a key's bits into the highest ones
BLOCK_ROWS = 32_768  # keeps the arrays of one pass within the processor's cache
MAX_UNITS = 1e16  # of one amount, so that no window's sum overflows


@dataclass(frozen=True)
class Events:
    """An array for each thing that is known of them. Ids and entities are cells of a `KeyEncoder`, and NaN if blank."""

    ids: Floats
    times: Floats
    amounts: Floats
    fraud_known_at: Floats  # NEVER for a good or unlabelled event, and -inf if the label delay alone says when
    entities: Mapping[str, Floats]
    counted: Mapping[str, Floats]  # the columns whose distinct values are counted

    def __len__(self) -> int:
        return len(self.times)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        arrays = zip(*((part.ids, part.times, part.amounts, part.fraud_known_at) for part in parts), strict=True)
        ids, times, amounts, fraud_known_at = map(np.concatenate, arrays)
        entities = {name: np.concatenate([part.entities[name] for part in parts]) for name in parts[0].entities}
        counted = {name: np.concatenate([part.counted[name] for part in parts]) for name in parts[0].counted}
        return cls(ids, times, amounts, fraud_known_at, entities, counted)

    def take(self, rows: Ints | Bools | slice) -> Self:
        return type(self)(
            self.ids[rows],
            self.times[rows],
            self.amounts[rows],
            self.fraud_known_at[rows],
            {name: cells[rows] for name, cells in self.entities.items()},
            {name: cells[rows] for name, cells in self.counted.items()},
        )

    def of_entity(self, entity: str) -> Self:
        """Without the other entities' keys, which need not be copied then."""
        return replace(self, entities={entity: self.entities[entity]})

    def blocks_by(self, entity: str) -> list[Ints]:
        """The rows in blocks that share no entity. One entity's rows stay in their order."""
        bits = self.entities[entity].view(np.uint64)
        hashes = (bits ^ bits >> 32) * FIBONACCI >> 32 << 32
        ordered = np.sort(hashes | np.arange(len(self), dtype=np.uint64))  # several times as fast as `argsort`
        cuts = np.unique(ordered.searchsorted(ordered[::BLOCK_ROWS] >> 32 << 32))
        return np.split(ordered.astype(np.uint32).astype(np.intp), cuts[1:])

    @property
    def short_ids(self) -> Ints:
        """32 bits, which tell apart one entity's events of one instant. 0 if there is no id."""
        return (np.fmax(self.ids, -1) + 1).astype(np.int64).astype(np.uint32)


class EntityIndex:
    """The events of one kind of entity, such as cards. Frauds are rare and their labels change, so they stand apart."""

    def __init__(self, entity: str, amount_unit: float, counted: Iterable[str]) -> None:
        self.entity = entity
        self.amount_unit = amount_unit
        self._counted = list(counted)
        values = {"id": np.uint32} | {f"of {column}": np.float64 for column in self._counted}
        self.events = Timeline(values, totals={"units": np.int64, "amounts": np.int32})
        self.frauds = Timeline({"known_at": np.float64}, totals={})
        self.longest_label_wait = 0.0

    def add(self, events: Events, keys: Ints) -> Ints:
        """Returns each event's slot, or 0 for one without an entity or a time. `keys` give the order of arrival."""
        slots = np.zeros(len(events), np.intp)
        rows = self._placeable(events)
        events = events.take(rows)
        has_amount = ~np.isnan(events.amounts)
        units = np.rint(np.where(has_amount, events.amounts, 0) / self.amount_unit).clip(-MAX_UNITS, MAX_UNITS)
        columns: Columns = {
            "key": keys[rows],
            "id": events.short_ids,
            "units": units.astype(np.int64),
            "amounts": has_amount,
        }
        columns |= {f"of {column}": events.counted[column] for column in self._counted}
        slots[rows] = self.events.upsert(events.entities[self.entity], events.times, columns)
        if len(frauds := np.flatnonzero(events.fraud_known_at < NEVER)):
            self.relabel(events.take(frauds), columns["key"][frauds])
        return slots

    def relabel(self, events: Events, keys: Ints) -> None:
        rows = self._placeable(events)
        events = events.take(rows)
        is_fraud = events.fraud_known_at < NEVER
        columns: Columns = {"key": keys[rows], "known_at": events.fraud_known_at}
        self.frauds.upsert(events.entities[self.entity], events.times, columns, keep=is_fraud)
        waits = events.fraud_known_at - events.times
        self.longest_label_wait = float(waits.max(where=is_fraud, initial=self.longest_label_wait))

    def remove(self, keys: Ints) -> None:
        self.events.remove(keys)
        self.frauds.remove(keys)

    def tidy(self) -> None:
        for timeline in (self.events, self.frauds):
            if timeline.is_wasteful:
                timeline.compact()

    def _placeable(self, events: Events) -> Ints | slice:
        is_blank = np.isnan(events.entities[self.entity] + events.times)
        return np.flatnonzero(~is_blank) if is_blank.any() else slice(None)
