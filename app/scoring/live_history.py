"""A model's event log as history needs it: indexed in memory, and following the change feed."""

import threading
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from time import monotonic
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from app.core.arrays import Floats, Ints
from app.core.errors import UnavailableError
from app.features.history.events import EntityIndex, Events
from app.features.history.history import History
from app.features.history.values import RowsInHistory
from app.processes import release_memory
from app.registry.db.database import Database
from app.registry.events import LOGGED_COLUMNS, LoggedEvents
from app.registry.feed import Feed, FellBehindError, Position
from app.registry.registry import Registry
from app.scoring.logged_events import LoggedEventReader, read_log
from app.scoring.predictor import Predictor


class BusyError(UnavailableError):
    code = "deadline_exceeded"


class LiveHistory:
    """Any thread may use it. `feed` is the one that requests read, and the registry's is read in the background."""

    def __init__(self, model: str, history: History, fraud_label: str, registry: Registry, feed: Feed) -> None:
        self._model = model
        self._history = history
        self._reader = LoggedEventReader(history, fraud_label)
        self._registry = registry
        self._feed = feed
        self._lock = threading.RLock()
        self._indexes: dict[str, EntityIndex] = {}
        self._position: Position | None = None
        self._read_at = 0.0

    def values(self, history: History, rows: Events) -> Floats:
        return self.place(history, rows).values()

    def place(self, history: History, rows: Events) -> RowsInHistory:
        """The rows beside every change that was committed before this call. `history` is their version's."""
        asked_at = monotonic()
        with self._locked():
            if self._read_at < asked_at:  # or another request has read it since
                self._catch_up(self._feed)
        return history.place(rows, self._indexes, self._locked)

    def keys_of(self, entity: str, cell: float) -> Ints | None:
        """Those of one entity's events. None unless `entity` is a single column that is indexed."""
        if (entity,) not in self._history.entities:
            return None
        with self._locked():
            self._catch_up(self._feed)
            timeline = self._indexes[entity].events
            start = timeline.starts(np.array([cell]))
            last = timeline.last_slots(start, np.inf, "left")
            return timeline.columns["key"][start.item() + 1 : last.item() + 1].copy()

    def follow(self) -> None:
        """Loads the log, or reads on. Called often, it leaves requests little to catch up with."""
        with self._lock:
            self._catch_up(self._registry.feed)
            for index in self._indexes.values():
                index.tidy()

    @contextmanager
    def _locked(self) -> Iterator[None]:
        if not self._lock.acquire(timeout=self._registry.settings.deadline_seconds):
            raise BusyError("The model's history is catching up with its event log. Try again shortly.")
        try:
            yield
        finally:
            self._lock.release()

    def _catch_up(self, feed: Feed) -> None:
        started = monotonic()
        changes = None
        if self._position:
            with suppress(FellBehindError):
                changes, position = feed.read(self._model, self._position, *LOGGED_COLUMNS)
        if changes is None:
            position = feed.position()
            self._load()
            release_memory()
        else:
            # A change comes with its event as that is now, so only the last one of each matters.
            added = {key: event for kind, key, event in changes if kind == "added" and event}
            labelled = {key: event for kind, key, event in changes if kind == "labelled" and event and key not in added}
            self._apply(added.values(), labelled.values(), [key for kind, key, _ in changes if kind == "deleted"])
        self._position = position
        self._read_at = started

    def _apply(self, added: Collection[Any], labelled: Collection[Any], deleted: Sequence[int]) -> None:
        if added:
            events, keys = self._reader.read(LoggedEvents.of(added))
            for index in self._indexes.values():
                index.add(events, keys)
        if labelled:
            events, keys = self._reader.read(LoggedEvents.of(labelled))
            for index in self._indexes.values():
                index.relabel(events, keys)
        if deleted:
            for index in self._indexes.values():
                index.remove(np.array(deleted))

    def _load(self) -> None:
        history = self._history
        log = read_log(self._model, self._reader, self._registry)
        self._indexes = {name: EntityIndex(name, history.amount_unit, history.counted) for name in history.entity_names}
        if log is None:
            return
        events, keys = log

        def fill(index: EntityIndex) -> None:
            for block in events.blocks_by(index.entity):
                index.add(events.of_entity(index.entity).take(block), keys[block])

        with ThreadPoolExecutor() as pool:
            list(pool.map(fill, self._indexes.values()))


class LiveHistories:
    """A process's histories. Versions that read the log alike share one, which lasts while any of them holds it."""

    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._database = Database(registry.settings, for_checkout=True)
        self._feed = Feed(self._database)
        self._held: WeakValueDictionary[object, LiveHistory] = WeakValueDictionary()
        self._lock = threading.Lock()

    def of(self, model: str, predictor: Predictor, history: History | None = None) -> LiveHistory | None:
        """None for a model without history. The first call loads the log. `history` may extend the model's."""
        history = history or predictor.history
        if history is None or predictor.positive is None:
            return None
        if not self._registry.models.has_imported(model):
            message = "The training data is not yet in the event log. Wait for the job, or train again if it failed."
            raise UnavailableError(message, code="history_not_ready")
        fraud_label = predictor.class_names[predictor.positive]
        label_time = history.label_time and history.label_time.name
        key = (model, fraud_label, history.time, history.entities, history.amount, history.amount_unit, label_time)
        with self._lock:
            live = LiveHistory(model, history, fraud_label, self._registry, self._feed)
            live = self._held.setdefault((*key, *history.counted), live)
        live.follow()
        return live

    def follow(self) -> None:
        with self._lock:
            held = list(self._held.values())
        for live in held:
            live.follow()

    def close(self) -> None:
        self._database.close()
