"""The rules in force, ready for each loaded version that decides."""

import asyncio
import time
from concurrent.futures import Executor, ThreadPoolExecutor, wait
from typing import Self
from weakref import WeakKeyDictionary

from app.core.errors import format_list
from app.registry.orm import RuleRevision
from app.registry.snapshot import RegistrySnapshot
from app.rules.rulebook import Rulebook
from app.scoring.live_history import LiveHistories, LiveHistory
from app.scoring.scorer import Scorer
from app.tables.profile import Notice

PATIENCE_SECONDS = 0.5  # for an index to load, after which decisions go on without it


class LiveRules:
    """A rule on an entity that the model lacks needs an index of its own, which `loading` loads in the background."""

    def __init__(
        self, revision: RuleRevision, scorer: Scorer, histories: LiveHistories, pool: Executor, earlier: Self | None
    ) -> None:
        self.revision = revision.revision
        self.book = Rulebook(revision.rules, revision.field_types, scorer.predictor)
        self._patient_until = time.monotonic() + PATIENCE_SECONDS

        def load(_earlier: Self | None) -> LiveHistory | None:
            """It holds on to the earlier rules, so that it can share their index."""
            return histories.of(scorer.key.name, scorer.predictor, self.book.history)

        self.loading = pool.submit(load, earlier)

    @property
    def has_failed(self) -> bool:
        return self.loading.done() and self.loading.exception() is not None

    def log(self) -> LiveHistory | None:
        """None if the version has no history, or if the index is not ready."""
        if not self.loading.done():
            wait([self.loading], max(self._patient_until - time.monotonic(), 0))
        return self.loading.result() if self.loading.done() and not self.has_failed else None

    def warnings(self, known: tuple[str, ...]) -> list[Notice]:
        """For decisions that had only the `known` history features."""
        lacking = [name for name in self.book.history_features if name not in known] + self.book.underived
        if not lacking:
            return []
        cause = (
            "this version does not have" if self.loading.done() and not self.has_failed else "are still being loaded"
        )
        message = f"Rules name features that {cause}, which counted as missing: {format_list(lacking)}."
        return [Notice(code="rules_lack_features", message=message)]


class RuleCache:
    """Use it from the event loop only."""

    def __init__(self, histories: LiveHistories) -> None:
        self._histories = histories
        self._pool = ThreadPoolExecutor()
        self._held: WeakKeyDictionary[Scorer, LiveRules] = WeakKeyDictionary()

    def get(self, scorer: Scorer, revision: RuleRevision | None) -> LiveRules | None:
        if revision is None or scorer.predictor.positive is None:
            return None
        held = self._held.get(scorer)
        if held is None or held.revision != revision.revision or held.has_failed:
            self._held[scorer] = LiveRules(revision, scorer, self._histories, self._pool, held)
        return self._held[scorer]

    async def prepare(self, scorer: Scorer, snapshot: RegistrySnapshot) -> None:
        """Returns once the version can decide by the rules in force."""
        if rules := self.get(scorer, snapshot.rules.get(scorer.key.name)):
            await asyncio.wait([asyncio.wrap_future(rules.loading)])
