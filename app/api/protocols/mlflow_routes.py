"""MLflow's scoring payloads."""

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from app.api.parameters import ModelRef, json_body
from app.api.service import ServiceDep
from app.jobs.demo import SUSPICIOUS_PAYMENT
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


@router.post(
    "/v1/models/{ref}/invocations",
    summary="MLflow: score a payload",
    response_model=Invoked,
    openapi_extra=json_body(
        Invocation, {"dataframe_records": [SUSPICIOUS_PAYMENT], "params": {"predict_method": "predict_proba"}}
    ),
)
async def invocations(ref: ModelRef, request: Request, service: ServiceDep) -> Response:
    scorer = await service.models.scorer(ref)
    answer = await service.invoke(scorer, await request.body(), request.headers.raw)
    return Response(answer, media_type="application/json")
