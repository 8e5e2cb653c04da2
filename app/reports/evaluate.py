"""Measures a trained model on other labelled data."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from app.core.arrays import Ints
from app.core.metrics.regression import RegressionPredictions
from app.core.metrics.tasks import make_predictions
from app.core.model_selection.splits import GroupFolds, Splitter, TimeFolds
from app.features.history.history import History
from app.registry.documents.metrics import Measurement
from app.registry.documents.training_request import EvaluationRequest, TrainingRequest
from app.registry.orm import ModelVersion
from app.registry.registry import Registry
from app.reports.held_out import HeldOut
from app.reports.measurement import measure
from app.reports.warnings import has_suspect_duplicates
from app.scoring.predictor import Predictor
from app.tables.profile import Column, Notice
from app.training.checks import check_columns, check_evaluation_request
from app.training.data import TrainingData, load_evaluation_data
from app.training.games import Games
from app.training.history.log import ValuesOf

_GROUPING_SPLITTERS: dict[str, Splitter] = {"group": GroupFolds(), "time": TimeFolds()}


class Evaluation(Measurement):
    dataset: str
    dataset_version: int
    rows: int
    interval_coverage: float | None = Field(description="Regression: the share of rows within `low` and `high`.")
    warnings: list[Notice]


def evaluate(
    model: ModelVersion, request: EvaluationRequest, registry: Registry, values_of: ValuesOf = History.table_values
) -> Evaluation:
    """`values_of` gives the history features of the data set's events. By default they see only one another."""
    predictor = registry.files.load(model.file, Predictor)
    dataset = registry.datasets.get(request.dataset)
    table = registry.datasets.table(dataset)
    columns = table.profile.by_name()
    trained = model.card.lineage.request
    optional = (
        predictor.history.id if predictor.history and predictor.history.id not in predictor.schema.names else None
    )
    check_columns(
        "dataset", [predictor.target, *(name for name in predictor.inputs.names if name != optional)], columns
    )
    request = _with_top_k_of_training(request, trained, columns)
    check_evaluation_request(request, columns, len(predictor.labels))
    games = None
    if predictor.task == "rating":
        check_columns("dataset", [trained.validation_column], columns)
        games = Games(trained, columns)

    # Rows that validation kept together are resampled together here too, if the table has that column.
    validation = model.report.validation
    splitter = _GROUPING_SPLITTERS.get(validation.method) if validation.column in columns else None
    data = load_evaluation_data(table, predictor, request, validation.column if splitter else None, games, values_of)
    sample = data.sample
    predictions = make_predictions(predictor.model.scoring_output(sample), sample)
    measurement = measure(predictions, data, np.arange(len(sample)), splitter.groups(sample) if splitter else None)
    coverage = None
    if isinstance(predictions, RegressionPredictions) and predictor.interval:
        coverage = predictions.coverage_of(predictor.interval, sample.x)

    training_hashes = registry.files.load(model.held_out_file, HeldOut).hashes
    is_same_file = dataset.sha256 == model.card.lineage.dataset_sha256
    return Evaluation(
        **dict(measurement),
        dataset=dataset.name,
        dataset_version=dataset.version,
        rows=len(np.unique(data.file_rows)),
        interval_coverage=coverage,
        warnings=[
            *data.warnings,
            *predictor.range_warnings(sample.x[:, : len(data.schema.features)]),
            *_training_rows(data, training_hashes, is_same_file),
            *_base_rate(data, trained),
        ],
    )


def _with_top_k_of_training(
    request: EvaluationRequest, trained: TrainingRequest, columns: dict[str, Column]
) -> EvaluationRequest:
    """`precision_at_k` carries over where the table has its columns. Weights do not: they belong to one table."""
    top_k = trained.precision_at_k
    if top_k and not request.precision_at_k and {top_k.day, top_k.entity} <= columns.keys():
        return request.model_copy(update={"precision_at_k": top_k})
    return request


def _training_rows(data: TrainingData, training_hashes: Ints, is_same_file: bool) -> Iterator[Notice]:
    share = float(np.isin(data.hashes, training_hashes).mean())
    if is_same_file or has_suspect_duplicates(share, data.sample, len(training_hashes)):
        message = f"The model was trained on {share:.0%} of these rows, which flatters it. Use rows that are new."
        yield Notice(code="training_data", message=message)


def _base_rate(data: TrainingData, trained: TrainingRequest) -> Iterator[Notice]:
    if not trained.base_rate:
        return
    share = np.average(data.sample.y == data.sample.positive, weights=data.sample.weights)
    if share > 3 * trained.base_rate:
        message = (
            f"The model expects {trained.base_rate:.2%} positives, but these rows have {share:.2%}. "
            "If they were sampled down too, pass `base_rate`."
        )
        yield Notice(code="base_rate", message=message)
