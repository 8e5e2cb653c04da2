"""Deciding. The fast lane answers most of these requests; this route documents them and answers the rest."""

from collections.abc import Iterable

from fastapi import APIRouter, Request, Response

from app.api.declarations import Answer, Header, requires
from app.api.middleware.fast_lane import JSON_CONTENT_TYPE, answer_with
from app.api.middleware.limits import refuse_deep_json
from app.api.openapi import json_body
from app.api.parameters import ModelRef
from app.api.service import Service, ServiceDep
from app.decisions.wire import DecideRequest, DecideResponse
from app.jobs.demo import SUSPICIOUS_PAYMENT
from app.scoring.scorer import Scorer
from app.scoring.wire import as_model

router = APIRouter(tags=["Decisions"])


async def handle_decide(service: Service, scorer: Scorer, body: bytes, raw_headers: Iterable[Header]) -> Answer:
    refuse_deep_json(body, service.settings.max_json_depth)  # the row is kept whole
    policy = (await service.lease.snapshot()).policies.get(scorer.key)
    answer, decision = await service.decider.decide(scorer, policy, body)
    if decision:
        service.metrics.decisions(scorer.key, decision).inc()
    return answer, [JSON_CONTENT_TYPE]


@router.post(
    "/v1/models/{ref}/decide",
    summary="Approve, review or decline a payment",
    response_model=DecideResponse,
    openapi_extra=json_body(as_model(DecideRequest), {"event_id": "t-1", "row": SUSPICIOUS_PAYMENT}),
)
@requires("score", body="event", fast_lane=handle_decide)
async def decide(ref: ModelRef, request: Request, service: ServiceDep) -> Response:
    """The decision is on disk before it is answered."""
    return await answer_with(handle_decide, ref, request, service)
