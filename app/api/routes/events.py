"""The log of decisions."""

import json
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Path, Query
from pydantic import Field

from app.api.options import ModelName, Page, Paging, example
from app.api.routes.decisions import Decided
from app.api.service import Running, Service
from app.api.window import Window
from app.core.decisions import Decision
from app.registry.tables import Event
from app.tables.profile import Value
from app.tables.values import spelling

router = APIRouter(tags=["Decisions"])

EventId = Annotated[str, Path(openapi_examples=example("t-1"))]


class EventQuery(Paging, Window):
    decision: Decision | None = None
    labelled: bool | None = None
    version: int | None = Field(None, ge=1, lt=2**31)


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


@router.get("/v1/models/{name}/events", summary="List events, newest first")
def list_events(name: ModelName, query: Annotated[EventQuery, Query()], service: Running) -> Page[EventOut]:
    """The review queue is `?decision=review&labelled=false`."""
    selection = query.of(name, service, decision=query.decision, labelled=query.labelled, version=query.version)
    events, total = service.registry.events.page(selection, query.offset, query.limit)
    return Page(items=_shown(events, name, service), total=total)


@router.get("/v1/models/{name}/events/{event_id:path}", summary="Read an event")
def get_event(name: ModelName, event_id: EventId, service: Running) -> EventOut:
    return _shown([service.registry.events.get(service.registry.models.family(name).name, event_id)], name, service)[0]


@router.delete("/v1/models/{name}/events/{event_id:path}", status_code=204, summary="Erase an event")
def erase_event(name: ModelName, event_id: EventId, service: Running) -> None:
    service.registry.events.erase(name, event_id)
