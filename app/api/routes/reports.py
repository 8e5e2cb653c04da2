"""How good a model is, and how it works."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Body, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from app.api.declarations import requires
from app.api.middleware import reach
from app.api.parameters import ModelRef, example
from app.api.service import Service, ServiceDep
from app.features.history.history import History
from app.registry.documents.report import Report
from app.registry.documents.training_request import EvaluationRequest
from app.registry.names import Ref
from app.registry.orm import ModelVersion
from app.reports.boundary import Boundary, boundary
from app.reports.comparison import Comparison, compare_versions
from app.reports.evaluate import Evaluation, evaluate
from app.reports.explanation import explanation_of
from app.reports.held_out import HeldOut
from app.reports.verdict import verdict
from app.training.history.log import ValuesOf

router = APIRouter(tags=["Reports"])

AxisFeature = Annotated[
    str | None, Query(description="A feature. By default the most important one that the other axis does not show.")
]


class ModelVersionId(BaseModel):
    model: str
    version: int


class ReportOut(Report, ModelVersionId):
    verdict: list[str] = Field(
        description="In plain sentences: how good the model is, how sure that is, and how it compares."
    )


class EvaluationOut(Evaluation, ModelVersionId):
    pass


class VersionComparison(Comparison, ModelVersionId):
    other: ModelVersionId = Field(serialization_alias="with")


class ExplanationOut(ModelVersionId):
    """Linear models add `intercept` and `coefficients` in the data's units; naive Bayes adds `distributions`;
    others add `tree`, `rules`, `centers`, `components` with `explained_variance_ratio`, or `ratings`.
    A model with history adds `descriptions` of those features, and the `limits` at which it caps some."""

    model_config = ConfigDict(extra="allow")

    text: str
    importances: dict[str, float] = Field(description="Each feature's share of the contributions, largest first.")
    calibrated: bool = Field(description="If so, logistic weights include the calibration; other models' do not.")


class BoundaryOut(Boundary, ModelVersionId):
    pass


class CsvResponse(StreamingResponse):
    media_type = "text/csv"


@router.get("/v1/models/{ref}/report", summary="Read the cross-validation report")
@requires("read")
def get_report(ref: ModelRef, service: ServiceDep) -> ReportOut:
    model = service.registry.models.get(ref)
    return ReportOut(model=model.name, version=model.version, verdict=verdict(model.report), **dict(model.report))


@router.get(
    "/v1/models/{ref}/report/predictions.csv",
    summary="Download the held-out predictions",
    response_class=CsvResponse,
    status_code=200,
)
@requires("read")
def get_held_out(ref: ModelRef, service: ServiceDep) -> CsvResponse:
    """In file order: `row` and `fold` from 0, `actual`, `predicted`, then `p_CLASS` for each class."""
    held_out = service.registry.files.load(service.registry.models.get(ref).held_out_file, HeldOut)
    return CsvResponse(held_out.csv())


@router.post("/v1/models/{ref}/evaluate", summary="Measure a model on other labelled data")
@requires("admin", reach=reach.never)
def evaluate_model(
    ref: ModelRef,
    request: Annotated[EvaluationRequest, Body(openapi_examples=example({"dataset": "payments"}))],
    service: ServiceDep,
) -> EvaluationOut:
    model = service.registry.models.get(ref)
    evaluated = evaluate(model, request, service.registry, _history_of(service, model))
    return EvaluationOut(model=model.name, version=model.version, **dict(evaluated))


@router.get("/v1/models/{ref}/compare", summary="Compare two versions on rows that neither was trained on")
@requires("read", reach=reach.own_versions)
def compare_models(
    ref: ModelRef,
    other_ref: Annotated[Ref, Query(alias="with", openapi_examples=example("cards-linear"))],
    service: ServiceDep,
) -> VersionComparison:
    model = service.registry.models.get(ref)
    other = service.registry.models.get(other_ref)
    comparison = compare_versions(model, other, service.registry, partial(_history_of, service))
    return VersionComparison(
        model=model.name,
        version=model.version,
        other=ModelVersionId(model=other.name, version=other.version),
        **dict(comparison),
    )


@router.get("/v1/models/{ref}/explanation", summary="Read the model itself")
@requires("read")
def get_explanation(ref: ModelRef, service: ServiceDep) -> ExplanationOut:
    model = service.registry.models.get(ref)
    explanation = explanation_of(model.file, service.registry.files)
    return ExplanationOut(model=model.name, version=model.version, calibrated=model.report.calibrated, **explanation)


@router.get("/v1/models/{ref}/boundary", summary="A classifier's answers over two features")
@requires("read")
def get_boundary(ref: ModelRef, service: ServiceDep, x: AxisFeature = None, y: AxisFeature = None) -> BoundaryOut:
    """The other features are held at the model's example row."""
    model = service.registry.models.get(ref)
    return BoundaryOut(model=model.name, version=model.version, **dict(boundary(model, x, y, service.registry)))


def _history_of(service: Service, model: ModelVersion) -> ValuesOf:
    """A table's rows see the model's event log, and one another."""
    log = service.load_history(f"{model.name}@{model.version}")
    return log.values if log else History.table_values
