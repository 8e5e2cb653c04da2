"""Health, readiness and metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4
from pydantic import BaseModel

from app.api.declarations import public, requires
from app.api.service import ServiceDep

router = APIRouter(tags=["Operations"])


class Health(BaseModel):
    status: str


@router.get("/healthz", summary="Is the process up?")
@public()
async def health() -> Health:
    return Health(status="ok")


@router.get("/readyz", summary="Is it ready to decide?")
@public()
async def readiness(service: ServiceDep) -> Health:
    await service.check_ready()
    return Health(status="ready")


@router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
@requires("metrics", "read")
def metrics(service: ServiceDep) -> Response:
    return Response(service.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
