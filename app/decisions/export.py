"""Labelled events as a data set."""

from pydantic import Field

from app.core.errors import InvalidInputError
from app.decisions.event_columns import extra_columns, input_columns, target_column
from app.decisions.examples import Examples
from app.registry.events import EventFilter
from app.registry.names import Name
from app.registry.orm import Dataset
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.strict import StrictModel
from app.tables.profiling import TypedColumn


class ExportRequest(StrictModel):
    dataset: Name
    columns: list[str] = Field([], description="More fields of the events' rows, or `decided_at`, to have as columns.")


def export_events(window: EventFilter, request: ExportRequest, registry: Registry) -> Dataset:
    """Stores the window's events as a new version of a data set.

    Its columns are the event's id, the live version's features, the policy's amount, any that the request adds, any
    for estimates and weights, and the label under the target's name.
    """
    model = registry.models.get(window.model)
    predictor = registry.files.load(model.file, Predictor)
    examples = Examples(window, model.card, predictor, registry) if predictor.positive is not None else None
    if not (examples and examples.count):
        raise InvalidInputError("No event in this window is labelled. Post labels first.", code="no_labelled_events")

    columns = input_columns(predictor)
    policy = registry.policies.in_force(window.model)
    if policy and (amount := policy.rule.amount_column):
        columns.setdefault(amount, TypedColumn(amount, "number", "."))
    if extras := [name for name in request.columns if name not in columns and name != predictor.target]:
        columns |= extra_columns(extras, (record.row for record in examples.records()), "columns")
    if predictor.history and (arrivals := predictor.history.label_time):
        columns[arrivals.name] = TypedColumn(arrivals.name, arrivals.type, ".")
    columns |= examples.columns | {str(predictor.target): target_column(predictor)}
    return examples.store(request.dataset, [*columns.values()], (record.row for record in examples.records()))
