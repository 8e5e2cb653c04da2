"""The review queue, and the feed of closed reviews."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Literal

from fastapi import APIRouter, Body, Query, Response
from msgspec import Meta
from msgspec.structs import asdict
from pydantic import Field, field_validator

from app.api.auth import CallerDep
from app.api.declarations import requires
from app.api.parameters import ModelName, Page, Paging, example
from app.api.routes.events import EventId, EventOut, to_datetime, to_schemas
from app.api.service import Service, ServiceDep
from app.api.window import Timestamp
from app.core.errors import InvalidInputError
from app.registry.documents.card import Card
from app.registry.documents.validation import Duration, parse_duration
from app.registry.orm import Event, Verdict
from app.strict import StrictModel, is_none
from app.tables.parsing.values import to_text

router = APIRouter(tags=["Reviews"])

MAX_CLAIM_HOURS = 24
MAX_NOTE_LENGTH = 4000
_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_SINCE = datetime(9999, 1, 1, tzinfo=UTC).timestamp()  # `next_since` must be a date too


class ReviewQuery(Paging):
    status: Literal["open", "closed"] = "open"
    since: Timestamp | None = Field(None, description="For closed ones: the first `closed_at`. No zone means UTC.")


class ClaimRequest(StrictModel):
    duration: Duration = Field(default="10m", description=f'How long it is yours, from "0.1s" to "{MAX_CLAIM_HOURS}h".')

    @field_validator("duration")
    @classmethod
    def _check_range(cls, duration: str) -> str:
        if not 0.1 <= (parse_duration(duration) or 0) <= MAX_CLAIM_HOURS * 3600:
            raise ValueError(f'give from "0.1s" to "{MAX_CLAIM_HOURS}h"')
        return duration


class VerdictRequest(StrictModel):
    verdict: Verdict
    note: str | None = Field(None, max_length=MAX_NOTE_LENGTH, pattern=r"^[^\x00]*$")
    replace: bool = Field(False, description="Without this, a second verdict is a 409.")


class ReviewOut(EventOut):
    """An event, with its state in the review queue."""

    expected_loss: Annotated[float | None, Meta(description="Its score, times its amount if it has one.")]
    claimed_by: Annotated[str | None, Meta(description="The name of the key that holds it now.")]
    claimed_until: datetime | None
    outcome: Annotated[Verdict | None, Meta(description="What its label says, or else its verdict.")]
    closed_at: Annotated[datetime | None, Meta(description="Its place in the feed. A new outcome moves it to the end.")]


class ReviewPage(Page[ReviewOut]):
    next_since: datetime | None = Field(
        None, description="For closed ones: the `since` of the next poll.", exclude_if=is_none
    )


def _labels(card: Card) -> dict[Verdict, str]:
    """The class that each verdict stands for. Empty unless the model has two."""
    if card.positive_label is None:
        return {}
    fraud = to_text(card.positive_label)
    return {"fraud": fraud, "legitimate": next(text for text in map(to_text, card.classes) if text != fraud)}


def _from_microseconds(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def _to_reviews(events: list[Event], name: str, service: Service) -> list[ReviewOut]:
    verdicts = {label: verdict for verdict, label in _labels(service.registry.models.get(name).card).items()}
    now = service.registry.database.now().timestamp()
    return [
        ReviewOut(
            **asdict(shown),
            expected_loss=event.expected_loss,
            claimed_by=event.claimed_by if event.is_claimed(now) else None,
            claimed_until=to_datetime(event.claimed_until) if event.is_claimed(now) else None,
            outcome=verdicts.get(event.label or "", event.verdict),
            closed_at=None if event.closed_at is None else _from_microseconds(event.closed_at),
        )
        for event, shown in zip(events, to_schemas(events, name, service), strict=True)
    ]


def _read_review(name: str, event_id: str, service: Service) -> ReviewOut:
    return _to_reviews([service.registry.events.get(name, event_id)], name, service)[0]


@router.get("/v1/models/{name}/reviews", summary="List open reviews, or follow the closed ones")
@requires("read", "review")
def list_reviews(name: ModelName, query: Annotated[ReviewQuery, Query()], service: ServiceDep) -> ReviewPage:
    """Open ones come largest expected loss first, claimed or not.

    Closed ones come in the order of `closed_at`. Send each answer's `next_since` as the next `since`, and none is
    missed."""
    reviews = service.registry.reviews
    if query.status == "open":
        if query.since is not None:
            raise InvalidInputError("`since` needs `status=closed`.", field="since")
        events, total = reviews.open(name, query.offset, query.limit)
        return ReviewPage(items=_to_reviews(events, name, service), total=total)
    since = round(min(max(query.since or 0, 0), _MAX_SINCE) * 1e6)
    events, total = reviews.closed(name, since, query.offset, query.limit)
    next_since = max((event.closed_at + 1 for event in events if event.closed_at), default=since)
    return ReviewPage(items=_to_reviews(events, name, service), total=total, next_since=_from_microseconds(next_since))


@router.post(
    "/v1/models/{name}/reviews/claim",
    summary="Claim the next review",
    response_model=ReviewOut,
    responses={204: {"description": "There is no open review that is not claimed."}},
)
@requires("review")
def claim_review(
    name: ModelName,
    caller: CallerDep,
    service: ServiceDep,
    request: Annotated[ClaimRequest, Body(default_factory=ClaimRequest, openapi_examples=example({"duration": "10m"}))],
) -> ReviewOut | Response:
    """Nobody else is given it until the claim ends. Each call claims another, even with the same key."""
    service.registry.models.get(name)
    seconds = parse_duration(request.duration) or 0
    event_id = service.registry.reviews.claim(name, caller.name, seconds)
    return Response(status_code=204) if event_id is None else _read_review(name, event_id, service)


@router.delete("/v1/models/{name}/reviews/{event_id:path}/claim", status_code=204, summary="Give a claim back")
@requires("review")
def release_review(name: ModelName, event_id: EventId, caller: CallerDep, service: ServiceDep) -> None:
    """It is safe to repeat. Only an admin can end another key's claim."""
    service.registry.models.get(name)
    service.registry.reviews.release(name, event_id, caller.name, of_anyone=caller.scope == "admin")


@router.post("/v1/models/{name}/reviews/{event_id:path}", summary="Give a verdict")
@requires("review")
def give_verdict(
    name: ModelName,
    event_id: EventId,
    request: Annotated[VerdictRequest, Body(openapi_examples=example({"verdict": "fraud", "note": "Card testing."}))],
    caller: CallerDep,
    service: ServiceDep,
) -> ReviewOut:
    """It closes the review, and needs no claim. It is kept beside the label, and stands in until that arrives.

    An event that was not sent to review can have one too, but never enters the feed."""
    labels = _labels(service.registry.models.get(name).card)
    if not labels:
        raise InvalidInputError("Verdicts need a live version of two classes.", code="needs_two_classes")
    service.registry.reviews.set_verdict(
        name, event_id, caller.name, request.verdict, labels[request.verdict], request.note, replace=request.replace
    )
    return _read_review(name, event_id, service)
