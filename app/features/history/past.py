"""What one index holds of each row's past: counts, sums and times, from which every kind of feature is made.

A window is `(t - w, t]`. Labels count only up to `t - delay`, and an event without one counts as good.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from app.core.arrays import Floats, Ints
from app.features.history.events import EntityIndex


class KnownFrauds(NamedTuple):
    counts: Ints  # (windows, rows)
    last_time: Floats
    streak: Ints


@dataclass(frozen=True)
class Past:
    """Each array has a value for each row, and those of windows are shaped (windows, rows). No time is -inf."""

    index: EntityIndex
    entities: Floats
    times: Floats
    starts: Ints  # each row's segment of the index's events
    ends: Ints  # the slot of the last event before the row
    windows: Floats  # (windows, 1)
    label_windows: Floats
    label_delay: float

    @cached_property
    def before_windows(self) -> Ints:
        return self.index.events.last_slots(self.starts, self.times - self.windows)

    @property
    def counts(self) -> Ints:
        return self.ends - self.before_windows

    def totals(self, column: str) -> Ints:
        running: Ints = self.index.events.columns[column]
        return running[self.ends] - running[self.before_windows]

    @property
    def last_time(self) -> Floats:
        return self.index.events.times[self.ends]

    @property
    def first_time(self) -> Floats:
        """+inf if there is none."""
        first = np.minimum(self.starts + 1, self.ends)
        return np.where(self.ends > self.starts, self.index.events.times[first], np.inf)

    @cached_property
    def label_edge(self) -> Floats:
        """The time of the latest event whose label can be known. Even with no delay, a row's own is not."""
        edge: Floats = self.times - self.label_delay if self.label_delay else np.nextafter(self.times, -np.inf)
        return edge

    @cached_property
    def label_ends(self) -> Ints:
        return self.index.events.last_slots(self.starts, self.label_edge)

    @property
    def label_counts(self) -> Ints:
        """Of all events in the delayed windows."""
        return self.label_ends - self.index.events.last_slots(self.starts, self._label_window_starts)

    @cached_property
    def _label_window_starts(self) -> Floats:
        return self.times - self.label_delay - self.label_windows

    @cached_property
    def frauds(self) -> KnownFrauds:
        timeline = self.index.frauds
        starts = timeline.starts(self.entities)
        ends = timeline.last_slots(starts, self.label_edge)
        counts = np.zeros((len(self.label_windows), len(ends)), np.intp)
        streak = np.zeros(len(ends), np.intp)
        rows = np.flatnonzero(ends > starts)  # most entities have had no fraud
        if len(rows):
            counts[:, rows] = ends[rows] - timeline.last_slots(starts[rows], self._label_window_starts[:, rows])
            streak[rows] = self._streak(rows, ends[rows], ends[rows] - starts[rows])
        frauds = KnownFrauds(counts, timeline.times[ends], streak)
        if self.index.longest_label_wait > self.label_delay:
            self._discount_late_labels(frauds, rows, ends)
        return frauds

    @property
    def last_good_time(self) -> Floats:
        slots: Ints = self.label_ends - self.frauds.streak
        return self.index.events.times[slots]

    def _streak(self, rows: Ints, fraud_ends: Ints, most: Ints) -> Ints:
        """The largest n for which the n-th last event is the n-th last fraud, by binary search."""
        event_keys = self.index.events.columns["key"]
        fraud_keys = self.index.frauds.columns["key"]
        event_ends = self.label_ends[rows]
        least = np.zeros(len(rows), np.intp)
        most = np.where(event_keys[event_ends] == fraud_keys[fraud_ends], most, 0)
        while len(open_ := np.flatnonzero(least < most)):
            middle = (least[open_] + most[open_] + 1) // 2
            matches = event_keys[event_ends[open_] - middle + 1] == fraud_keys[fraud_ends[open_] - middle + 1]
            least[open_] = np.where(matches, middle, least[open_])
            most[open_] = np.where(matches, most[open_], middle - 1)
        return least

    def _discount_late_labels(self, frauds: KnownFrauds, rows: Ints, ends: Ints) -> None:
        """Steps back through each row's recent frauds, and takes out those whose label had not yet arrived."""
        timeline = self.index.frauds
        has_known = np.zeros(len(ends), bool)
        depth = 0
        while len(rows):
            slots = ends[rows] - depth
            times = timeline.times[slots]
            is_pending = (timeline.columns["known_at"][slots] > self.times[rows]) & (times > -np.inf)
            pending = rows[is_pending]
            frauds.counts[:, pending] -= times[is_pending] > self._label_window_starts[:, pending]
            frauds.streak[pending] = np.minimum(frauds.streak[pending], depth)
            is_last_known = ~is_pending & ~has_known[rows]
            frauds.last_time[rows[is_last_known]] = times[is_last_known]
            has_known[rows[is_last_known]] = True
            rows = rows[is_pending | (times >= self.times[rows] - self.index.longest_label_wait)]
            depth += 1
