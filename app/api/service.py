"""The parts of a running API process, which routes receive as a dependency."""

from collections.abc import Iterable
from typing import Annotated

from fastapi import Depends, Request

from app.api.auth import Access
from app.api.compression import decompressed
from app.api.metrics import Metrics
from app.api.middleware.capacity import Capacity
from app.api.middleware.limits import refuse_deep_json
from app.api.protocols.kserve import infer
from app.api.protocols.mlflow import invoke
from app.decisions.decider import Decider
from app.registry.db.database import Database
from app.registry.events import Events
from app.registry.registry import Registry
from app.scoring.lease import Lease
from app.scoring.model_cache import ModelCache
from app.scoring.scorer import Scorer
from app.settings import Settings

DECIDE_TIMEOUT_SECONDS = 3  # a payment cannot wait as long for the database as an upload can
JSON = (b"content-type", b"application/json")
BINARY = (b"content-type", b"application/octet-stream")
JSON_LENGTH = b"inference-header-content-length"

Header = tuple[bytes, bytes]


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.registry = Registry(settings)
        self.access = Access(settings)
        self.capacity = Capacity(settings)
        self.lease = Lease(self.registry.database)
        self.models = ModelCache(self.lease, self.registry.files, settings)
        self.metrics = Metrics(self.registry)
        self._impatient = Database(settings, DECIDE_TIMEOUT_SECONDS)
        self.decider = Decider(Events(self._impatient), self.models)
        self.is_stopping = False

    def close(self) -> None:
        self._impatient.close()
        self.registry.close()

    async def predict(self, scorer: Scorer, body: bytes) -> bytes:
        answer, rows = await scorer.answer(body)
        self.metrics.predictions(scorer.entry).inc(rows)
        return answer

    async def infer(self, scorer: Scorer, body: bytes, header_list: Iterable[Header]) -> tuple[bytes, list[Header]]:
        """The answer, and the headers that say how to read it."""
        headers = dict(header_list)
        body = await decompressed(body, headers, self.settings.max_request_mb)
        answer, json_length, rows = await infer(scorer, body, headers.get(JSON_LENGTH))
        self.metrics.predictions(scorer.entry).inc(rows)
        return answer, [BINARY, (JSON_LENGTH, b"%d" % json_length)] if json_length else [JSON]

    async def invoke(self, scorer: Scorer, body: bytes, header_list: Iterable[Header]) -> bytes:
        answer, rows = await invoke(scorer, await decompressed(body, dict(header_list), self.settings.max_request_mb))
        self.metrics.predictions(scorer.entry).inc(rows)
        return answer

    async def decide(self, scorer: Scorer, body: bytes) -> bytes:
        refuse_deep_json(body, self.settings.max_json_depth)  # the row is kept whole
        policy = (await self.lease.snapshot()).policies.get(scorer.entry)
        answer, decision = await self.decider.decide(scorer, policy, body)
        if decision:
            self.metrics.decisions(scorer.entry, decision).inc()
        return answer


async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


ServiceDep = Annotated[Service, Depends(_service)]
