"""Immutable model versions, and the aliases that point to them."""

from pathlib import Path
from typing import NamedTuple

from sqlalchemy import delete, func, select
from sqlalchemy.orm import Session, undefer

from app.core.errors import ConflictError, NotFoundError, listed, quoted
from app.logs import log
from app.registry.db.database import Database, next_number
from app.registry.documents.card import Card
from app.registry.documents.report import Report
from app.registry.events import OVERWRITE_TIMEOUT_SECONDS, EventFilter, Events, count_events
from app.registry.jobs import Claim, claimed_job
from app.registry.names import LIVE
from app.registry.orm import Alias, AliasChange, Counter, DeletedModel, Event, ModelVersion, MonitorSnapshot, Policy
from app.registry.overwriting import overwrite_deleted
from app.registry.policies import add_policy
from app.registry.snapshot import changing_snapshot, read_snapshot, version_of, wait_for_leases
from app.registry.storage.files import Files


class RegisteredModel(NamedTuple):
    """Everything under one model name."""

    name: str
    versions: list[int]
    aliases: dict[str, int]


class Draft(NamedTuple):
    """A version before it is published: two scratch files and two documents."""

    model: Path
    held_out: Path
    card: Card
    report: Report
    policy: Policy | None = None  # the live one, derived for this version
    obstacle: str | None = None  # why that could not be done


class Models:
    def __init__(self, database: Database, files: Files, events: Events) -> None:
        self._database, self._files, self._events = database, files, events

    def publish(self, claim: Claim, draft: Draft, *, promote: bool) -> None:
        """The version, its alias and the job's result are one transaction: all appear once, or none."""
        with (
            self._files.adding(draft.model) as file,
            self._files.adding(draft.held_out) as held_out,
            changing_snapshot(self._database, wait=False) as session,
        ):
            job = claimed_job(session, claim)
            if job.version is not None:
                self._files.delete(file, held_out)
                return
            is_first = not _versions(session, job.model)
            job.version, job.live = next_number(session, f"model:{job.model}"), is_first or promote
            session.add(
                ModelVersion(
                    name=job.model,
                    version=job.version,
                    file=file,
                    held_out_file=held_out,
                    card=draft.card,
                    report=draft.report,
                )
            )
            session.flush()
            if job.live:
                try:
                    _hand_over_policy(session, job.model, job.version, draft.policy)
                    _point(session, job.model, LIVE, job.version)
                    job.warning = carried_over(draft.policy) if draft.policy else None
                except ConflictError as error:
                    job.live, job.warning = False, f"The version was not promoted. {draft.obstacle or error}"
        # A reference that is new needs no wait: a process reads the snapshot again before it says "not found".
        if job.live and not is_first:
            wait_for_leases()

    def get(self, ref: str) -> ModelVersion:
        with self._database.reading() as session:
            key = version_of(session, ref) or read_snapshot(session).resolve(ref)[:2]  # which says what is amiss
            return session.get_one(ModelVersion, key, options=[undefer(ModelVersion.report)])

    def versions(self, keys: list[tuple[str, int]]) -> list[ModelVersion]:
        """Those of the (name, version) pairs that exist."""
        with self._database.reading() as session:
            found = (session.get(ModelVersion, key, options=[undefer(ModelVersion.report)]) for key in keys)
            return [model for model in found if model]

    def registered(self, name: str) -> RegisteredModel:
        with self._database.reading() as session:
            return _family(session, name)

    def page(self, offset: int, limit: int) -> tuple[list[RegisteredModel], int]:
        names, total = self._database.page(select(ModelVersion.name).distinct().order_by("name"), offset, limit)
        with self._database.reading() as session:
            return [RegisteredModel(name, _versions(session, name), _aliases(session, name)) for name in names], total

    def history(self, name: str, offset: int, limit: int) -> tuple[list[AliasChange], int]:
        self.registered(name)
        changes = select(AliasChange).where(AliasChange.model == name).order_by(AliasChange.id)
        return self._database.page(changes, offset, limit)

    def set_alias(self, name: str, alias: str, version: int, policy: Policy | None = None) -> RegisteredModel:
        with changing_snapshot(self._database) as session:
            read_snapshot(session).resolve(f"{name}@{version}")
            if alias == LIVE:
                _hand_over_policy(session, name, version, policy)
            _point(session, name, alias, version)
            return _family(session, name)

    def remove_alias(self, name: str, alias: str) -> None:
        with changing_snapshot(self._database) as session:
            read_snapshot(session).resolve(f"{name}@{alias}")
            if alias == LIVE:
                raise ConflictError("The alias 'live' stays while the model exists. Point it to another version.")
            _point(session, name, alias, None)

    def delete_version(self, ref: str) -> None:
        self._files.check()
        with changing_snapshot(self._database) as session:
            name, version, _ = read_snapshot(session).resolve(ref)
            if holders := [alias for alias, held in _aliases(session, name).items() if held == version]:
                raise ConflictError(
                    f"Version {version} of {quoted(name)} is held by the alias {listed(holders)}. "
                    "Point that to another version first, or delete the whole model."
                )
            files = _delete_versions(session, name, [version])
        self._files.delete(*files)

    def delete(self, name: str, *, with_events: bool = False) -> None:
        """One commit removes the versions, aliases, history and policies, and hides the events until their purge."""
        self._files.check()
        with self._database.reading() as session:  # a long log is counted without holding up writers
            _family(session, name)
            count = count_events(session, EventFilter(name))
        if not with_events:
            _refuse_to_lose(name, count)
        with changing_snapshot(self._database) as session:
            versions = _family(session, name).versions
            if not with_events:
                _refuse_to_lose(name, count_events(session, EventFilter(name)))
            for table in (Alias, AliasChange, Policy, MonitorSnapshot):
                session.execute(delete(table).where(table.model == name))
            # Events outlive a version that was deleted alone, so the newest one that is left will not do.
            last_version = session.get_one(Counter, f"model:{name}").value
            deleted = DeletedModel(
                name=name, last_version=last_version, files=_delete_versions(session, name, versions)
            )
            session.add(deleted)
        log("model deleted", model=name, events=count)
        self._purge(deleted)
        overwrite_deleted(self._database, OVERWRITE_TIMEOUT_SECONDS)

    def purge_deleted(self) -> None:
        """Finishes what an interrupted `delete` has left."""
        with self._database.reading() as session:
            unfinished = session.scalars(select(DeletedModel)).all()
        for deleted in unfinished:
            self._purge(deleted)

    def _purge(self, deleted: DeletedModel) -> None:
        self._events.purge(Event.model == deleted.name, Event.version <= deleted.last_version)
        self._files.delete(*deleted.files)
        own = DeletedModel.name == deleted.name, DeletedModel.last_version == deleted.last_version
        with self._database.writing() as session:
            session.execute(delete(DeletedModel).where(*own))


def _refuse_to_lose(name: str, events: int) -> None:
    if events:
        raise ConflictError(
            f"Model {quoted(name)} has {events:,} event{'s' * (events > 1)}, which would be lost. To keep them, read "
            f"GET /v1/models/{name}/events, or make a data set of the labelled ones with "
            f"POST /v1/models/{name}/events/export. Then repeat this call with ?events=delete."
        )


def _delete_versions(session: Session, name: str, versions: list[int]) -> list[str]:
    """Returns their files."""
    doomed = delete(ModelVersion).where(ModelVersion.name == name, ModelVersion.version.in_(versions))
    return [
        file
        for pair in session.execute(doomed.returning(ModelVersion.file, ModelVersion.held_out_file))
        for file in pair
    ]


def _versions(session: Session, name: str) -> list[int]:
    return sorted(session.scalars(select(ModelVersion.version).where(ModelVersion.name == name)))


def _aliases(session: Session, name: str) -> dict[str, int]:
    return {alias.alias: alias.version for alias in session.scalars(select(Alias).where(Alias.model == name))}


def _family(session: Session, name: str) -> RegisteredModel:
    if versions := _versions(session, name):
        return RegisteredModel(name, versions, _aliases(session, name))
    raise NotFoundError(f"There is no model {quoted(name)}. GET /v1/models lists them.")


def carried_over(policy: Policy) -> str:
    how = "moved its thresholds to keep the same shares" if policy.rule.thresholds else "applied its costs afresh"
    return f"Policy {policy.number} was derived for this version from policy {policy.derived_from}: that {how}."


def check_same_classes(live: Card, other: Card) -> None:
    """Takes two versions' cards. One event log cannot hold scores and labels of two meanings."""
    if (live.classes, live.positive_label) != (other.classes, other.positive_label):
        raise ConflictError(
            f"The live version decides between {listed(live.classes)} with {quoted(live.positive_label)} as "
            "positive, and this version's classes differ. Train it with the same, or under another name."
        )


def _hand_over_policy(session: Session, name: str, version: int, derived: Policy | None) -> None:
    """Makes sure that a version about to go live has a policy if the live one has."""
    snapshot = read_snapshot(session)
    live = snapshot.policies.get(snapshot.models[name]) if name in snapshot.models else None
    if live:
        check_same_classes(*(session.get_one(ModelVersion, (name, number)).card for number in (live.version, version)))
    if derived and live and derived.derived_from == live.number:
        derived.model, derived.version = name, version
        add_policy(session, derived)
    elif derived or (live and snapshot.models[f"{name}@{version}"] not in snapshot.policies):
        raise ConflictError("The live policy changed meanwhile. Promote the version again.")


def _point(session: Session, name: str, alias: str, version: int | None) -> None:
    if (previous := _aliases(session, name).get(alias)) == version:
        return
    session.add(AliasChange(model=name, alias=alias, version=version, previous=previous))
    if version is None:
        session.execute(delete(Alias).where(Alias.model == name, Alias.alias == alias))
    else:
        session.merge(
            Alias(model=name, alias=alias, version=version, cursor=session.scalar(select(func.max(Event.id))) or 0)
        )
