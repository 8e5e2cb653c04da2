"""What a model version takes as input, and where it came from."""

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from app.core.sample import Task
from app.registry.documents.history import HistorySummary
from app.registry.documents.training_request import TrainingRequest
from app.tables.profile import FeatureType, Value


class Lineage(BaseModel):
    dataset: str
    dataset_version: int
    dataset_sha256: str = Field(description="Of the file as it was uploaded.")
    job: str
    request: TrainingRequest = Field(description="The training request, defaults included.")
    params: dict[str, object] = Field(description="The settings that tuning chose.")
    seed: int
    oddsmith: str = Field(description="The release that trained it.")


class ExampleBody(TypedDict):
    rows: list[dict[str, Value | None]]


class Card(BaseModel):
    algorithm: str
    task: Task
    target: str | None
    classes: list[Value]
    positive_label: Value | None
    features: list[str] = Field(description="In the order of array rows.")
    feature_types: dict[str, FeatureType]
    example: ExampleBody = Field(description="A body for `predict`.")
    history: HistorySummary | None = Field(None, description="If the model learns from earlier events too.")
    lineage: Lineage

    @property
    def model_features(self) -> list[str]:
        """What the model sees. With history, that differs from what a row holds."""
        return [*self.history.raw_features, *self.history.features] if self.history else self.features

    @property
    def descriptions(self) -> dict[str, str]:
        """The history features in words, by name."""
        return self.history.features if self.history else {}
