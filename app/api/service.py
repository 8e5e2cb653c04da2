"""The parts of a running API process, which routes receive as a dependency."""

from typing import Annotated

from fastapi import Depends, Request

from app.api.access import Access
from app.api.metrics import Metrics
from app.registry.registry import Registry
from app.scoring.lease import Lease
from app.scoring.loaded import LoadedModels
from app.scoring.scorer import Scorer
from app.settings import Settings


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(settings)
        self.access = Access(settings)
        self.lease = Lease(self.registry.database)
        self.models = LoadedModels(self.lease, self.registry.files, settings)
        self.metrics = Metrics(self.registry.jobs)
        self.is_stopping = False

    async def predict(self, scorer: Scorer, body: bytes) -> bytes:
        answer, rows = await scorer.answer(body)
        self.metrics.predictions(scorer.entry).inc(rows)
        return answer


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


Running = Annotated[Service, Depends(_service)]
