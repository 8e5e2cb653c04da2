"""Prediction. The fast lane answers most of these requests; this route documents them and answers the rest."""

from collections.abc import Iterable

from fastapi import APIRouter, Request, Response

from app.api.declarations import Answer, Header, requires
from app.api.middleware.fast_lane import JSON_CONTENT_TYPE, answer_with
from app.api.openapi import json_body
from app.api.parameters import ModelRef
from app.api.service import Service, ServiceDep
from app.jobs.demo_log import SUSPICIOUS_PAYMENT
from app.scoring.rows import PredictRequest
from app.scoring.scorer import PredictResponse, Scorer
from app.scoring.wire import as_model

router = APIRouter(tags=["Prediction"])


async def handle_predict(service: Service, scorer: Scorer, body: bytes, raw_headers: Iterable[Header]) -> Answer:
    answer, rows = await scorer.answer(body)
    service.metrics.predictions(scorer.key).inc(rows)
    return answer, [JSON_CONTENT_TYPE]


@router.post(
    "/v1/models/{ref}/predict",
    summary="Score rows",
    response_model=PredictResponse,
    openapi_extra=json_body(as_model(PredictRequest), {"rows": [SUSPICIOUS_PAYMENT], "explain": True}),
)
@requires("score", body="prediction", fast_lane=handle_predict)
async def predict(ref: ModelRef, request: Request, service: ServiceDep) -> Response:
    return await answer_with(handle_predict, ref, request, service)
