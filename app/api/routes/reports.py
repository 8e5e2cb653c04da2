"""Reports."""

from fastapi import APIRouter
from pydantic import BaseModel

from app.api.options import ModelRef
from app.api.service import Running
from app.training.report import Report

router = APIRouter(tags=["Reports"])


class Subject(BaseModel):
    model: str
    version: int


class ReportOut(Report, Subject):
    pass


@router.get("/v1/models/{ref}/report", summary="Read the cross-validation report")
def get_report(ref: ModelRef, service: Running) -> ReportOut:
    model = service.registry.models.get(ref)
    return ReportOut(model=model.name, version=model.version, **model.report)
