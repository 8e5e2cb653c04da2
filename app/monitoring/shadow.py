"""A version under the alias `challenger` scores the events that are decided from then on, in the worker."""

from collections.abc import Sequence
from functools import lru_cache

from app.core.errors import OddsmithError
from app.registry.events import CHUNK
from app.registry.faults import StorageError
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.scoring.rows import RowReader


class ShadowScorer:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry
        self._load = lru_cache(maxsize=32)(self._read)

    def catch_up(self) -> bool:
        """Scores one batch for each challenger. False if there was nothing to do."""
        batches = list(self._registry.events.awaiting_shadow())
        for alias, events in batches:
            own = {key: row for key, model, row in events if model == alias.model}
            scores = self._scores(alias.model, alias.version, list(own.values())) if own else []
            self._registry.events.record_shadow(alias, dict(zip(own, scores, strict=True)), events[-1].id)
        return bool(batches)

    def _scores(self, name: str, version: int, rows: Sequence[str]) -> list[float | None]:
        """None for a row that the challenger cannot score. Halving finds those without slowing the rest much."""
        if not (loaded := self._load(name, version)):
            return [None] * len(rows)
        predictor, reader = loaded
        try:
            return list(predictor.scores(reader.stored(rows)).tolist())
        except OddsmithError:
            if len(rows) == 1:
                return [None]
            half = len(rows) // 2
            return self._scores(name, version, rows[:half]) + self._scores(name, version, rows[half:])

    def _read(self, name: str, version: int) -> tuple[Predictor, RowReader] | None:
        try:
            live, model = map(self._registry.models.get, (name, f"{name}@{version}"))
            predictor = self._registry.files.load(model.file, Predictor)
        except StorageError:  # it passes, and so must not be remembered
            raise
        except OddsmithError:
            return None
        is_comparable = predictor.positive is not None and model.card.positive_label == live.card.positive_label
        return (predictor, RowReader(predictor.schema, CHUNK)) if is_comparable else None
