"""The log of decisions."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import JSONResponse
from msgspec import Meta
from msgspec.structs import asdict
from pydantic import BaseModel, Field

from app.api.declarations import requires
from app.api.parameters import ModelName, Page, Paging, example
from app.api.service import Service, ServiceDep
from app.api.window import Window
from app.core.decisions import Decision
from app.decisions.wire import DecideResponse, decide_response
from app.registry.orm import Event
from app.tables.parsing.values import to_text
from app.tables.profile import Value

router = APIRouter(tags=["Decisions"])

EventId = Annotated[str, Path(openapi_examples=example("t-1"))]


class EventQuery(Paging, Window):
    decision: Decision | None = None
    labelled: bool | None = None
    version: int | None = Field(None, ge=1, lt=2**31)


class EventOut(DecideResponse):
    """A logged decision, with its row and what has been learnt since."""

    at: datetime
    row: Annotated[dict[str, Any], Meta(description="As it was sent, extra fields included.")]
    label: Annotated[Value | None, Meta(description="Null is unknown, not legitimate.")]
    labelled_at: datetime | None
    shadow_version: int | None
    shadow_score: float | None


class EventPage(Page[EventOut]):
    pass


class PendingErasure(BaseModel):
    status: Literal["pending"] = "pending"
    detail: str = (
        "The event is deleted, but a backup or another long reader keeps it in the database's files. "
        "Overwriting it is pending, and happens by itself when that reader has finished."
    )


class ConfirmedClock(BaseModel):
    clock: datetime = Field(description="The database's time, which retention now trusts.")


def _to_schemas(events: list[Event], name: str, service: Service) -> list[EventOut]:
    classes = {to_text(label): label for label in service.registry.models.get(name).card.classes}
    return [
        EventOut(
            **asdict(decide_response(vars(event))),
            at=datetime.fromtimestamp(event.at, UTC),
            row=event.parsed_row,
            label=classes.get(event.label or "", event.label),
            labelled_at=None if event.labelled_at is None else datetime.fromtimestamp(event.labelled_at, UTC),
            shadow_version=event.shadow_version,
            shadow_score=event.shadow_score,
        )
        for event in events
    ]


@router.get("/v1/models/{name}/events", summary="List events, newest first")
@requires("read")
def list_events(name: ModelName, query: Annotated[EventQuery, Query()], service: ServiceDep) -> EventPage:
    """The review queue is `?decision=review&labelled=false`."""
    event_filter = query.event_filter(
        name, service, decision=query.decision, labelled=query.labelled, version=query.version
    )
    events, total = service.registry.events.page(event_filter, query.offset, query.limit)
    return EventPage(items=_to_schemas(events, name, service), total=total)


@router.get("/v1/models/{name}/events/{event_id:path}", summary="Read an event")
@requires("read")
def get_event(name: ModelName, event_id: EventId, service: ServiceDep) -> EventOut:
    model = service.registry.models.registered(name)
    event = service.registry.events.get(model.name, event_id)
    return _to_schemas([event], name, service)[0]


@router.delete(
    "/v1/models/{name}/events/{event_id:path}",
    status_code=204,
    summary="Erase an event",
    responses={202: {"model": PendingErasure, "description": "The event is deleted, but not yet overwritten."}},
)
@requires("admin")
def erase_event(name: ModelName, event_id: EventId, service: ServiceDep) -> Response:
    if service.registry.events.erase(name, event_id):
        return Response(status_code=204)
    return JSONResponse(PendingErasure().model_dump(), 202)


@router.post("/v1/retention/confirm-clock", summary="Let retention go on after a long outage")
@requires("admin")
def confirm_clock(service: ServiceDep) -> ConfirmedClock:
    """Retention stops when the clock seems to have jumped ahead. Check the `clock` that the worker logged first."""
    return ConfirmedClock(clock=service.registry.retention.confirm_clock())
