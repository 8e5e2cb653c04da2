"""How one column has moved since training."""

from pydantic import BaseModel, Field

from app.registry.documents.metrics import MetricValue


class ColumnDrift(BaseModel):
    feature: str
    psi: MetricValue
    drifted: bool
    missing_rate: MetricValue
    training_missing_rate: float
    unseen_rate: MetricValue = Field(None, description="For a category: the share of levels that training never saw.")
