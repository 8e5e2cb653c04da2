"""Deciding. The fast lane answers most of these requests; this route documents them and answers the rest."""

from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from app.api.middleware.fast_lane import ROUTES
from app.api.parameters import ModelRef, json_body
from app.api.routes.predictions import Reason
from app.api.service import ServiceDep
from app.core.decisions import Decision
from app.jobs.demo import SUSPICIOUS_PAYMENT
from app.strict import Strict
from app.tables.profile import Notice, Value

router = APIRouter(tags=["Decisions"])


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


@router.post(
    ROUTES["decide"],
    summary="Approve, review or decline a payment",
    response_model=Decided,
    openapi_extra=json_body(Payment, {"event_id": "t-1", "row": SUSPICIOUS_PAYMENT}),
)
async def decide(ref: ModelRef, request: Request, service: ServiceDep) -> Response:
    """The decision is on disk before it is answered."""
    scorer = await service.models.scorer(ref)
    return Response(await service.decide(scorer, await request.body()), media_type="application/json")
