"""Each entity's events in the order of time, then arrival, in arrays that are quick both to search and to change.

An entity has a *segment* of slots: a header, its events, and some free slots. A slot's *point* is a complex number:
the segment's start, and the time (-inf for the header, +inf if free). NumPy orders complex numbers by their real
part first, so all points are sorted, and one `searchsorted` finds any entities' events at any times.

A change rewrites a segment only from the first slot that it touches, so adding to a busy entity costs no more than
adding to a quiet one. A segment that is full moves to the end, and leaves a gap.
"""

from collections.abc import Mapping
from itertools import repeat
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from app.core.arrays import Bools, Floats, Ints

Columns = dict[str, NDArray[Any]]

EMPTY = 0  # the start of a segment with no room, which stands for every entity that has no event
NO_KEY = -1
MANY = 256  # rows, from which a shortcut pays for itself
SPARE_SHARE = 1 / 16  # of a new segment, which may never grow
REGROWN_SPARE_SHARE = 1 / 2  # of one that has


class Timeline:
    """`columns` has a value for each slot. Its `key` orders events of the same time.

    A column in `totals` holds running totals within each segment instead. They are integers, so that the difference of
    two is exact whatever came before, even after an overflow.
    """

    def __init__(self, values: Mapping[str, DTypeLike], totals: Mapping[str, DTypeLike]) -> None:
        self._totals = list(totals)
        self.columns: Columns = {name: np.zeros(1, dtype) for name, dtype in {**values, **totals}.items()}
        self.columns["key"] = np.full(1, NO_KEY)
        self._points = _points(np.zeros(1), np.full(1, -np.inf))
        self._starts: dict[float, int] = {}  # by entity
        self._used = 1  # slots
        self._in_gaps = 0

    @property
    def times(self) -> Floats:
        return self._points.imag

    @property
    def is_wasteful(self) -> bool:
        return 2 * self._in_gaps > self._used + 10_000

    def starts(self, entities: Floats) -> Ints:
        """Each entity's header slot."""
        if len(entities) < MANY:
            return self._look_up(entities)
        heads, lengths = _runs(entities)
        return self._look_up(heads).repeat(lengths)

    def _look_up(self, entities: Floats) -> Ints:
        return np.fromiter(map(self._starts.get, entities.tolist(), repeat(EMPTY)), np.intp, len(entities))

    def last_slots(self, starts: Ints, times: Floats | float, side: Literal["left", "right"] = "right") -> Ints:
        """The slot of the last event up to each time, or before it for "left". The header if there is none."""
        points = self._points[: self._used]
        first = 0
        if len(starts) >= MANY:  # search only their segments
            first = int(starts.min())
            points = points[first : points.searchsorted(starts.max() + 1)]
        return points.searchsorted(_points(starts, times), side) + (first - 1)

    def upsert(self, entities: Floats, times: Floats, columns: Columns, keep: Bools | None = None) -> Ints:
        """Adds events, in place of any with the same key. Those not to `keep` are only removed.

        Returns each event's slot, which holds until the next change, and means nothing for one that was not kept.
        """
        heads, lengths = _runs(entities)
        distinct, groups = np.unique(heads, return_inverse=True)
        old_starts = self.starts(distinct)
        starts, slots = self._rewrite(old_starts, groups.repeat(lengths), times, columns, keep)
        has_moved = starts != old_starts
        self._starts.update(zip(distinct[has_moved].tolist(), starts[has_moved].tolist(), strict=True))
        return slots

    def remove(self, keys: Ints) -> None:
        """Removes events by their keys alone, which takes a pass over all slots."""
        slots = np.flatnonzero(np.isin(self.columns["key"][: self._used], keys))
        starts, groups = np.unique(self._points.real[slots].astype(np.intp), return_inverse=True)
        self._rewrite(starts, groups, self.times[slots], self._values(slots), np.zeros(len(slots), bool))

    def compact(self) -> None:
        """Closes the gaps, and forgets entities that have no event left."""
        entities = np.fromiter(self._starts, float, len(self._starts))
        starts = self.starts(entities)
        lengths = self.last_slots(starts, np.inf, "left") - starts
        entities, starts, lengths = entities[lengths > 0], starts[lengths > 0], lengths[lengths > 0]
        slots, groups = expand_ranges(starts, lengths + 1)
        times = self.times[slots]
        columns = {name: column[slots] for name, column in self.columns.items()}
        self._used = 1
        self._in_gaps = 0
        self._resize(1)
        new_starts = self._allocate(lengths, np.full(len(lengths), SPARE_SHARE))
        self._write(slots + (new_starts - starts)[groups], times, columns)
        self._starts = dict(zip(entities.tolist(), new_starts.tolist(), strict=True))

    def _rewrite(
        self, starts: Ints, groups: Ints, times: Floats, columns: Columns, keep: Bools | None
    ) -> tuple[Ints, Ints]:
        """`groups` says which of `starts` each event belongs to. Returns the new starts, and the events' slots."""
        count = len(times)
        unchanged = self._last_unchanged(starts, groups, times, columns["key"]) - starts  # events that stay in place
        tail, tail_groups = expand_ranges(
            starts + unchanged + 1, self.last_slots(starts, np.inf, "left") - starts - unchanged
        )
        if len(tail):  # these are taken out, and put back with the new ones
            tail_columns = self._values(tail)
            stays = ~np.isin(tail_columns["key"], columns["key"])
            keep = np.concatenate([np.ones(count, bool) if keep is None else keep, stays])
            groups = np.concatenate([groups, tail_groups])
            times = np.concatenate([times, self.times[tail]])
            columns = {name: np.concatenate([columns[name], values]) for name, values in tail_columns.items()}
            self.times[tail] = np.inf
            self.columns["key"][tail] = NO_KEY

        order = np.lexsort((columns["key"], _points(groups, times)))  # quick if they come grouped
        if keep is not None:
            order = order[keep[order]]
        added = np.bincount(groups[order], minlength=len(starts))
        starts = self._make_room(starts, unchanged, unchanged + added)
        slots, slot_groups = expand_ranges(starts + unchanged + 1, added)
        ordered = {name: columns[name][order] for name in self.columns}
        for name in self._totals:
            running = np.concatenate([[0], np.cumsum(ordered[name])])
            offsets = self.columns[name][starts + unchanged] - running[np.cumsum(added) - added]
            ordered[name] = running[1:] + offsets[slot_groups]
        self._write(slots, times[order], ordered)
        slot_of = np.zeros(len(times), np.intp)
        slot_of[order] = slots
        return starts, slot_of[:count]

    def _last_unchanged(self, starts: Ints, groups: Ints, times: Floats, keys: Ints) -> Ints:
        """In each segment, the last slot before all of these events. A newer event goes after those of its instant."""
        earliest = np.full(len(starts), np.inf)
        lowest_keys = np.full(len(starts), np.iinfo(np.int64).max)
        np.minimum.at(earliest, groups, times)
        np.minimum.at(lowest_keys, groups, keys)
        slots = self.last_slots(starts, earliest)
        if len(among_ties := np.flatnonzero(self.columns["key"][slots] >= lowest_keys)):
            slots[among_ties] = self.last_slots(starts[among_ties], earliest[among_ties], "left")
        return slots

    def _make_room(self, starts: Ints, unchanged: Ints, lengths: Ints) -> Ints:
        """Moves the segments that cannot hold `lengths` events, with their first `unchanged`. Returns all starts."""
        capacities = self.last_slots(starts, np.inf) - starts
        moving = np.flatnonzero(lengths > capacities)
        if not len(moving):
            return starts
        old = starts[moving]
        new = self._allocate(lengths[moving], np.where(old == EMPTY, SPARE_SHARE, REGROWN_SPARE_SHARE))
        slots, groups = expand_ranges(old + 1, unchanged[moving])
        self._write(slots + (new - old)[groups], self.times[slots], {n: c[slots] for n, c in self.columns.items()})
        self.columns["key"][slots] = NO_KEY
        self._in_gaps += int(capacities[moving].sum())
        starts = starts.copy()
        starts[moving] = new
        return starts

    def _allocate(self, lengths: Ints, spare_shares: Floats) -> Ints:
        """Appends empty segments, and returns their starts."""
        sizes = 1 + lengths + (lengths * spare_shares).astype(np.intp)
        starts: Ints = self._used + np.cumsum(sizes) - sizes
        new = slice(self._used, self._used + int(sizes.sum()))
        self._used = new.stop
        if self._used > len(self._points):
            self._resize(self._used + len(self._points) // 16)
        self._points.real[new] = np.repeat(starts, sizes)
        self.times[new] = np.inf
        self.times[starts] = -np.inf
        self.columns["key"][new] = NO_KEY
        return starts

    def _resize(self, size: int) -> None:
        for array in (self._points, *self.columns.values()):
            array.resize(size, refcheck=False)  # in place, with zeros: the system moves pages rather than copy them

    def _values(self, slots: Ints) -> Columns:
        """The events' own values, where the columns hold running totals."""
        values = {name: column[slots] for name, column in self.columns.items()}
        for name in self._totals:
            values[name] -= self.columns[name][slots - 1]
        return values

    def _write(self, slots: Ints, times: Floats, columns: Columns) -> None:
        self.times[slots] = times
        for name, column in self.columns.items():
            column[slots] = columns[name]


def expand_ranges(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """All the numbers in these ranges, one range after another, and the range that each came from."""
    ranges = np.arange(len(starts)).repeat(lengths)
    return np.arange(len(ranges)) + (starts + lengths - lengths.cumsum())[ranges], ranges


def _runs(entities: Floats) -> tuple[Floats, Ints]:
    """The value and length of each run of equal ones. Large tables come grouped by entity."""
    firsts = np.flatnonzero(entities != np.concatenate([[np.nan], entities[:-1]]))
    return entities[firsts], np.diff(firsts, append=len(entities))


def _points(starts: Ints | Floats, times: Floats | float) -> NDArray[np.complex128]:
    points = np.empty(np.shape(times) or starts.shape, complex)
    points.real = starts
    points.imag = times  # multiplying an infinity by 1j would make the real part NaN
    return points
