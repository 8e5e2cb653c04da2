"""What a model version takes as input, and where it came from."""

from importlib.metadata import version

from app.registry.documents.card import Card, Lineage
from app.registry.documents.report import Report
from app.registry.orm import Dataset, Job
from app.scoring.predictor import Predictor
from app.training.data import TrainingData
from app.training.packing import example_row


def build_card(job: Job, dataset: Dataset, predictor: Predictor, data: TrainingData, report: Report) -> Card:
    types = {feature.name: feature.type for feature in predictor.inputs.features}
    return Card(
        algorithm=report.algorithm,
        task=report.task,
        target=report.target,
        classes=report.classes,
        positive_label=report.positive_label,
        features=list(types),
        feature_types=types,
        example={"rows": [example_row(predictor, data)]},
        history=report.history,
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
