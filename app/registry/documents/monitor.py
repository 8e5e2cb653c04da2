"""How a model is doing on live traffic."""

from datetime import date, datetime
from typing import Literal

from pydantic import BaseModel, Field

from app.core.decisions import Decision
from app.registry.documents.drift import ColumnDrift
from app.registry.documents.metrics import Interval, MetricValue
from app.registry.documents.rules import RuleResult
from app.tables.profile import Notice


class LiveMetric(Interval):
    report: Interval | None = Field(description="The same metric in the version's report.")


class MetricComparison(BaseModel):
    live: MetricValue
    challenger: MetricValue
    difference: Interval = Field(description="The challenger's value minus the live one.")


class Outcome(BaseModel):
    """What decisions came to. Fraud is caught if it is reviewed or declined. Money needs an amount."""

    events: int = Field(description="Those in the period that labels cover, which these figures are about.")
    fraud_caught: MetricValue = Field(description="As a share of all fraud.")
    fraud_approved: MetricValue
    frauds_caught: float = Field(description="As a number of payments.")
    frauds_approved: float
    good_declined: float
    good_reviewed: float
    amount_caught: MetricValue = None
    amount_approved: MetricValue = Field(None, description="Of the fraud that was let through.")
    amount_declined: MetricValue = Field(None, description="Of the good payments that were declined.")
    cost: MetricValue = Field(
        None, description="Approved fraud, false declines and reviews, at the live policy's costs."
    )
    money_saved: MetricValue = Field(None, description="Against approving everything.")
    estimated: dict[str, float] = Field(description="For each figure: the share that rests on no label of its own.")


class Figures(BaseModel):
    events: int
    decisions: dict[Decision, int]
    labelled: int
    outcome: Outcome | None = Field(None, description="Null where the labels cannot support it.")
    estimated_share: MetricValue = Field(None, description="Of the fraud behind `outcome` and `metrics`.")


class DayFigures(Figures):
    day: date = Field(description="In UTC, by the events' own times.")


class VersionFigures(Figures):
    version: int
    metrics: dict[str, LiveMetric] = Field(description="Of the scores that this version served.")


class Shadow(BaseModel):
    version: int
    scored: int
    failed: int = Field(description="Events that lack what the challenger needs.")
    labelled: int
    metrics: dict[str, MetricComparison] = Field(description="On the events that both scored.")
    decisions_changed: int | None = Field(None, description="By its own policy, or the one that it would be given.")
    changes: dict[str, int] = Field({}, description="The same by kind, such as `approve_to_decline`.")
    live_outcome: Outcome | None = None
    outcome: Outcome | None = Field(None, description="Had the challenger decided the same events.")
    cost_difference: Interval | None = Field(None, description="The challenger's cost minus the live one.")
    estimated_share: MetricValue = None
    preferred: Literal["challenger", "live"] | None = Field(None, description="Null unless the difference is clear.")
    verdict: str = ""


class Monitor(Figures):
    model: str
    version: int = Field(description="The live version, or the one asked for. `metrics` and `drift` are its own.")
    since: datetime | None
    until: datetime | None
    metrics: dict[str, LiveMetric]
    days: list[DayFigures] = []
    versions: list[VersionFigures] = []
    rules: list[RuleResult] = Field([], description="Those in force, and any others that matched.")
    drift: list[ColumnDrift]
    score_drift: ColumnDrift | None
    shadow: Shadow | None
    warnings: list[Notice]
