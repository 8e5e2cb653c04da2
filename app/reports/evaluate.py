"""Measures a trained model on other labelled data."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from app.core.arrays import Ints
from app.core.metrics.regression import RegressionPredictions
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.splits import GroupFolds, TimeFolds
from app.registry.documents.metrics import Measurement
from app.registry.documents.training_request import EvaluationRequest, TrainingRequest
from app.registry.orm import ModelVersion
from app.registry.registry import Registry
from app.reports.held_out import HeldOut
from app.reports.measurement import measure
from app.reports.warnings import has_suspect_duplicates
from app.scoring.predictor import Predictor
from app.tables.profile import Notice
from app.training.data import TrainingData, load_evaluation_data
from app.training.games import Games
from app.training.plan import check_columns, check_evaluation_request


class Evaluated(Measurement):
    dataset: str
    dataset_version: int
    rows: int
    interval_coverage: float | None = Field(description="Regression: the share of rows within `low` and `high`.")
    warnings: list[Notice]


def evaluate(model: ModelVersion, request: EvaluationRequest, registry: Registry) -> Evaluated:
    predictor = registry.files.load(model.file, Predictor)
    dataset = registry.datasets.get(request.dataset)
    table = registry.datasets.table(dataset)
    columns = table.profile.by_name()
    check_columns("dataset", [predictor.target, *predictor.schema.names], columns)
    # How to count is carried over from training where the columns are there. Weights belong to one table.
    trained = model.card.lineage.request
    if not request.precision_at_k and (top := trained.precision_at_k) and {top.day, top.entity} <= columns.keys():
        request = request.model_copy(update={"precision_at_k": top})
    check_evaluation_request(request, columns, len(predictor.labels))
    validation = model.report.validation
    grouping, games = {"group": GroupFolds(), "time": TimeFolds()}.get(validation.method), None
    if predictor.task == "rating":
        check_columns("dataset", [trained.validation_column], columns)
        grouping, games = None, Games(trained, columns)
    key = validation.column if grouping and validation.column in columns else None

    data = load_evaluation_data(table, predictor, request, key, games)
    sample = data.sample
    predictions = make_predictions(predictor.model.assess(sample), sample)
    coverage = None
    if isinstance(predictions, RegressionPredictions) and predictor.interval:
        coverage = predictions.share_within(predictor.interval)
    is_same_file = dataset.sha256 == model.card.lineage.dataset_sha256
    warnings = _cautions(data, trained, registry.files.load(model.held_out_file, HeldOut).hashes, is_same_file)
    return Evaluated(
        **dict(
            measure(predictions, data, np.arange(len(sample)), grouping.groups(sample) if grouping and key else None)
        ),
        dataset=dataset.name,
        dataset_version=dataset.version,
        rows=len(sample),
        interval_coverage=coverage,
        warnings=[*data.warnings, *warnings],
    )


def _cautions(data: TrainingData, trained: TrainingRequest, known_rows: Ints, is_same_file: bool) -> Iterator[Notice]:
    sample, known_share = data.sample, float(np.isin(data.hashes, known_rows).mean())
    if is_same_file or has_suspect_duplicates(known_share, sample, len(known_rows)):
        message = f"The model was trained on {known_share:.0%} of these rows, which flatters it. Use rows that are new."
        yield Notice(code="training_data", message=message)
    if (
        trained.base_rate
        and (share := np.average(sample.y == sample.positive, weights=sample.weights)) > 3 * trained.base_rate
    ):
        message = (
            f"The model expects {trained.base_rate:.2%} positives, but these rows have {share:.2%}. "
            "If they were sampled down too, pass `base_rate`."
        )
        yield Notice(code="base_rate", message=message)
