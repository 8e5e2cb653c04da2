"""The cross-validation report."""

import math
from dataclasses import asdict
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, Field

from app.core.evaluation.cross_validation import Evaluation
from app.core.evaluation.curves import confusion, curves
from app.tables.profile import Notice, Value
from app.training.examples import Examples
from app.training.plan import Plan
from app.training.request import Validation

Figure = Annotated[float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)]


class Metric(BaseModel):
    value: Figure = Field(description="Over all held-out rows. Null where it is undefined.")
    low: Figure = Field(description="The 95% bootstrap interval's lower end.")
    high: Figure
    baseline: Figure = Field(description="What always answering the classes' shares scores.")


class FoldReport(BaseModel):
    train_rows: int
    test_rows: int
    algorithm: str
    params: dict[str, Any]
    metrics: dict[str, Figure]


class Candidate(BaseModel):
    algorithm: str
    params: dict[str, Any]
    development: Figure = Field(description="The tuning metric on development rows.")
    chosen: bool


class Report(BaseModel):
    algorithm: str
    chosen_algorithm: str = Field(description="Differs from `algorithm` only for `auto`.")
    task: Literal["classification"]
    target: str
    rows: int
    classes: list[Value]
    positive_label: Value | None
    validation: Validation
    params: dict[str, Any] = Field(description="The served model's settings.")
    metric: str = Field(description="What tuning optimised.")
    calibrated: bool = Field(description="Whether a calibration helped, and so is part of the served model.")
    metrics: dict[str, Metric]
    folds: list[FoldReport]
    confusion: list[list[int | float]] = Field(description="Actual classes down, predicted across.")
    curves: dict[str, dict[str, list[Figure]]]
    search: list[Candidate]
    warnings: list[Notice]
    seconds: float


def build_report(plan: Plan, examples: Examples, evaluation: Evaluation, seconds: float) -> Report:
    request, held_out, chosen = plan.request, evaluation.held_out, evaluation.served.chosen
    baseline = held_out.baseline().metrics()
    return Report(
        algorithm=request.algorithm,
        chosen_algorithm=chosen.grid.learner.name,
        task="classification",
        target=request.target,
        rows=len(examples.sample),
        classes=list(examples.labels),
        positive_label=None if held_out.positive is None else examples.labels[held_out.positive],
        validation=request.validation,
        params=asdict(chosen.settings),
        metric=request.metric,
        calibrated=chosen.calibration is not None,
        metrics={
            name: Metric(value=value, low=low, high=high, baseline=baseline[name])
            for name, value in held_out.metrics().items()
            for low, high in [evaluation.intervals[name]]
        },
        folds=[
            FoldReport(
                train_rows=fold.train_rows,
                test_rows=len(fold.test_rows),
                algorithm=fold.chosen.grid.learner.name,
                params=asdict(fold.chosen.settings),
                metrics=dict(fold.predictions.metrics()),
            )
            for fold in evaluation.folds
        ],
        confusion=confusion(held_out).astype(int).tolist(),
        curves={
            name: {axis: values.tolist() for axis, values in curve.items()} for name, curve in curves(held_out).items()
        },
        search=[
            Candidate(
                algorithm=trial.grid.learner.name,
                params=asdict(trial.settings),
                development=trial.development,
                chosen=trial is chosen,
            )
            for trial in evaluation.served.trials
        ],
        warnings=plan.warnings + examples.warnings,
        seconds=round(seconds, 3),
    )
