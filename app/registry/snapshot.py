"""What every request must look up, as a snapshot that a process may trust for a short lease.

Whoever changes it waits out the lease before answering. Any request begun after that answer therefore sees
the change in every process, and no request needs a query of its own.
"""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import func, select, tuple_
from sqlalchemy.orm import Session

from app.core.errors import NotFoundError, did_you_mean, quoted
from app.registry.db.counters import increment
from app.registry.db.database import Database
from app.registry.db.unit_of_work import UnitOfWork
from app.registry.names import LIVE, split_ref
from app.registry.orm import Alias, ApiKey, Counter, KeyScope, ModelVersion, Policy, RuleRevision

LEASE_SECONDS = 0.25
REVISION_COUNTER = "directory"  # the name that released registries store it under
REVISION = select(func.coalesce(func.max(Counter.value), 0)).where(Counter.name == REVISION_COUNTER)


class ModelKey(NamedTuple):
    name: str
    version: int
    file: str


class Caller(NamedTuple):
    key_id: str | None  # None unless the key is in the registry
    name: str
    scope: KeyScope
    model: str | None = None  # the only one that it reaches


@dataclass(frozen=True)
class RegistrySnapshot:
    revision: int
    models: dict[str, ModelKey]  # by every valid reference, with no zeros before a version's number
    callers: dict[str, Caller]  # by the hash of each key that is valid
    policies: dict[ModelKey, Policy] = field(default_factory=dict)
    with_history: set[str] = field(default_factory=set)  # the names whose training data is in their event log
    rules: dict[str, RuleRevision] = field(default_factory=dict)  # by name

    def find(self, ref: str) -> ModelKey | None:
        name, suffix = split_ref(ref)
        return self.models.get(f"{name}@{LIVE if suffix is None else suffix}")

    def is_live(self, ref: str) -> bool:
        """Whether `ref` is the live version, by its number or by any alias. A bare name is, even an unknown one."""
        name, at, suffix = ref.partition("@")
        return not at or suffix == LIVE or (ref in self.models and self.models[ref] == self.models.get(name))

    def resolve(self, ref: str) -> ModelKey:
        """Like `find`, but raises an error that says which part of the reference is unknown."""
        if key := self.find(ref):
            return key
        name, _, suffix = ref.partition("@")
        if refs := [known for known, key in self.models.items() if key.name == name and "@" in known]:
            part = "version" if suffix.isdigit() else "alias"
            raise NotFoundError(
                f"Model {quoted(name)} has no {part} {suffix or LIVE}. {did_you_mean('', refs[::-1])}",
                code="version_not_found" if suffix.isdigit() else "alias_not_found",
            )
        names = sorted({key.name for key in self.models.values()})
        raise NotFoundError(f"There is no model {quoted(name)}. {did_you_mean(name, names)}", code="model_not_found")


def read_snapshot(session: Session) -> RegistrySnapshot:
    revision = session.execute(REVISION).scalar_one()
    versions = session.execute(select(ModelVersion.name, ModelVersion.version, ModelVersion.file))
    models = {f"{name}@{version}": ModelKey(name, version, file) for name, version, file in versions}
    for alias in session.scalars(select(Alias)):
        target = models[f"{alias.model}@{alias.version}"]
        models[f"{alias.model}@{alias.alias}"] = target
        if alias.alias == LIVE:
            models[alias.model] = target
    policies = {}
    for policy in session.scalars(select(Policy).order_by(Policy.number)):  # a version's newest comes last, and stays
        if key := models.get(f"{policy.model}@{policy.version}"):
            policies[key] = policy
    valid_keys = session.scalars(select(ApiKey).where(ApiKey.revoked_at.is_(None)))
    callers = {key.sha256: Caller(key.id, key.name, key.scope, key.model) for key in valid_keys}
    imports = session.scalars(select(Counter.name).where(Counter.name.startswith("imported:")))
    newest = select(RuleRevision.model, func.max(RuleRevision.revision)).group_by(RuleRevision.model)
    in_force = select(RuleRevision).where(tuple_(RuleRevision.model, RuleRevision.revision).in_(newest))
    rules = {rules.model: rules for rules in session.scalars(in_force)}
    return RegistrySnapshot(revision, models, callers, policies, {name.split(":")[1] for name in imports}, rules)


def import_counter(model: str, sha256: str = "") -> str:
    """It is set once a training data set is in the model's event log."""
    return f"imported:{model}:{sha256}"


def find_version(session: Session, ref: str) -> tuple[str, int] | None:
    """The name and version number that a reference stands for, without reading the whole snapshot."""
    name, suffix = split_ref(ref)
    if isinstance(suffix, int):
        query = select(ModelVersion.version).where(ModelVersion.name == name, ModelVersion.version == suffix)
    else:
        query = select(Alias.version).where(Alias.model == name, Alias.alias == (suffix or LIVE))
    version = session.scalar(query)
    return (name, version) if version else None


@contextmanager
def changing_snapshot(database: Database, model: str | None = None, *, wait: bool = True) -> Iterator[UnitOfWork]:
    """A unit of work that changes what the snapshot holds. The leases are waited out after the commit.

    With `model`, it is stale if another change to that model commits first.
    """
    with database.unit_of_work() as unit:
        if wait:  # first, so that no file is deleted while a lease may still name it
            database.after_commit(wait_for_leases)
        if model:
            unit.guard(f"model:{model}")
        yield unit
        unit.write(increment(REVISION_COUNTER))


def wait_for_leases() -> None:
    time.sleep(LEASE_SECONDS)
