"""What a user asks to have trained, or measured."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import Field

from app.core.algorithms.catalogue import CATALOGUE
from app.core.metrics.tasks import PREDICTIONS_BY_TASK
from app.core.sample import Task
from app.registry.documents.history import HistoryRequest
from app.registry.documents.validation import Duration, Validation
from app.registry.names import Name, Ref
from app.strict import StrictModel
from app.tables.profile import Value

if TYPE_CHECKING:
    AlgorithmName = str
    MetricName = str
else:
    AlgorithmName = Literal[*CATALOGUE]
    MetricName = Literal[*(name for kind in PREDICTIONS_BY_TASK.values() for name in kind.RANGES)]


class PrecisionAtK(StrictModel):
    k: int = Field(100, ge=1, le=10**9, description="How many entities can be checked in a day.")
    day: str = Field(description="A column of dates and times (days are in UTC), or of day numbers.")
    entity: str = Field(description="The column that names what is checked, such as the card.")


Components = Annotated[int, Field(ge=1, le=10_000)] | Annotated[float, Field(gt=0, lt=1)]


class PcaStep(StrictModel):
    components: Components = Field(description="A count or, below 1, a share of the variance.")
    scale: bool = True


class LabelSource(StrictModel):
    dataset: Ref = Field(description="It lists the positive rows' ids, or has a column with the target's name.")
    on: str = Field(description="The column of ids, in both data sets.")
    legitimate_after: Duration | None = Field(
        None, description='The age, such as "60d", at which a row with no label is good. Younger rows are left out.'
    )


class EvaluationRequest(StrictModel):
    dataset: Ref = Field(description="`NAME` for the newest version, or `NAME@2`.")
    weight_column: str | None = Field(None, description="How much each row counts. It is no feature.")
    base_rate: float | None = Field(
        None, gt=1e-9, lt=1, description="The real share of positives, where negatives were sampled down."
    )
    precision_at_k: PrecisionAtK | None = Field(None, description="Adds the metric `precision_at_k`.")


class TrainingRequest(EvaluationRequest):
    name: Name = Field(description="The model's name. Training a name again makes a new version.")
    target: str | None = Field(None, description="The column to predict. `kmeans` and `pca` have none.")
    labels: LabelSource | None = Field(None, description="Take the target from a second data set, such as chargebacks.")
    algorithm: AlgorithmName = "auto"
    params: dict[str, Any] = Field(
        {}, description="A value fixes a setting and a list searches it. `GET /v1/algorithms` has the settings."
    )
    features: list[str] | None = Field(
        None, min_length=1, description="In order. By default: all but ids, row counters and constant columns."
    )
    exclude: list[str] = Field([], description="Columns to leave out of the default features.")
    history: HistoryRequest | None = Field(
        None, description="For a log of events: also learn from what each card, terminal or address did before."
    )
    task: Task | None = Field(None, description="By default regression for fractions, counts or over 20 numbers.")
    positive_label: Value | None = Field(
        None, description="By default the live version's, else a word such as 1, yes or fraud, else the rarer class."
    )
    validation: Validation | None = Field(
        None, description="By default five folds: forward in the event time if there is one, else random."
    )
    pca: Components | PcaStep | None = Field(None, description="Train on this many principal components.")
    metric: MetricName | None = Field(None, description="What tuning optimises: by default `log_loss` or `rmse`.")
    calibrate: bool = Field(True, description="False serves the algorithm's own probabilities.")
    interval: float = Field(0.95, ge=0.5, le=0.999, description="The share that prediction intervals cover.")
    learning_curve: bool = Field(False, description="Adds the curve `learning` to the report.")
    time_budget: float | None = Field(
        None, gt=0, le=10**6, description="Seconds for `auto` (default 60), `boosting`, `logistic` or `mlp`."
    )
    seed: int = Field(0, ge=0, lt=2**63)
    promote: bool = Field(False, description="Make the new version live. A model's first always is.")
    challenge: bool = Field(False, description="Make the new version the challenger, unless it goes live.")

    @property
    def validation_column(self) -> str | None:
        column: str | None = getattr(self.validation, "column", None)
        return column
