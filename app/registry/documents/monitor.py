"""How a model is doing on live traffic."""

from datetime import datetime

from pydantic import BaseModel, Field

from app.core.decisions import Decision
from app.registry.documents.drift import ColumnDrift
from app.registry.documents.metrics import Interval, MetricValue
from app.tables.profile import Notice


class LiveMetric(Interval):
    report: Interval | None = Field(description="The same metric in the version's report.")


class MetricComparison(BaseModel):
    live: MetricValue
    challenger: MetricValue
    difference: Interval = Field(description="The challenger's value minus the live one.")


class Shadow(BaseModel):
    version: int
    scored: int
    failed: int = Field(description="Events that lack what the challenger needs.")
    labelled: int
    metrics: dict[str, MetricComparison] = Field(description="On the labelled events that both scored.")


class Monitor(BaseModel):
    model: str
    version: int = Field(description="The live version, whose events `drift` is about.")
    since: datetime | None
    until: datetime | None
    events: int
    decisions: dict[Decision, int]
    labelled: int
    metrics: dict[str, LiveMetric] = Field(description="Of the scores that were served, on labelled events only.")
    drift: list[ColumnDrift]
    score_drift: ColumnDrift | None
    shadow: Shadow | None
    warnings: list[Notice]
