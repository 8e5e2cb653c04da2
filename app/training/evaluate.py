"""Measures a trained model on other labelled data."""

import numpy as np
from pydantic import Field

from app.core.arrays import blocks
from app.core.evaluation.regression import ValuePredictions
from app.core.evaluation.splits import number_groups
from app.core.evaluation.tasks import judge
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.tables.profile import Notice
from app.training.card import Lineage
from app.training.examples import evaluation_examples
from app.training.measurement import Measurement, measure
from app.training.plan import check_columns, check_measuring
from app.training.request import MeasuringRequest, TrainingRequest


class Evaluated(Measurement):
    dataset: str
    dataset_version: int
    rows: int
    interval_coverage: float | None = Field(description="Regression: the share of rows within `low` and `high`.")
    warnings: list[Notice]


def evaluate(predictor: Predictor, lineage: Lineage, request: MeasuringRequest, registry: Registry) -> Evaluated:
    dataset = registry.datasets.get(request.dataset)
    table = registry.datasets.table(dataset)
    columns = {column.name: column for column in table.profile.columns}
    check_columns("dataset", [predictor.target, *(feature.name for feature in predictor.schema.features)], columns)
    # How to count is carried over from training where the columns are there. Weights belong to one table.
    trained = TrainingRequest.model_validate(lineage.request)
    if not request.precision_at_k and (top := trained.precision_at_k) and {top.day, top.entity} <= columns.keys():
        request = request.model_copy(update={"precision_at_k": top})
    has_groups = trained.validation.method == "group" and trained.validation_column in columns
    check_measuring(request, columns, len(predictor.labels))

    examples = evaluation_examples(table, predictor, request, trained.validation_column if has_groups else None)
    sample, warnings = examples.sample, list(examples.warnings)
    output = np.concatenate([predictor.model.predict(sample.x[rows]) for rows in blocks(len(sample), 10_000)])
    predictions = judge(output, sample)
    if dataset.sha256 == lineage.dataset_sha256:
        message = "The model was trained on these rows, so the figures flatter it. Use its report, or other data."
        warnings.append(Notice(code="training_data", message=message))
    coverage = None
    if isinstance(predictions, ValuePredictions) and predictor.interval:
        coverage = predictions.share_within(predictor.interval)
    groups = None if sample.keys is None else number_groups(sample.keys)
    return Evaluated(
        **dict(measure(predictions, examples, np.arange(len(sample)), groups)),
        dataset=dataset.name,
        dataset_version=dataset.version,
        rows=len(sample),
        interval_coverage=coverage,
        warnings=warnings,
    )
