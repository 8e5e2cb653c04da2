"""A version with history is served from the event log, so its training data goes there before it decides anything."""

from app.core.errors import ConflictError, format_list, quoted
from app.decisions.importing import import_table
from app.features.numeric_dates import DAY
from app.registry.orm import Dataset
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.settings import Settings
from app.tables.profile import Notice
from app.training.plan import Plan


def check_same_log(name: str, plan: Plan, registry: Registry) -> None:
    """One log cannot have two kinds of id or of time."""
    if not (plan.history and registry.models.has_imported(name)):
        return
    versions = registry.models.versions([(name, number) for number in registry.models.registered(name).versions])
    for logged in (version.card.history for version in versions):
        if logged and (logged.id, logged.time) != (plan.history.id, plan.history.time):
            raise ConflictError(
                f"The event log of {quoted(name)} goes by {quoted(logged.id)} and {quoted(logged.time)}. "
                "Give the columns of the id and the time those names, or train under another name.",
                code="history_differs",
                field="history",
            )


def warm_log(name: str, dataset: Dataset, predictor: Predictor, registry: Registry) -> None:
    """The model must exist. A data set is imported only once, so training on it again revives no erased event."""
    if predictor.history and not registry.models.has_imported(name, dataset.sha256):
        import_table(registry.datasets.table(dataset), name, registry.models.get(name).version, predictor, registry)
        registry.models.note_import(name, dataset.sha256)


def retention_warnings(predictor: Predictor, settings: Settings) -> list[Notice]:
    days = settings.event_retention_days
    names = predictor.history.reaching_beyond(days * DAY) if predictor.history and days else []
    message = (
        f"Events are kept for {days or 0:g} days (ODDSMITH_EVENT_RETENTION_DAYS), but {format_list(names)} look "
        "further back, so they will differ from training. Keep events longer, or name others in `history.features`."
    )
    return [Notice(code="short_retention", message=message)] if names else []
