"""How one column has moved since training."""

from pydantic import BaseModel, Field

from app.registry.documents.metrics import MetricValue


class DriftBin(BaseModel):
    label: str
    training_share: float = Field(description="For a new level, or a rare one that grew: the most that was expected.")
    live_share: MetricValue


class ColumnDrift(BaseModel):
    feature: str
    psi: MetricValue
    drifted: bool
    message: str | None = Field(None, description="For an alarm: what moved, and how.")
    missing_rate: MetricValue
    training_missing_rate: float
    unseen_rate: MetricValue = Field(None, description="For a category: the share of levels that training never saw.")
    bins: list[DriftBin] = Field([], description="Of the events that `message` is about, or else of the window.")
