"""What a user asks to have trained."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from app.core.algorithms.catalogue import CATALOGUE
from app.core.evaluation.classification import METRICS
from app.registry.names import Name, Ref
from app.tables.profile import Value

if TYPE_CHECKING:
    AlgorithmName = str
    MetricName = str
else:
    AlgorithmName, MetricName = Literal[*CATALOGUE], Literal[*METRICS]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Validation(Strict):
    method: Literal["kfold"] = "kfold"
    folds: int = Field(5, ge=2, le=100)


class TrainingRequest(Strict):
    name: Name = Field(description="The model's name. Training a name again makes a new version.")
    dataset: Ref = Field(description="`NAME` for the newest version, or `NAME@2`.")
    target: str = Field(description="The column to predict.")
    algorithm: AlgorithmName = "auto"
    params: dict[str, Any] = Field(
        {},
        description="A value fixes a setting and a list searches it. `GET /v1/algorithms` has the settings.",
    )
    features: list[str] | None = Field(
        None,
        min_length=1,
        description="In order. By default: all but ids, row counters and constant columns.",
    )
    exclude: list[str] = Field([], description="Columns to leave out of the default features.")
    task: Literal["classification"] | None = None
    positive_label: Value | None = Field(None, description="By default 1 or true, else the rarer class.")
    validation: Validation = Validation()
    metric: MetricName = Field("log_loss", description="What tuning optimises.")
    calibrate: bool = Field(True, description="False serves the algorithm's own probabilities.")
    seed: int = Field(0, ge=0, lt=2**63)
    promote: bool = Field(False, description="Make the new version live. A model's first always is.")
