"""The parts of a running API process, which routes receive as a dependency."""

from typing import Annotated, get_args

from anyio import CapacityLimiter, from_thread
from fastapi import Depends, Request

from app.api.auth import Authenticator
from app.api.bulk import BulkRunner
from app.api.metrics import Metrics
from app.api.middleware.capacity import Capacity, Pool
from app.core.errors import UnavailableError
from app.decisions.decider import Decider
from app.registry.registry import Registry
from app.rules.live import RuleCache
from app.scoring.lease import SnapshotLease
from app.scoring.live_history import LiveHistories, LiveHistory
from app.scoring.model_cache import ModelCache
from app.settings import Settings


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(settings)
        self.authenticator = Authenticator(settings)
        self.capacity: dict[Pool, Capacity] = {pool: Capacity(settings) for pool in get_args(Pool)}
        self.file_scoring_threads = CapacityLimiter(settings.max_open_uploads)
        self.lease = SnapshotLease(settings)
        self.histories = LiveHistories(self.registry)
        self.rules = RuleCache(self.histories)
        self.models = ModelCache(self.lease, self.registry.files, self.histories, settings, self.rules.prepare)
        self.bulk = BulkRunner(settings, self.lease)
        self.metrics = Metrics(self.registry)
        self.decider = Decider(settings, self.models)
        self.is_stopping = False

    async def check_ready(self) -> None:
        """Raises unless a load balancer may send decisions here."""
        await self.lease.snapshot()
        if not self.models.has_preloaded:
            raise UnavailableError("The live models and their history are still being loaded.", code="starting")
        if self.registry.database.dialect.is_full():
            raise UnavailableError("The disk is full, so no decision can be stored. Free some space.", code="disk_full")

    def load_history(self, ref: str) -> LiveHistory | None:
        """For a route's thread: the version's history, if it has one. Loading can outlast a decision's deadline."""
        if self.registry.models.get(ref).card.history is None:
            return None
        return from_thread.run(self.models.scorer, ref).log

    def close(self) -> None:
        self.bulk.close()
        self.decider.close()
        self.histories.close()
        self.lease.close()
        self.registry.close()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDep = Annotated[Service, Depends(_service)]
