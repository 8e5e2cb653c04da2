"""The parts of a running API process, which routes receive as a dependency."""

from typing import Annotated, get_args

from anyio import CapacityLimiter
from fastapi import Depends, Request

from app.api.auth import Authenticator
from app.api.bulk import BulkRunner
from app.api.metrics import Metrics
from app.api.middleware.capacity import Capacity, Pool
from app.decisions.decider import Decider
from app.registry.db.database import Database
from app.registry.events import Events
from app.registry.keys import Keys
from app.registry.registry import Registry
from app.scoring.lease import SnapshotLease
from app.scoring.model_cache import ModelCache
from app.settings import Settings

DECIDE_TIMEOUT_SECONDS = 3  # a payment cannot wait as long for the database as an upload can


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(settings)
        self._keys_database = Database(settings)  # stalled writers can hold all of the registry's connections
        self.authenticator = Authenticator(settings, Keys(self._keys_database))
        self.capacity: dict[Pool, Capacity] = {pool: Capacity(settings) for pool in get_args(Pool)}
        self.file_scoring_threads = CapacityLimiter(settings.max_open_uploads)
        self.lease = SnapshotLease(self.registry.database)
        self.models = ModelCache(self.lease, self.registry.files, settings)
        self.bulk = BulkRunner(settings, self.lease)
        self.metrics = Metrics(self.registry)
        self._decide_database = Database(settings, DECIDE_TIMEOUT_SECONDS)
        self.decider = Decider(Events(self._decide_database), self.models)
        self.is_stopping = False

    def close(self) -> None:
        self.bulk.close()
        self._decide_database.close()
        self.registry.close()
        self._keys_database.close()


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDep = Annotated[Service, Depends(_service)]
