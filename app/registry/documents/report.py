"""A model version's report."""

from typing import Any, Literal

from pydantic import BaseModel, Field

from app.core.sample import Task
from app.registry.documents.history import HistorySummary
from app.registry.documents.metrics import Measurement, Metric, MetricValue
from app.strict import is_none
from app.tables.profile import Notice, Value


class AgeingPeriod(BaseModel):
    min_age: float = Field(description="The time since the model's newest training row.")
    max_age: float
    rows: int
    metrics: dict[str, Metric]


class Ageing(BaseModel):
    train_rows: int = Field(description="It is one early fold's model, so it learnt from only these.")
    in_seconds: bool = Field(description="Otherwise ages are in the time column's own unit.")
    periods: list[AgeingPeriod]


class NewLevels(BaseModel):
    column: str
    rows: int
    metrics: dict[str, Metric] = Field(description="On rows whose level of the column was in no training row.")


class FoldReport(BaseModel):
    train_rows: int = Field(description="Development rows included: the fold's model is refitted on all of them.")
    test_rows: int
    algorithm: str
    params: dict[str, Any]
    metrics: dict[str, MetricValue]


class Candidate(BaseModel):
    algorithm: str
    params: dict[str, Any]
    training_loss: MetricValue = Field(description="Log-loss or RMSE on rows that it was fitted on.")
    development_loss: MetricValue = Field(description="The same on development rows.")
    score: MetricValue = Field(description="The tuning metric on development rows.")
    metrics: dict[str, MetricValue] = Field(description="With no target: every metric, on all rows.")
    chosen: bool


class LeaderboardEntry(BaseModel):
    algorithm: str
    params: dict[str, Any]
    development_loss: MetricValue
    weight: float = Field(description="Its share in the served model.")


class IntervalPoint(BaseModel):
    value: float
    below: float
    above: float


class IntervalReport(BaseModel):
    level: float = Field(description="The share of true values that the interval is built to cover.")
    below: float = Field(description="From a value to its `low`, unless `by_value` or `by_features` varies that.")
    above: float
    by_value: list[IntervalPoint] = Field(
        [], description="If errors depend on the predicted value: the margins at some values, with lines in between."
    )
    by_features: bool = Field(False, description="Each row's margins are also scaled by what its features suggest.")
    non_negative: bool = Field(False, description="The target was never negative, so no `value` or `low` is.")


class Cluster(BaseModel):
    rows: int
    center: dict[str, float]


class Component(BaseModel):
    explained_variance_ratio: float
    loadings: dict[str, float]


class ValidationReport(BaseModel):
    """As in a training request, with what was chosen and how many folds there were. Unused fields are left out."""

    method: Literal["kfold", "group", "time", "holdout", "column", "none", "forward"]
    column: str | None = Field(None, exclude_if=is_none)
    folds: int | None = Field(None, exclude_if=is_none)
    gap: str | int | float | None = Field(None, exclude_if=is_none)
    train: float | None = Field(None, exclude_if=is_none)
    development: float | None = Field(None, exclude_if=is_none)
    test: float | None = Field(None, exclude_if=is_none)


class ReportHeader(BaseModel):
    algorithm: str
    chosen_algorithm: str = Field(description="Differs from `algorithm` only for `auto`, where it may be `blend`.")
    task: Task
    target: str | None
    rows: int
    classes: list[Value]
    positive_label: Value | None
    weight_column: str | None
    base_rate: float | None
    validation: ValidationReport
    event_time: str | None = Field(None, description="The column that was found to say when each row happened.")
    history: HistorySummary | None = Field(None, description="If the model learns from earlier events too.")
    params: dict[str, Any] = Field(description="The served model's settings. A blend's are in `leaderboard`.")
    metric: str = Field(description="What tuning optimised.")
    calibrated: bool = Field(description="Whether a calibration helped, and so is part of the served model.")
    prediction_interval: IntervalReport | None
    warnings: list[Notice]


class Report(Measurement, ReportHeader):
    folds: list[FoldReport]
    search: list[Candidate]
    leaderboard: list[LeaderboardEntry] = Field(
        description="For `auto`: each learner at its best and their blend, best first."
    )
    ageing: Ageing | None = Field(None, description="Under time folds: one model, on ever later rows.")
    new_levels: list[NewLevels] = Field([], description="Under random folds: for many-level columns that matter.")
    clusters: list[Cluster] = []
    components: list[Component] = []
    path: dict[str, list[float]] = Field(
        {}, description="For `lasso`: the main terms' weights per standard deviation, under each entry of `search`."
    )
    seconds: float
