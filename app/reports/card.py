"""What a model version takes as input, and where it came from."""

from importlib.metadata import version

from app.registry.documents.card import Card, Lineage
from app.registry.documents.report import Report
from app.registry.orm import Dataset, Job
from app.scoring.predictor import Predictor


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
            seed=job.request.seed,
            oddsmith=version("oddsmith"),
        ),
    )
