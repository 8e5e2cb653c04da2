"""MLflow's scoring payloads."""

from collections.abc import Iterable

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from app.api.compression import decompressed
from app.api.declarations import Answer, Header, requires
from app.api.middleware.fast_lane import JSON_CONTENT_TYPE, answer_with
from app.api.openapi import json_body
from app.api.parameters import ModelRef
from app.api.protocols.mlflow import invoke
from app.api.service import Service, ServiceDep
from app.jobs.demo import SUSPICIOUS_PAYMENT
from app.scoring.scorer import Scorer
from app.strict import Strict
from app.tables.profile import Notice, Value

router = APIRouter(tags=["Peers' protocols"])

Values = list[Value | None]
Row = dict[str, Value | None] | Values
RowsOrColumns = list[Row | Value | None] | dict[str, Values | Value | None]


class Split(Strict):
    data: list[Values]
    columns: list[str | int] | None = Field(None, description="By default, the model's features in their order.")
    index: list[object] | None = Field(None, description="Ignored.")


class InvocationParams(Strict):
    predict_method: str = Field("predict", description="Which of the model's outputs, such as `predict_proba`.")


class Invocation(Strict):
    """Exactly one of `dataframe_split`, `dataframe_records`, `instances` and `inputs`."""

    dataframe_split: Split | None = None
    dataframe_records: list[Row] | None = None
    instances: RowsOrColumns | None = None
    inputs: RowsOrColumns | None = None
    params: InvocationParams | None = None


class Invoked(BaseModel):
    predictions: list[Value | list[float] | None] = Field(description="One for each row.")
    model: str
    version: int
    warnings: list[Notice]
    classes: list[Value] | None = Field(None, description="For a classifier: the columns of `predict_proba`.")


async def handle_invocations(service: Service, scorer: Scorer, body: bytes, raw_headers: Iterable[Header]) -> Answer:
    body = await decompressed(body, dict(raw_headers), service.settings.max_request_mb)
    answer, rows = await invoke(scorer, body)
    service.metrics.predictions(scorer.entry).inc(rows)
    return answer, [JSON_CONTENT_TYPE]


@router.post(
    "/v1/models/{ref}/invocations",
    summary="MLflow: score a payload",
    response_model=Invoked,
    openapi_extra=json_body(
        Invocation, {"dataframe_records": [SUSPICIOUS_PAYMENT], "params": {"predict_method": "predict_proba"}}
    ),
)
@requires("score", body="prediction")
async def invocations(ref: ModelRef, request: Request, service: ServiceDep) -> Response:
    return await answer_with(handle_invocations, ref, request, service)
