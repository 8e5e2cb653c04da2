"""What every request must look up, as a snapshot that a process may trust for a short lease.

Whoever changes it waits out the lease before answering. Any request begun after that answer therefore sees
the change in every process, and no request needs a query of its own.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import select
from sqlalchemy.orm import Session

from app.core.errors import NotFoundError, quoted, suggestion
from app.registry.db.database import Database, next_number
from app.registry.names import LIVE, split_ref
from app.registry.orm import Alias, ApiKey, Counter, KeyScope, ModelVersion, Policy

LEASE_SECONDS = 0.25
REVISION = "directory"  # the name that it is stored under


class ModelKey(NamedTuple):
    name: str
    version: int
    file: str


@dataclass(frozen=True)
class RegistrySnapshot:
    revision: int | None
    models: dict[str, ModelKey]  # by every valid reference, with no zeros before a version's number
    scopes: dict[str, KeyScope]  # by the hash of each key that is valid
    policies: dict[ModelKey, Policy] = field(default_factory=dict)

    def find(self, ref: str) -> ModelKey | None:
        name, suffix = split_ref(ref)
        return self.models.get(f"{name}@{LIVE if suffix is None else suffix}")

    def resolve(self, ref: str) -> ModelKey:
        if entry := self.find(ref):
            return entry
        name, _, suffix = ref.partition("@")
        if own := [known for known, entry in self.models.items() if entry.name == name and "@" in known]:
            missing = f"{'version' if suffix.isdigit() else 'alias'} {suffix or LIVE}"
            raise NotFoundError(f"Model {quoted(name)} has no {missing}. {suggestion('', own[::-1])}")
        names = sorted({entry.name for entry in self.models.values()})
        raise NotFoundError(f"There is no model {quoted(name)}. {suggestion(name, names)}")


def read_snapshot(session: Session, known: RegistrySnapshot | None = None) -> RegistrySnapshot:
    """`known` itself if nothing has changed since it was read."""
    revision = session.scalar(select(Counter.value).where(Counter.name == REVISION))
    if known and known.revision == revision:
        return known
    versions = session.execute(select(ModelVersion.name, ModelVersion.version, ModelVersion.file))
    models = {f"{name}@{version}": ModelKey(name, version, file) for name, version, file in versions}
    for alias in session.scalars(select(Alias)):
        models[f"{alias.model}@{alias.alias}"] = entry = models[f"{alias.model}@{alias.version}"]
        if alias.alias == LIVE:
            models[alias.model] = entry
    in_order = session.scalars(select(Policy).order_by(Policy.number))
    policies = {models[ref]: policy for policy in in_order if (ref := f"{policy.model}@{policy.version}") in models}
    keys = session.scalars(select(ApiKey)).all()
    return RegistrySnapshot(revision, models, {key.sha256: key.scope for key in keys if not key.revoked_at}, policies)


def version_of(session: Session, ref: str) -> tuple[str, int] | None:
    """One reference, without reading the whole snapshot."""
    name, suffix = split_ref(ref)
    if isinstance(suffix, int):
        query = select(ModelVersion.version).where(ModelVersion.name == name, ModelVersion.version == suffix)
    else:
        query = select(Alias.version).where(Alias.model == name, Alias.alias == (suffix or LIVE))
    return (name, version) if (version := session.scalar(query)) else None


@contextmanager
def changing_snapshot(database: Database, *, wait: bool = True) -> Iterator[Session]:
    with database.writing() as session:
        yield session
        next_number(session, REVISION)
    if wait:
        wait_for_leases()


def wait_for_leases() -> None:
    time.sleep(LEASE_SECONDS)
