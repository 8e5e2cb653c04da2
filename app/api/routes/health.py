"""Health, readiness and metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from app.api.declarations import public, requires
from app.api.service import ServiceDep
from app.core.errors import UnavailableError

router = APIRouter(tags=["Operations"])


class Health(BaseModel):
    status: str


@router.get("/healthz", summary="Is the process up?")
@public()
async def health() -> Health:
    return Health(status="ok")


@router.get("/readyz", summary="Can it reach its registry, and has that room?")
@public()
async def readiness(service: ServiceDep) -> Health:
    await service.lease.snapshot()
    if service.registry.database.dialect.is_full():
        raise UnavailableError("The disk is full, so no decision can be stored. Free some space.", code="disk_full")
    return Health(status="ready")


@router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
@requires("read")
def metrics(service: ServiceDep) -> Response:
    return Response(service.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
