"""A version under the alias `challenger` scores the events that are decided from then on, in the worker."""

from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from sqlalchemy import Row

from app.core.errors import OddsmithError, UnavailableError
from app.features.encoders import key_cell
from app.registry.faults import StorageError
from app.registry.feed import FellBehindError, Position
from app.registry.orm import Alias, JsonText
from app.registry.registry import Registry
from app.registry.snapshot import ModelKey
from app.scoring.live_history import LiveHistories
from app.scoring.predictor import Predictor
from app.scoring.scorer import Scorer

BATCH_SIZE = 1000


@dataclass
class _Backlog:
    """The events that a challenger has yet to score, as of a position in the change feed."""

    position: Position
    keys: "array[int]"
    scorer: Scorer | None  # None if the version cannot be loaded, or if its scores mean something else


class ShadowScorer:
    def __init__(self, registry: Registry, histories: LiveHistories) -> None:
        self._registry = registry
        self._histories = histories
        self._backlogs: dict[tuple[str, int, int], _Backlog] = {}

    def catch_up(self) -> bool:
        """Scores one batch for each challenger. Returns whether more is waiting."""
        challengers = {
            (alias.model, alias.version, alias.cursor): alias for alias in self._registry.models.challengers()
        }
        self._backlogs = {key: self._follow(alias, self._backlogs.get(key)) for key, alias in challengers.items()}
        for key, backlog in self._backlogs.items():
            if backlog.keys:
                self._score_batch(challengers[key], backlog.scorer, backlog.keys[:BATCH_SIZE].tolist())
                del backlog.keys[:BATCH_SIZE]
        return any(backlog.keys for backlog in self._backlogs.values())

    def _follow(self, challenger: Alias, backlog: _Backlog | None) -> _Backlog:
        feed = self._registry.feed
        if backlog:
            with suppress(FellBehindError):
                changes, backlog.position = feed.read(challenger.model, backlog.position)
                backlog.keys.extend(change.key for change in changes if change.kind == "added")
                return backlog
        return _Backlog(feed.position(), self._registry.events.unscored_keys(challenger), self._load(challenger))

    def _score_batch(self, challenger: Alias, scorer: Scorer | None, keys: list[int]) -> None:
        if events := self._registry.events.unscored_rows(challenger, keys):
            scores = _score(scorer, events) if scorer else [None] * len(events)
            self._registry.events.record_shadow(challenger, {e.id: s for e, s in zip(events, scores, strict=True)})

    def _load(self, challenger: Alias) -> Scorer | None:
        registry = self._registry
        try:
            live = registry.models.get(challenger.model)
            model = registry.models.get(f"{challenger.model}@{challenger.version}")
            predictor = registry.files.load(model.file, Predictor)
        except StorageError:  # transient, so it is tried again
            raise
        except OddsmithError:
            return None
        if predictor.positive is None or model.card.positive_label != live.card.positive_label:
            return None
        settings = registry.settings.model_copy(update={"max_batch_rows": BATCH_SIZE})
        scorer = Scorer(ModelKey(model.name, model.version, model.file), predictor, settings)
        scorer.log = self._histories.of(model.name, predictor)
        return scorer


def _score(scorer: Scorer, events: Sequence[Row[int, str, JsonText]]) -> list[float | None]:
    """None for a row that the challenger cannot score. Bisection finds those without slowing the rest much."""
    try:
        cells = scorer.reader.read_stored([event.row for event in events]).copy()
        if history := scorer.predictor.history:  # by its id, each finds its own place in the log
            cells[:, history.inputs.names.index(history.id)] = [key_cell(event.event_id) for event in events]
        return list(scorer.predictor.scores(scorer.with_history(cells)).tolist())
    except UnavailableError:
        raise
    except OddsmithError:
        half = len(events) // 2
        return _score(scorer, events[:half]) + _score(scorer, events[half:]) if half else [None]
