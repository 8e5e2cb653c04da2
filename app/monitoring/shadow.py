"""A version under the alias `challenger` scores the events that are decided from then on, in the worker."""

from collections.abc import Sequence
from functools import lru_cache

from app.core.errors import OddsmithError
from app.registry.events import CHUNK_SIZE
from app.registry.faults import StorageError
from app.registry.orm import JsonText
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.scoring.rows import RowReader

MAX_CACHED_MODELS = 32


class ShadowScorer:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._load_cached = lru_cache(MAX_CACHED_MODELS)(self._load)

    def catch_up(self) -> bool:
        """Scores one batch for each challenger. Returns False if there was nothing to do."""
        batches = self._registry.events.awaiting_shadow()
        for batch in batches:
            rows = list(batch.rows.values())
            scores = self._score(batch.challenger.model, batch.challenger.version, rows) if rows else []
            self._registry.events.record_shadow(batch, scores)
        return bool(batches)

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
        return predictor, RowReader(predictor.schema, CHUNK_SIZE)
