"""A version under the alias `challenger` scores the events that are decided from then on, in the worker."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

from app.core.errors import OddsmithError
from app.registry.faults import StorageError
from app.registry.feed import FellBehindError, Position
from app.registry.orm import Alias, JsonText
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.scoring.rows import RowReader

MAX_CACHED_MODELS = 32
BATCH_SIZE = 1000


@dataclass
class _Backlog:
    """The events that a challenger has yet to score, as of a position in the change feed."""

    position: Position
    keys: "array[int]"


class ShadowScorer:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._load_cached = lru_cache(MAX_CACHED_MODELS)(self._load)
        self._backlogs: dict[tuple[str, int, int], _Backlog] = {}

    def catch_up(self) -> bool:
        """Scores one batch for each challenger. Returns whether more is waiting."""
        challengers = {
            (alias.model, alias.version, alias.cursor): alias for alias in self._registry.models.challengers()
        }
        self._backlogs = {key: self._follow(alias, self._backlogs.get(key)) for key, alias in challengers.items()}
        for key, backlog in self._backlogs.items():
            if backlog.keys:
                self._score_batch(challengers[key], backlog.keys[:BATCH_SIZE].tolist())
                del backlog.keys[:BATCH_SIZE]
        return any(backlog.keys for backlog in self._backlogs.values())

    def _follow(self, challenger: Alias, backlog: _Backlog | None) -> _Backlog:
        feed = self._registry.feed
        if backlog:
            with suppress(FellBehindError):
                changes, backlog.position = feed.read(challenger.model, backlog.position)
                backlog.keys.extend(change.key for change in changes if change.kind == "added")
                return backlog
        return _Backlog(feed.position(), self._registry.events.unscored_keys(challenger))

    def _score_batch(self, challenger: Alias, keys: list[int]) -> None:
        if rows := self._registry.events.unscored_rows(challenger, keys):
            scores = self._score(challenger.model, challenger.version, list(rows.values()))
            self._registry.events.record_shadow(challenger, dict(zip(rows, scores, strict=True)))

    def _score(self, name: str, version: int, rows: Sequence[JsonText]) -> list[float | None]:
        """None for a row that the challenger cannot score. Bisection finds those without slowing the rest much."""
        loaded = self._load_cached(name, version)
        if loaded is None:
            return [None] * len(rows)
        predictor, reader = loaded
        try:
            return list(predictor.scores(reader.read_stored(rows)).tolist())
        except OddsmithError:
            if len(rows) == 1:
                return [None]
            half = len(rows) // 2
            return self._score(name, version, rows[:half]) + self._score(name, version, rows[half:])

    def _load(self, name: str, version: int) -> tuple[Predictor, RowReader] | None:
        """None if the version cannot be loaded, or if its scores do not mean what the live version's do."""
        try:
            live = self._registry.models.get(name)
            challenger = self._registry.models.get(f"{name}@{version}")
            predictor = self._registry.files.load(challenger.file, Predictor)
        except StorageError:  # transient, so it must not be cached
            raise
        except OddsmithError:
            return None
        if predictor.positive is None or challenger.card.positive_label != live.card.positive_label:
            return None
        return predictor, RowReader(predictor.schema, BATCH_SIZE)
