"""Deciding. The fast lane answers most of these requests; this route documents them and answers the rest."""

from collections.abc import Iterable
from time import perf_counter

from fastapi import APIRouter, Request, Response

from app.api.deadline import while_caller_waits, within
from app.api.declarations import Answer, Header, requires
from app.api.middleware.fast_lane import JSON_CONTENT_TYPE, to_response
from app.api.middleware.limits import refuse_deep_json
from app.api.openapi import json_body
from app.api.parameters import ModelRef
from app.api.service import Service, ServiceDep
from app.decisions.wire import DecideRequest, DecideResponse
from app.jobs.demo_log import SUSPICIOUS_PAYMENT
from app.scoring.scorer import Scorer
from app.scoring.wire import as_model

router = APIRouter(tags=["Decisions"])


async def handle_decide(service: Service, scorer: Scorer, body: bytes, raw_headers: Iterable[Header]) -> Answer:
    refuse_deep_json(body, service.settings.max_json_depth)  # the row is kept whole
    snapshot = await service.lease.snapshot()
    rules = service.rules.get(scorer, snapshot.rules.get(scorer.key.name))
    answer, decision = await service.decider.decide(scorer, snapshot.policies.get(scorer.key), rules, body)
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
    deadline = request.scope["deadline"]
    scorer = await within(deadline, service.models.scorer(ref))
    reading_since = perf_counter()
    body = await request.body()
    deadline += perf_counter() - reading_since  # the time that a body takes is the caller's own
    work = handle_decide(service, scorer, body, request.headers.raw)
    return to_response(await while_caller_waits(deadline, work, request.receive))
