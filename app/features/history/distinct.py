"""How many different values a column had among the events in each row's window."""

from collections.abc import Sequence

import numpy as np

from app.core.arrays import Floats, Ints
from app.features.history.past import Past
from app.features.history.timeline import expand_ranges


def distinct_counts(pasts: Sequence[Past], column: str, window: float) -> Ints:
    """Each event stands for its value from its own place until the value comes again, or until it leaves the window.

    So the events and the rows are sorted together, and a running sum counts the events that stand at each row.
    """
    rows = pasts[0]
    _, row_groups = np.unique(rows.entities, return_inverse=True)
    # Within an instant, the pasts come one after another, each in the order of its slots.
    offsets = np.cumsum([0, *(len(past.index.events.times) for past in pasts)])
    found = [_events_near(past, row_groups, column, window) for past in pasts]
    groups, times, values = (np.concatenate([events[field] for events in found]) for field in (0, 1, 2))
    ranks = np.concatenate([events[3] + offset for events, offset in zip(found, offsets, strict=False)])
    row_ranks = np.full(len(rows.times), -0.5)
    for past, offset in zip(pasts, offsets, strict=False):
        row_ranks = np.where(past.last_time == past.times, offset + past.ends + 0.5, row_ranks)

    all_groups = np.concatenate([groups, row_groups])
    order = np.lexsort((np.concatenate([ranks, row_ranks]), np.concatenate([times, rows.times]), all_groups))
    place = np.argsort(order)
    begins = place[: len(times)]
    window_starts = (all_groups + 1j * (np.concatenate([times, rows.times]) - window))[order]
    ends = window_starts.searchsorted(groups + 1j * times)
    by_value = np.lexsort((begins, values, groups))
    earlier, later = by_value[:-1], by_value[1:]
    repeats = (values[earlier] == values[later]) & (groups[earlier] == groups[later])
    ends[earlier[repeats]] = np.minimum(ends[earlier[repeats]], begins[later[repeats]])
    standing = np.cumsum(np.bincount(begins, minlength=len(order) + 1) - np.bincount(ends, minlength=len(order) + 1))
    return standing[place[len(times) :]]


def _events_near(past: Past, row_groups: Ints, column: str, window: float) -> tuple[Ints, Floats, Floats, Ints]:
    """The group, time, value and slot of the events that have a value and may be in some row's window."""
    timeline = past.index.events
    first = np.full(row_groups.max() + 1, len(timeline.times))
    last = np.zeros_like(first)
    np.minimum.at(first, row_groups, timeline.last_slots(past.starts, past.times - window) + 1)
    np.maximum.at(last, row_groups, past.ends)
    slots, groups = expand_ranges(first, last - first + 1)
    values = timeline.columns[f"of {column}"][slots]
    is_known = ~np.isnan(values)
    return groups[is_known], timeline.times[slots[is_known]], values[is_known], slots[is_known]
