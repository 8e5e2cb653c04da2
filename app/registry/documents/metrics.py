"""Metrics with their intervals, as reports, evaluations and the monitor give them."""

import math
from typing import Annotated

from pydantic import AfterValidator, BaseModel, Field

from app.tables.profile import Value


def _finite_or_none(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


MetricValue = Annotated[float | None, AfterValidator(_finite_or_none)]


class Interval(BaseModel):
    value: MetricValue = Field(description="Null where it is undefined.")
    low: MetricValue = Field(description="The 95% interval's lower end.")
    high: MetricValue

    @property
    def bounds(self) -> tuple[float, float]:
        """The lower and upper bounds, with NaN for an undefined one."""
        low = math.nan if self.low is None else self.low
        high = math.nan if self.high is None else self.high
        return low, high


class Metric(Interval):
    baseline: MetricValue = Field(description="What always answering the classes' shares, or the mean, scores.")
    across_folds: Interval | None = Field(
        None, description="The folds' mean, with a normal-theory interval that is never narrower than the bootstrap's."
    )


class ClassMetrics(BaseModel):
    label: Value
    rows: int
    precision: MetricValue
    recall: MetricValue
    f1: MetricValue
    roc_auc: MetricValue
    average_precision: MetricValue


class Measurement(BaseModel):
    metrics: dict[str, Metric] = Field({}, description="Over all measured rows, with bootstrap intervals.")
    per_class: list[ClassMetrics] = []
    confusion: list[list[int | float]] = Field([], description="Actual classes down, predicted across.")
    curves: dict[str, dict[str, list[MetricValue]]] = Field(
        {}, description="By name, each curve's values on each axis."
    )
