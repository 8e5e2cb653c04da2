"""Labelled events as a data set."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain

from pydantic import Field

from app.core.errors import InvalidInputError, quoted
from app.decisions.event_columns import extra_columns, input_columns, target_column, typed_rows
from app.decisions.examples import Examples
from app.registry.events import EventFilter
from app.registry.names import Name
from app.registry.orm import Dataset
from app.registry.registry import Registry
from app.registry.storage.files import file_sha256
from app.scoring.predictor import Predictor
from app.scoring.rows import NamedRow
from app.strict import StrictModel
from app.tables.profile import Notice
from app.tables.profiling import TypedColumn
from app.tables.typed_rows import TypedRow, write_rows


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
        columns |= extra_columns(extras, (row for row, _ in examples.records()), "columns")
    if predictor.history and (arrivals := predictor.history.label_time):
        columns[arrivals.name] = TypedColumn(arrivals.name, arrivals.type, ".")
    columns |= examples.columns | {str(predictor.target): target_column(predictor)}
    records = (row for row, _ in examples.records())
    return store_events(window.model, request.dataset, [*columns.values()], [], records, examples, predictor, registry)


def store_events(
    model: str,
    name: str,
    columns: Sequence[TypedColumn],
    earlier: Iterable[TypedRow],
    records: Iterable[NamedRow],
    examples: Examples,
    predictor: Predictor,
    registry: Registry,
) -> Dataset:
    """Stores the `earlier` rows and then the records, as a new version of the data set `name`."""
    wrong_types: Counter[str] = Counter()
    rows = chain(earlier, typed_rows(records, columns, predictor, wrong_types))
    with registry.files.scratch() as folder:
        parquet = folder / "table.parquet"
        profile = write_rows(columns, rows, parquet, registry.settings)
        for column in columns:
            if count := wrong_types[column.name]:
                message = (
                    f"In {count:,} of {profile.rows:,} events, {quoted(column.name)} is not a {column.type}, "
                    "and was exported as missing."
                )
                profile.warnings.append(Notice(code="wrong_type", message=message))
        if examples.shortfall:
            profile.warnings.append(examples.shortfall)
        dataset = registry.datasets.add(name, parquet, profile, file_sha256(parquet))
    if predictor.history:  # it came from the log, so training on it need not put it there, nor revive what is erased
        registry.models.note_import(model, dataset.sha256)
    return dataset
