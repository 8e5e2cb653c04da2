"""The log of decisions."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec
from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.responses import JSONResponse
from msgspec import Meta
from msgspec.structs import asdict
from pydantic import BaseModel, Field

from app.api.declarations import requires
from app.api.parameters import ModelName, Page, Paging, example
from app.api.service import Service, ServiceDep
from app.api.uploads import file_body, received
from app.api.window import Window
from app.core.decisions import Decision
from app.decisions.entities import entity_events
from app.decisions.importing import ImportResult, import_file
from app.decisions.wire import decide_response
from app.jobs.demo_log import SUSPICIOUS_PAYMENT
from app.registry.orm import IMPORTED, Event, Verdict
from app.scoring.predictions import Reason
from app.scoring.wire import WireStruct
from app.tables.options import ReadOptions
from app.tables.parsing.values import to_text
from app.tables.profile import Notice, Value

router = APIRouter(tags=["Decisions"])

EventId = Annotated[str, Path(openapi_examples=example("t-1"))]
_IMPORT_EXAMPLE = f"event_id,{','.join(SUSPICIOUS_PAYMENT)}\nt-0,{','.join(map(str, SUSPICIOUS_PAYMENT.values()))}\n"


class EventQuery(Paging, Window):
    decision: Decision | None = None
    labelled: bool | None = Field(None, description="A verdict counts as a label.")
    imported: bool | None = None
    version: int | None = Field(None, ge=1, lt=2**31)
    where: str | None = Field(None, description="An entity's events, such as `card_id:c123`.")


class EventOut(WireStruct):
    """A logged event, with its row and what has been learnt since. One that was imported has no decision."""

    event_id: str
    model: str
    version: int | None
    policy: int | None
    score: float | None
    decision: Decision | None
    rule: str | None
    rules_revision: Annotated[int | None, Meta(description="The revision of the rules that it met.")]
    matched_rules: Annotated[list[str], Meta(description="All that matched, shadow rules included.")]
    reasons: list[Reason]
    warnings: list[Notice]
    at: datetime
    row: Annotated[dict[str, Any], Meta(description="As it was sent, extra fields included.")]
    features: Annotated[dict[str, float | None], Meta(description="The history values that were served.")]
    label: Annotated[Value | None, Meta(description="Null is unknown, not legitimate.")]
    labelled_at: datetime | None
    verdict: Annotated[Verdict | None, Meta(description="An analyst's. It stands in for the label until that arrives.")]
    verdict_note: str | None
    verdict_by: Annotated[str | None, Meta(description="The name of the key.")]
    verdict_at: datetime | None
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


def _decision(event: Event) -> dict[str, Any]:
    if event.decision != IMPORTED:
        return asdict(decide_response(vars(event)))
    undecided = dict.fromkeys(["version", "policy", "score", "decision", "rule"])
    return {"event_id": event.event_id, "model": event.model, **undecided, "reasons": [], "warnings": []}


def to_datetime(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)


def to_schemas(events: list[Event], name: str, service: Service) -> list[EventOut]:
    classes = {to_text(label): label for label in service.registry.models.get(name).card.classes}
    return [
        EventOut(
            **_decision(event),
            rules_revision=event.rules_revision,
            matched_rules=msgspec.json.decode(event.matches or "[]"),
            at=datetime.fromtimestamp(event.at, UTC),
            row=event.parsed_row,
            features=msgspec.json.decode(event.features or "{}"),
            label=classes.get(event.label or "", event.label),
            labelled_at=to_datetime(event.labelled_at),
            verdict=event.verdict,
            verdict_note=event.verdict_note,
            verdict_by=event.verdict_by,
            verdict_at=to_datetime(event.verdict_at),
            shadow_version=event.shadow_version,
            shadow_score=event.shadow_score,
        )
        for event in events
    ]


@router.get("/v1/models/{name}/events", summary="List events, newest first")
@requires("read", "review")
def list_events(name: ModelName, query: Annotated[EventQuery, Query()], service: ServiceDep) -> EventPage:
    imported = False if query.version else query.imported  # an imported event has no version
    event_filter = query.event_filter(
        name, service, decision=query.decision, labelled=query.labelled, version=query.version, imported=imported
    )
    if query.where is None:
        events, total = service.registry.events.page(event_filter, query.offset, query.limit)
    else:
        log = service.load_history(name)
        events, total = entity_events(query.where, event_filter, query.offset, query.limit, log, service.registry)
    return EventPage(items=to_schemas(events, name, service), total=total)


@router.post("/v1/models/{name}/events", summary="Import events", openapi_extra=file_body(_IMPORT_EXAMPLE))
@requires("admin", body="upload")
async def import_events(
    name: ModelName, options: Annotated[ReadOptions, Query()], request: Request, service: ServiceDep
) -> ImportResult:
    """Adds the rows of any file that a data set can be to the log, with their labels, and decides none of them.

    It is safe to repeat. A model without history reads the columns `event_id` and, if it is there, `at`."""
    async with received(request, service) as upload:
        return await service.bulk.run(import_file, name, upload, options)


@router.get("/v1/models/{name}/events/{event_id:path}", summary="Read an event")
@requires("read", "review")
def get_event(name: ModelName, event_id: EventId, service: ServiceDep) -> EventOut:
    model = service.registry.models.registered(name)
    event = service.registry.events.get(model.name, event_id)
    return to_schemas([event], name, service)[0]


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
