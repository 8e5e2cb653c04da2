"""Health, readiness and metrics."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from app.api.declarations import public, requires
from app.api.service import ServiceDep

router = APIRouter(tags=["Operations"])


@router.get("/healthz", summary="Is the process up?")
@public()
async def health() -> dict[str, str]:
    return {"status": "ok"}


@router.get("/readyz", summary="Can it reach its registry?")
@public()
async def readiness(service: ServiceDep) -> dict[str, str]:
    await service.lease.snapshot()
    return {"status": "ready"}


@router.get("/metrics", summary="Prometheus metrics", response_class=PlainTextResponse)
@requires("read")
def metrics(service: ServiceDep) -> Response:
    return Response(service.metrics.exposition(), media_type=CONTENT_TYPE_PLAIN_0_0_4)
