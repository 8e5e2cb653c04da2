"""A request with `labels` trains on a data set of its own: the table with the target joined on."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from app.core.errors import ConflictError, NotFoundError, OddsmithError
from app.decisions.labels import apply_labels
from app.registry.documents.training_request import TrainingRequest
from app.registry.orm import Dataset
from app.registry.registry import Registry
from app.scoring.predictor import Predictor
from app.tables.parsing.values import to_text
from app.tables.profile import Profile
from app.training.classes import Classes, find_label
from app.training.label_join import join_labels, read_listing


@contextmanager
def labelled_dataset(
    request: TrainingRequest, live: Classes | None, check: Callable[[Profile], None], registry: Registry
) -> Iterator[Dataset]:
    """It is stored only if it passes `check`, and removed again if the block is refused."""
    assert request.labels
    datasets = registry.datasets
    source = datasets.get(request.dataset)
    labels = datasets.get(request.labels.dataset)
    name = f"{source.name[:32]}.with.{labels.name[:26]}"
    with registry.files.scratch() as folder:
        parquet = folder / "table.parquet"
        profile, digest = join_labels(request, datasets.table(source), datasets.table(labels), live, parquet)
        check(profile)
        sha256 = hashlib.sha256(f"{source.sha256}{digest}".encode()).hexdigest()
        stored = _stored_copy(name, sha256, profile, registry)
        dataset = stored or datasets.add(name, parquet, profile, sha256)
    try:
        yield dataset
    except OddsmithError:
        if not stored:
            with suppress(ConflictError, NotFoundError):  # another request has taken it up, or removed it
                datasets.delete(f"{name}@{dataset.version}")
        raise


def log_listed_positives(request: TrainingRequest, dataset: Dataset, predictor: Predictor, registry: Registry) -> None:
    """Young rows have no target in the data set, but history must know of the fraud that was reported among them."""
    if not (request.labels and predictor.history and predictor.positive is not None):
        return
    table = registry.datasets.table(dataset)
    file = registry.datasets.table(registry.datasets.get(request.labels.dataset))
    with registry.files.scratch() as folder:
        listing = read_listing(request, table, file, folder)
    is_positive = listing.rows >= 0
    if listing.labels and not listing.is_of_positives:
        flags = listing.labels.map(lambda label: find_label(label, predictor.labels) == predictor.positive)
        is_positive = listing.spread(flags) == 1
    [ids] = table.series([predictor.history.id])
    stored = ids.values[is_positive & ~np.isnan(ids.values)].tolist()
    positive = predictor.labels[predictor.positive]
    apply_labels(request.name, ((to_text(ids.value(value)), positive) for value in stored), registry)


def _stored_copy(name: str, sha256: str, profile: Profile, registry: Registry) -> Dataset | None:
    with suppress(NotFoundError):
        newest = registry.datasets.get(name)
        if (newest.sha256, newest.profile) == (sha256, profile):
            return newest
    return None
