"""The one definition of history features, for training, live decisions, predictions and files alike.

A row sees two pasts: the event log, and the rows that come with it. Events are ordered by time, then by arrival, and
the log's arrived first. A row sees only those before it. One that is in the log already has its place there.
"""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from app.core.arrays import Bools, Floats, Ints, blocks
from app.features.history.distinct import distinct_counts
from app.features.history.events import BLOCK_ROWS, EntityIndex, Events
from app.features.history.names import NEED_LABELS, WINDOWLESS, Feature
from app.features.history.past import Past
from app.features.history.timeline import expand_ranges

MAX_THREADS = 4
LOCKED_ROWS = 1024  # beside a log, which decisions may be waiting for

Lock = Callable[[], AbstractContextManager[object]]


class Definition(NamedTuple):
    features: Sequence[Feature]
    label_delay: float
    amount_unit: float


@dataclass(frozen=True)
class _Companions:
    """The rows that come together, as an index."""

    index: EntityIndex
    slots: Ints  # each row's, or 0 if it is not in this index


class RowsInHistory:
    """Rows that are scored together.

    `log` is the event log's index for each entity, and is empty in training. It is read only inside `with lock()`.
    """

    def __init__(self, definition: Definition, rows: Events, log: Mapping[str, EntityIndex], lock: Lock) -> None:
        self._definition = definition
        self._log = log
        self._lock = lock
        self._originals = _first_with_same_id(rows.ids)
        self._rows = rows
        self._entities = list(dict.fromkeys(feature.entity for feature in definition.features))
        self._companions = {entity: self._index_rows(entity) for entity in self._entities}

    def values(self, block: slice = slice(None)) -> Floats:
        """The features of some of the rows, shaped (rows, features)."""
        rows = self._originals[block]
        values = np.full((len(self._definition.features), len(rows)), np.nan)
        for entity in self._entities:
            self._fill(values, rows, entity)
        return values.T

    def _fill(self, values: Floats, rows: Ints, entity: str) -> None:
        features = {i: feature for i, feature in enumerate(self._definition.features) if feature.entity == entity}
        known = np.flatnonzero(~np.isnan(self._rows.entities[entity][rows] + self._rows.times[rows]))
        if companions := self._companions[entity]:  # searches are much quicker in the index's own order
            known = known[np.argsort(companions.slots[rows[known]], kind="stable")]
        for part in blocks(len(known), LOCKED_ROWS if self._log else 2 * BLOCK_ROWS):
            places = known[part]
            with self._lock():
                summary = self._summarise(entity, rows[places], list(features.values()))
                for position, feature in features.items():
                    values[position][places] = summary.value(feature)

    def _index_rows(self, entity: str) -> _Companions | None:
        """None if there is a log, and no row can see another."""
        rows = self._rows
        log = self._log.get(entity)
        if log and len(set(rows.entities[entity].tolist())) == len(rows):
            return None
        is_new = self._originals == np.arange(len(rows))
        if log:
            for part in blocks(len(rows), LOCKED_ROWS):
                with self._lock():
                    is_new[part] &= ~_place_in_log(log, rows.take(part))[2]
        index = EntityIndex(entity, self._definition.amount_unit, rows.counted)
        slots = np.zeros(len(rows), np.intp)
        slots[is_new] = index.add(rows if is_new.all() else rows.take(is_new), np.flatnonzero(is_new))
        return _Companions(index, slots)

    def _summarise(self, entity: str, positions: Ints, features: list[Feature]) -> "_Summary":
        rows = self._rows.of_entity(entity).take(positions)
        entities = rows.entities[entity]
        places = []
        if log := self._log.get(entity):
            places.append((log, *_place_in_log(log, rows)[:2]))
        if companions := self._companions[entity]:
            starts = companions.index.events.starts(entities)
            ends = companions.slots[positions] - 1
            logged = np.flatnonzero(ends < 0)
            ends[logged] = companions.index.events.last_slots(starts[logged], rows.times[logged], "left")
            places.append((companions.index, starts, ends))

        windowed = [feature for feature in features if feature.kind not in (*WINDOWLESS, "distinct")]
        windows = sorted({feature.window for feature in windowed if feature.kind not in NEED_LABELS})
        label_windows = sorted({feature.window for feature in windowed if feature.kind in NEED_LABELS})
        sizes = np.array(windows).reshape(-1, 1), np.array(label_windows).reshape(-1, 1)
        delay = self._definition.label_delay
        pasts = [Past(index, entities, rows.times, starts, ends, *sizes, delay) for index, starts, ends in places]
        return _Summary(pasts, rows, windows, label_windows)


def table_values(definition: Definition, rows: Events) -> Floats:
    """The features of rows with no log before them, shaped (rows, features).

    Entities do not see one another, so blocks of them get an index each, and run side by side: NumPy releases the GIL.
    """
    originals = _first_with_same_id(rows.ids)
    repeats = np.flatnonzero(originals != np.arange(len(rows)))
    times = rows.times.copy()
    times[repeats] = np.nan  # so that they are no events
    rows = replace(rows, times=times, ids=np.broadcast_to(np.nan, len(rows)))
    values = np.empty((len(definition.features), len(rows)))

    def fill(entity: str, block: Ints) -> None:
        features = {i: feature for i, feature in enumerate(definition.features) if feature.entity == entity}
        events = rows.of_entity(entity).take(block)
        found = RowsInHistory(definition._replace(features=[*features.values()]), events, {}, nullcontext).values()
        for position, column in zip(features, found.T, strict=True):
            values[position][block] = column

    entities = list({feature.entity for feature in definition.features})
    with ThreadPoolExecutor(MAX_THREADS) as pool:
        by_entity = zip(entities, pool.map(rows.blocks_by, entities), strict=True)
        for task in [pool.submit(fill, entity, block) for entity, parts in by_entity for block in parts]:
            task.result()
    values[:, repeats] = values[:, originals[repeats]]
    return values.T


class _Summary:
    """Joins the pasts of some rows into their features."""

    def __init__(self, pasts: list[Past], rows: Events, windows: list[float], label_windows: list[float]) -> None:
        self._pasts = pasts
        self._rows = rows
        self._windows = windows
        self._label_windows = label_windows

    def value(self, feature: Feature) -> Floats | Ints:
        pasts = self._pasts
        match feature.kind:
            case "since_last":
                return self._since(reduce(np.maximum, (past.last_time for past in pasts)))
            case "since_first":
                return self._since(reduce(np.minimum, (past.first_time for past in pasts)))
            case "since_fraud":
                return self._since(reduce(np.maximum, (past.frauds.last_time for past in pasts)))
            case "since_good":
                return self._since(reduce(np.maximum, (past.last_good_time for past in pasts)))
            case "fraud_streak":
                return pasts[0].frauds.streak if len(pasts) == 1 else _joint_streak(*pasts)
            case "distinct":
                return distinct_counts(pasts, str(feature.column), feature.window)
        by_window: Floats = getattr(self, f"_{feature.kind}")
        windows = self._label_windows if feature.kind in NEED_LABELS else self._windows
        values: Floats = by_window[windows.index(feature.window)]
        return values

    @cached_property
    def _count(self) -> Ints:
        return reduce(np.add, (past.counts for past in self._pasts))

    @cached_property
    def _sum(self) -> Floats:
        units = reduce(np.add, (past.totals("units") for past in self._pasts))
        sums: Floats = units / (1 / self._pasts[0].index.amount_unit)
        return sums

    @cached_property
    def _mean(self) -> Floats:
        return _divide(self._sum, reduce(np.add, (past.totals("amounts") for past in self._pasts)))

    @cached_property
    def _ratio(self) -> Floats:
        return _divide(self._rows.amounts, self._mean)

    @cached_property
    def _frauds(self) -> Ints:
        return reduce(np.add, (past.frauds.counts for past in self._pasts))

    @cached_property
    def _fraud_rate(self) -> Floats:
        return _divide(self._frauds, reduce(np.add, (past.label_counts for past in self._pasts)))

    def _since(self, times: Floats) -> Floats:
        return np.where(np.isinf(times), np.nan, self._rows.times - times)


def _divide(numerator: Floats | Ints, denominator: Floats | Ints) -> Floats:
    return numerator / np.where(denominator == 0, np.nan, denominator)


def _joint_streak(log: Past, companions: Past) -> Ints:
    """Each past's streak counts only as far back as the other's last good event."""
    in_log = log.label_ends - log.index.events.last_slots(log.starts, companions.last_good_time)
    before_good = companions.index.events.last_slots(companions.starts, log.last_good_time, "left")
    in_companions = companions.label_ends - before_good
    streak: Ints = np.minimum(log.frauds.streak, in_log) + np.minimum(companions.frauds.streak, in_companions)
    return streak


def _place_in_log(log: EntityIndex, rows: Events) -> tuple[Ints, Ints, Bools]:
    """Each row's segment, the slot of the last event before it, and whether the row is itself one of the events."""
    timeline = log.events
    starts = timeline.starts(rows.entities[log.entity])
    times = np.fmin(rows.times, np.finfo(float).max)
    ends = timeline.last_slots(starts, times)
    is_logged = np.zeros(len(rows), bool)
    if len(tied := np.flatnonzero((timeline.times[ends] == times) & ~np.isnan(rows.ids))):
        # Each instant's events are listed once, and looked up among the rows by their instant and id.
        lasts, first_rows, instants = np.unique(ends[tied], return_index=True, return_inverse=True)
        before = timeline.last_slots(starts[tied[first_rows]], times[tied[first_rows]], "left")
        slots, slot_instants = expand_ranges(before + 1, lasts - before)
        wanted, wanted_by = np.unique(instants << 32 | rows.short_ids[tied], return_inverse=True)
        logged = slot_instants << 32 | timeline.columns["id"][slots]
        matches = wanted.searchsorted(logged).clip(max=len(wanted) - 1)
        is_match = wanted[matches] == logged
        own_slots = np.zeros(len(wanted), np.intp)
        own_slots[matches[is_match]] = slots[is_match]
        is_logged[tied] = own_slots[wanted_by] > 0
        ends[is_logged] = own_slots[wanted_by][is_logged[tied]] - 1
    return starts, ends, is_logged


def _first_with_same_id(ids: Floats) -> Ints:
    """For each row, itself, or the earlier row that it repeats."""
    if len(ids) < 2 or np.isnan(ids).all():
        return np.arange(len(ids))
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True, equal_nan=False)
    return first[inverse]
