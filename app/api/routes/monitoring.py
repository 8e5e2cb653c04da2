"""Labels for events, the monitor, and the export of labelled events."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Query, Request
from fastapi.concurrency import run_in_threadpool

from app.api.declarations import requires
from app.api.openapi import json_body
from app.api.parameters import ModelName, example
from app.api.routes.datasets import DatasetOut
from app.api.service import Service, ServiceDep
from app.api.uploads import received
from app.api.validation import validate
from app.api.window import Window
from app.core.errors import InvalidInputError, TooLargeError
from app.decisions.export import ExportRequest, export_events
from app.decisions.labels import LabelResult, Labels, apply_labels, labels_in_file
from app.monitoring.monitor import monitor
from app.registry.documents.monitor import Monitor
from app.registry.names import event_id_text
from app.settings import MEGABYTE
from app.tables.options import ReadOptions
from app.tables.profile import Notice, Value

router = APIRouter(tags=["Decisions"])

_LABELS_JSON_START = re.compile(rb'\s*\{\s*("labels"|\})')  # other JSON is a file of records


@router.post(
    "/v1/models/{name}/labels",
    summary="Label events",
    openapi_extra=json_body(Labels, {"labels": [{"event_id": "t-1", "label": 1}]}, "application/octet-stream"),
)
@requires("admin", body="upload")
async def post_labels(
    name: ModelName, options: Annotated[ReadOptions, Query()], request: Request, service: ServiceDep
) -> LabelResult:
    """JSON, or a file in any format of a data set with the columns `event_id` and `label`.

    A label replaces any earlier one."""
    async with received(request, service) as upload:
        pairs, warnings = await run_in_threadpool(_read_labels, upload, name, options, service)
    labelled = await run_in_threadpool(apply_labels, name, pairs, service.registry)
    labelled.warnings = warnings
    return labelled


def _read_labels(
    upload: Path, name: str, options: ReadOptions, service: Service
) -> tuple[Sequence[tuple[str, Value | None]], list[Notice]]:
    """Pairs of an event id and a label, and any warnings about how the file was read."""
    with upload.open("rb") as file:
        if options.format or not _LABELS_JSON_START.match(file.peek(1).removeprefix(BOM_UTF8)):
            target = service.registry.models.get(name).card.target or ""
            return labels_in_file(upload, target, options, service.settings)
        if upload.stat().st_size > service.settings.max_request_mb * MEGABYTE:
            raise TooLargeError(
                "The JSON is over ODDSMITH_MAX_REQUEST_MB. Send the labels as a CSV file.", code="body_too_large"
            )
        try:
            body = json.load(file)
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"The body is not valid JSON: {error}.", code="invalid_json") from None
    return [(event_id_text(entry.event_id), entry.label) for entry in validate(Labels, body).labels], []


@router.get("/v1/models/{name}/monitor", summary="Volume, live metrics, drift and the challenger")
@requires("read")
def get_monitor(name: ModelName, window: Annotated[Window, Query()], service: ServiceDep) -> Monitor:
    """By default over every event that is kept."""
    return monitor(window.event_filter(name, service), service.registry)


@router.post("/v1/models/{name}/events/export", status_code=201, summary="Make a data set of the labelled events")
@requires("admin")
def export(
    name: ModelName,
    request: Annotated[ExportRequest, Body(openapi_examples=example({"dataset": "labelled"}))],
    window: Annotated[Window, Query()],
    service: ServiceDep,
) -> DatasetOut:
    return DatasetOut.of(export_events(window.event_filter(name, service, labelled=True), request, service.registry))
