"""Labels for events, the monitor, and the export of labelled events."""

from typing import Annotated

from fastapi import APIRouter, Body, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from app.api.declarations import requires
from app.api.label_upload import apply_upload, is_small
from app.api.middleware import reach
from app.api.openapi import json_body
from app.api.parameters import ModelName, example
from app.api.routes.datasets import DatasetOut
from app.api.service import ServiceDep
from app.api.uploads import received
from app.api.window import Window
from app.decisions.export import ExportRequest, export_events
from app.decisions.labels import LabelOptions, LabelResult, Labels
from app.monitoring.monitor import monitor
from app.registry.documents.monitor import Monitor
from app.registry.names import MAX_VERSION

router = APIRouter(tags=["Decisions"])


class MonitorQuery(Window):
    version: int | None = Field(None, ge=1, le=MAX_VERSION, description="Only the events that this version decided.")


@router.post(
    "/v1/models/{name}/labels",
    summary="Label events",
    openapi_extra=json_body(Labels, {"labels": [{"event_id": "t-1", "label": 1}]}, "application/octet-stream"),
)
@requires("review", body="upload")
async def post_labels(
    name: ModelName, options: Annotated[LabelOptions, Query()], request: Request, service: ServiceDep
) -> LabelResult:
    """JSON, or a file in any format of a data set with the columns `event_id` and `label`.

    The columns may also have their names from training. A label replaces any earlier one."""
    async with received(request, service) as upload:
        if is_small(upload):  # an analyst's label waits for no process
            return await run_in_threadpool(apply_upload, name, upload, options, service.registry)
        return await service.bulk.run(apply_upload, name, upload, options)


@router.get("/v1/models/{name}/monitor", summary="Outcomes, metrics, drift and the challenger")
@requires("read")
async def get_monitor(name: ModelName, window: Annotated[MonitorQuery, Query()], service: ServiceDep) -> Monitor:
    """By default over every event that is kept."""
    events = await run_in_threadpool(window.event_filter, name, service, version=window.version)
    return await service.bulk.run(monitor, events)


@router.post("/v1/models/{name}/events/export", status_code=201, summary="Make a data set of the labelled events")
@requires("admin", reach=reach.never)
async def export(
    name: ModelName,
    request: Annotated[ExportRequest, Body(openapi_examples=example({"dataset": "labelled"}))],
    window: Annotated[Window, Query()],
    service: ServiceDep,
) -> DatasetOut:
    events = await run_in_threadpool(window.event_filter, name, service)
    return DatasetOut.of(await service.bulk.run(export_events, events, request))
