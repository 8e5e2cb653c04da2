"""Prediction. The fast lane answers most of these requests; this route documents them and answers the rest."""

from collections.abc import Iterable

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from app.api.declarations import Answer, Header, requires
from app.api.middleware.fast_lane import JSON_CONTENT_TYPE, answer_with
from app.api.openapi import json_body
from app.api.parameters import ModelRef
from app.api.service import Service, ServiceDep
from app.jobs.demo import SUSPICIOUS_PAYMENT
from app.scoring.scorer import Scorer
from app.strict import Strict
from app.tables.profile import Notice, Value

router = APIRouter(tags=["Prediction"])


class Rows(Strict):
    rows: list[dict[str, Value | None] | list[Value | None]] = Field(
        min_length=1,
        description="Objects, or arrays in the model's feature order. Null is a missing value; "
        "extra fields are ignored.",
    )
    explain: bool = Field(False, description="Adds `reasons`, `base` and `raw_score` to each prediction.")


class Reason(BaseModel):
    feature: str
    value: Value | None
    contribution: float


class Neighbour(BaseModel):
    row: int = Field(description="In the training file, from 0.")
    distance: float


class Explained(BaseModel):
    raw_score: float | None = Field(None, description="Log-odds, or the value or distance: `base` plus all reasons.")
    base: float | None = Field(None, description="The raw score of the model's example row.")
    reasons: list[Reason] | None = Field(None, description="One for each feature, the largest first.")
    neighbours: list[Neighbour] | None = Field(None, description="For `knn`: the rows that voted.")


class ClassPrediction(Explained):
    label: Value = Field(description="The likeliest class, as the data gave it.")
    score: float | None = Field(None, description="With two classes: the positive label's probability.")
    probabilities: dict[str, float]


class ValuePrediction(Explained):
    value: float
    low: float = Field(description="The prediction interval's lower end. The report gives its level.")
    high: float


class ClusterPrediction(Explained):
    cluster: int
    distance: float = Field(description="From the cluster's centre, in prepared features: an anomaly score.")


class ComponentsPrediction(Explained):
    components: list[float]
    reconstruction_error: float = Field(description="The distance that the components leave: an anomaly score.")


class GamePrediction(Explained):
    probability: float = Field(description="That the first side wins.")


class Predictions(BaseModel):
    model: str
    version: int
    warnings: list[Notice]
    predictions: list[ClassPrediction | ValuePrediction | ClusterPrediction | ComponentsPrediction | GamePrediction]


async def handle_predict(service: Service, scorer: Scorer, body: bytes, raw_headers: Iterable[Header]) -> Answer:
    answer, rows = await scorer.answer(body)
    service.metrics.predictions(scorer.entry).inc(rows)
    return answer, [JSON_CONTENT_TYPE]


@router.post(
    "/v1/models/{ref}/predict",
    summary="Score rows",
    response_model=Predictions,
    openapi_extra=json_body(Rows, {"rows": [SUSPICIOUS_PAYMENT]}),
)
@requires("score", body="prediction", fast_lane=handle_predict)
async def predict(ref: ModelRef, request: Request, service: ServiceDep) -> Response:
    return await answer_with(handle_predict, ref, request, service)
