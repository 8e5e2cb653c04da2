"""MLflow's scoring payloads."""

from collections.abc import Iterable

from fastapi import APIRouter, Request, Response

from app.api.compression import decompressed
from app.api.declarations import Answer, Header, requires
from app.api.middleware.fast_lane import JSON_CONTENT_TYPE, answer_with
from app.api.openapi import json_body
from app.api.parameters import ModelRef
from app.api.protocols.mlflow import InvocationRequest, InvocationResponse, invoke
from app.api.service import Service, ServiceDep
from app.jobs.demo_log import SUSPICIOUS_PAYMENT
from app.scoring.scorer import Scorer
from app.scoring.wire import as_model

router = APIRouter(tags=["KServe and MLflow"])


async def handle_invocations(service: Service, scorer: Scorer, body: bytes, raw_headers: Iterable[Header]) -> Answer:
    body = await decompressed(body, dict(raw_headers), service.settings.max_request_mb)
    answer, rows = await invoke(scorer, body)
    service.metrics.predictions(scorer.key).inc(rows)
    return answer, [JSON_CONTENT_TYPE]


@router.post(
    "/v1/models/{ref}/invocations",
    summary="MLflow: score a payload",
    response_model=InvocationResponse,
    openapi_extra=json_body(
        as_model(InvocationRequest),
        {"dataframe_records": [SUSPICIOUS_PAYMENT], "params": {"predict_method": "predict_proba"}},
    ),
)
@requires("score", body="prediction")
async def invocations(ref: ModelRef, request: Request, service: ServiceDep) -> Response:
    return await answer_with(handle_invocations, ref, request, service)
