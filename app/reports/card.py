"""What a model version takes as input, and where it came from."""

from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, Field

from app.registry.orm import Dataset, Job
from app.reports.building import Report
from app.scoring.predictor import Predictor
from app.tables.profile import FeatureType, Value


class Lineage(BaseModel):
    dataset: str
    dataset_version: int
    dataset_sha256: str = Field(description="Of the file as it was uploaded.")
    job: str
    request: dict[str, Any] = Field(description="The training request, defaults included.")
    params: dict[str, Any] = Field(description="The settings that tuning chose.")
    seed: int
    oddsmith: str = Field(description="The release that trained it.")


class Card(BaseModel):
    algorithm: str
    task: str
    target: str | None
    classes: list[Value]
    positive_label: Value | None
    features: list[str] = Field(description="In the order of array rows.")
    feature_types: dict[str, FeatureType]
    example: dict[str, list[dict[str, Value | None]]] = Field(description="A body for `predict`.")
    lineage: Lineage


def build_card(job: Job, dataset: Dataset, predictor: Predictor, report: Report) -> Card:
    types = {feature.name: feature.type for feature in predictor.schema.features}
    return Card(
        algorithm=report.algorithm,
        task=report.task,
        target=report.target,
        classes=report.classes,
        positive_label=report.positive_label,
        features=list(types),
        feature_types=types,
        example={"rows": [dict(zip(types, predictor.example, strict=True))]},
        lineage=Lineage(
            dataset=dataset.name,
            dataset_version=dataset.version,
            dataset_sha256=dataset.sha256,
            job=job.id,
            request=job.request,
            params=report.params,
            seed=job.request["seed"],
            oddsmith=version("oddsmith"),
        ),
    )
