"""Decisions, their log, late labels and monitoring."""

import json
import pathlib
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, Field, ValidationError

from app.api.fast_lane import ROUTES
from app.api.options import ModelName, ModelRef, Page, Paging, example, json_body
from app.api.routes.datasets import DatasetOut
from app.api.routes.predictions import Reason
from app.api.service import Running, Service
from app.api.uploads import save_upload
from app.core.errors import InvalidInputError, TooLargeError
from app.monitoring.export import ExportRequest, export_events
from app.monitoring.labels import Labelled, Labels, apply_labels, labels_in_file
from app.monitoring.monitor import Monitor, monitor
from app.registry.events import Selection
from app.registry.tables import Decision, Event
from app.settings import MEGABYTE
from app.tables.profile import Notice, Value
from app.tables.values import spelling
from app.training.demo import SUSPICIOUS_PAYMENT
from app.training.validation import Strict, seconds_in

router = APIRouter(tags=["Decisions"])

EventId = Annotated[str, Path(openapi_examples=example("t-1"))]


class Window(BaseModel):
    since: datetime | None = Field(None, description="When events were decided. No zone means UTC.")
    until: datetime | None = Field(None, description="Not included.")
    window: str | None = Field(None, description="Such as `7d`, in place of `since`.")

    def of(self, name: str, service: Service, **filters: Any) -> Selection:
        since, until = (
            moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
            for moment in (self.since, self.until)
        )
        if self.window is not None:
            if since is not None or (length := seconds_in(self.window)) is None:
                raise InvalidInputError("Give `since`, or a `window` such as 36h or 7d.")
            since = max((until or time.time()) - length, 0)
        return Selection(service.registry.models.family(name).name, since, until, **filters)


class EventQuery(Paging, Window):
    decision: Decision | None = None
    labelled: bool | None = None
    version: int | None = Field(None, ge=1, lt=2**31)


class Payment(Strict):
    event_id: str | int = Field(description="Yours. The same id and row again returns the first answer.")
    row: dict[str, Any] | list[Value | None] = Field(description="As for `predict`. Extra fields are kept in the log.")


class Decided(BaseModel):
    event_id: str
    model: str
    version: int
    policy: int
    score: float
    decision: Decision
    reasons: list[Reason]
    warnings: list[Notice]


class EventOut(Decided):
    at: datetime
    row: dict[str, Any]
    label: Value | None = Field(description="Null is unknown, not legitimate.")
    labelled_at: datetime | None
    shadow_version: int | None
    shadow_score: float | None


def _shown(events: list[Event], name: str, service: Service) -> list[EventOut]:
    classes = {spelling(label): label for label in service.registry.models.get(name).card["classes"]}
    return [
        EventOut(
            **vars(event)
            | json.loads(event.grounds)
            | {"row": json.loads(event.row), "label": classes.get(event.label or "", event.label)}
        )
        for event in events
    ]


@router.post(
    ROUTES["decide"],
    summary="Approve, review or decline a payment",
    response_model=Decided,
    openapi_extra=json_body(Payment, {"event_id": "t-1", "row": SUSPICIOUS_PAYMENT}),
)
async def decide(ref: ModelRef, request: Request, service: Running) -> Response:
    """The decision is on disk before it is answered."""
    scorer = await service.models.scorer(ref)
    return Response(await service.decide(scorer, await request.body()), media_type="application/json")


@router.post(
    "/v1/models/{name}/labels",
    summary="Label events",
    openapi_extra=json_body(Labels, {"labels": [{"event_id": "t-1", "label": 1}]}, "text/csv"),
)
async def post_labels(name: ModelName, request: Request, service: Running) -> Labelled:
    """JSON, or a file with the columns `event_id` and `label`. A label replaces any earlier one."""
    with service.registry.files.scratch() as folder:
        await save_upload(request, upload := folder / "upload")
        return await run_in_threadpool(lambda: apply_labels(name, _label_pairs(upload, service), service.registry))


def _label_pairs(upload: pathlib.Path, service: Service) -> Sequence[tuple[str, Value | None]]:
    with upload.open("rb") as file:
        if not file.peek(1).lstrip().startswith((b"{", b"[")):
            return labels_in_file(upload, service.settings)
        if upload.stat().st_size > service.settings.max_request_mb * MEGABYTE:
            raise TooLargeError("The JSON is over ODDSMITH_MAX_REQUEST_MB. Send the labels as a CSV file.")
        try:
            return [(str(entry.event_id), entry.label) for entry in Labels.model_validate(json.load(file)).labels]
        except ValidationError as error:
            raise RequestValidationError([item | {"loc": ("body", *item["loc"])} for item in error.errors()]) from None
        except (ValueError, RecursionError) as error:
            raise InvalidInputError(f"The body is not valid JSON: {error}.") from None


@router.get("/v1/models/{name}/monitor", summary="Volume, live metrics, drift and the challenger")
def get_monitor(name: ModelName, window: Annotated[Window, Query()], service: Running) -> Monitor:
    """By default over every event that is kept."""
    return monitor(window.of(name, service), service.registry)


@router.get("/v1/models/{name}/events", summary="List events, newest first")
def list_events(name: ModelName, query: Annotated[EventQuery, Query()], service: Running) -> Page[EventOut]:
    """The review queue is `?decision=review&labelled=false`."""
    selection = query.of(name, service, decision=query.decision, labelled=query.labelled, version=query.version)
    events, total = service.registry.events.page(selection, query.offset, query.limit)
    return Page(items=_shown(events, name, service), total=total)


@router.post("/v1/models/{name}/events/export", status_code=201, summary="Make a data set of the labelled events")
def export(
    name: ModelName,
    request: Annotated[ExportRequest, Body(openapi_examples=example({"dataset": "labelled"}))],
    window: Annotated[Window, Query()],
    service: Running,
) -> DatasetOut:
    return DatasetOut.of(
        export_events(window.of(name, service, labelled=True), request, service.registry, service.settings)
    )


@router.get("/v1/models/{name}/events/{event_id:path}", summary="Read an event")
def get_event(name: ModelName, event_id: EventId, service: Running) -> EventOut:
    return _shown([service.registry.events.get(name, event_id)], name, service)[0]


@router.delete("/v1/models/{name}/events/{event_id:path}", status_code=204, summary="Erase an event")
def erase_event(name: ModelName, event_id: EventId, service: Running) -> None:
    service.registry.events.erase(name, event_id)
