"""Immutable model versions, and the aliases that point to them."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import ColumnElement, delete, exists, func, select, update
from sqlalchemy.orm import Session, undefer

from app.core.errors import ConflictError, NotFoundError, format_list, quoted
from app.logs import log, log_failure
from app.registry.audit import audit
from app.registry.db.counters import set_counter
from app.registry.db.database import Database
from app.registry.db.unit_of_work import StaleError, UnitOfWork, retry_if_stale
from app.registry.documents.card import Card
from app.registry.documents.report import Report
from app.registry.events import EventFilter, Events, count_events, visible
from app.registry.faults import TRANSIENT_ERRORS
from app.registry.jobs import Claim, ClaimLostError
from app.registry.names import CHALLENGER, LIVE, split_ref
from app.registry.orm import (
    Alias,
    AliasChange,
    Counter,
    DeletedModel,
    Event,
    Job,
    Labelling,
    ModelVersion,
    MonitorSnapshot,
    Policy,
    RuleRevision,
)
from app.registry.policies import add_policy
from app.registry.snapshot import (
    ModelKey,
    RegistrySnapshot,
    changing_snapshot,
    find_version,
    import_counter,
    read_snapshot,
    wait_for_leases,
)
from app.registry.storage.files import Files

STALLED_PURGE_SECONDS = 0.5
_TABLES_OF_MODEL = Policy, RuleRevision, Labelling, Alias, AliasChange, MonitorSnapshot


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
    policy_error: str | None = None  # why that could not be done


class Models:
    def __init__(self, database: Database, files: Files, events: Events) -> None:
        self._database = database
        self._files = files
        self._events = events

    def publish(self, claim: Claim, draft: Draft, *, promote: bool) -> None:
        """Stores a job's draft as its model's next version. The version, its alias and the result commit together."""
        with self._files.adding(draft.model) as file, self._files.adding(draft.held_out) as held_out_file:
            model = ModelVersion(file=file, held_out_file=held_out_file, card=draft.card, report=draft.report)
            self._publish(claim, model, draft, promote)

    @retry_if_stale
    def _publish(self, claim: Claim, model: ModelVersion, draft: Draft, promote: bool) -> None:
        with changing_snapshot(self._database, wait=False) as unit:
            job = unit.session.scalar(select(Job).where(claim.holds))
            if job is None:
                raise ClaimLostError
            if job.version is not None:  # an earlier attempt published it
                self._files.delete_after_commit(model.file, model.held_out_file)
                return
            unit.guard(f"model:{job.model}")
            model.name = job.model
            model.version = unit.next_number(_version_counter(job.model))
            unit.add(model)
            unit.write(audit("version.publish", job.model, after={"version": model.version, "job": job.id}))
            is_first = not _versions(unit.session, job.model)
            is_live, warning = _try_to_promote(unit, model, draft) if is_first or promote else (False, None)
            if job.request.challenge and not is_live:
                warning = _try_to_challenge(unit, model) or warning
            unit.write(update(Job).where(claim.holds).values(version=model.version, live=is_live, warning=warning))
            unit.require(exists().where(claim.holds))
            # A new reference needs no wait: a process reads the snapshot again before it says "not found".
            if (is_live or job.request.challenge) and not is_first:
                self._database.after_commit(wait_for_leases)

    def get(self, ref: str) -> ModelVersion:
        with self._database.reading() as session:
            key = find_version(session, ref)
            if key is None:
                key = read_snapshot(session).resolve(ref)[:2]  # raises the error that says which part is unknown
            return session.get_one(ModelVersion, key, options=[undefer(ModelVersion.report)])

    def versions(self, keys: list[tuple[str, int]]) -> list[ModelVersion]:
        """The versions with these names and numbers. Any that do not exist are left out."""
        with self._database.reading() as session:
            found = (session.get(ModelVersion, key, options=[undefer(ModelVersion.report)]) for key in keys)
            return [model for model in found if model]

    def registered(self, name: str) -> RegisteredModel:
        with self._database.reading() as session:
            return _registered(session, name)

    def page(self, offset: int, limit: int) -> tuple[list[RegisteredModel], int]:
        names, total = self._database.page(select(ModelVersion.name).distinct().order_by("name"), offset, limit)
        with self._database.reading() as session:
            return [RegisteredModel(name, _versions(session, name), _aliases(session, name)) for name in names], total

    def challengers(self) -> list[Alias]:
        with self._database.reading() as session:
            return list(session.scalars(select(Alias).where(Alias.alias == CHALLENGER)))

    def has_imported(self, name: str, sha256: str = "") -> bool:
        """Whether the data set with this hash, or by default any, has been put into the model's event log."""
        is_marker = _starts_with(import_counter(name, sha256))
        return bool(self._database.query(select(Counter.name).where(is_marker).limit(1)))

    def note_import(self, name: str, sha256: str) -> None:
        with suppress(StaleError), changing_snapshot(self._database, wait=False) as unit:
            unit.require(exists().where(ModelVersion.name == name))
            unit.write(set_counter(import_counter(name, sha256), 1))

    def history(self, name: str, offset: int, limit: int) -> tuple[list[AliasChange], int]:
        """One page of the changes to a model's aliases, oldest first, and their total count."""
        self.registered(name)  # raises if there is no such model
        changes = select(AliasChange).where(AliasChange.model == name).order_by(AliasChange.id)
        return self._database.page(changes, offset, limit)

    @retry_if_stale
    def set_alias(self, name: str, alias: str, version: int, policy: Policy | None = None) -> RegisteredModel:
        """`policy` is the live one derived for a version that goes live without a policy. It is stored too."""
        with changing_snapshot(self._database, name) as unit:
            snapshot = read_snapshot(unit.session)
            snapshot.resolve(f"{name}@{version}")
            model = unit.session.get_one(ModelVersion, (name, version))
            if alias == LIVE:
                _hand_over_policy(unit, snapshot, model, policy)
            elif alias == CHALLENGER:
                _check_beside_live(unit.session, snapshot, model)
            _move_alias(unit, name, alias, version)
            before = _registered(unit.session, name)
        if alias == LIVE and before.aliases.get(CHALLENGER) == version:
            del before.aliases[CHALLENGER]
        return before._replace(aliases=before.aliases | {alias: version})

    @retry_if_stale
    def remove_alias(self, name: str, alias: str) -> None:
        with changing_snapshot(self._database, name) as unit:
            read_snapshot(unit.session).resolve(f"{name}@{alias}")
            if alias == LIVE:
                raise ConflictError(
                    "The alias 'live' stays while the model exists. Point it to another version.",
                    code="live_alias_required",
                )
            _move_alias(unit, name, alias, None)

    @retry_if_stale
    def delete_version(self, ref: str) -> None:
        self._files.check()
        with changing_snapshot(self._database, split_ref(ref)[0]) as unit:
            name, version, _ = read_snapshot(unit.session).resolve(ref)
            if aliases := [alias for alias, target in _aliases(unit.session, name).items() if target == version]:
                raise ConflictError(
                    f"Version {version} of {quoted(name)} is held by the alias {format_list(aliases)}. "
                    "Point that to another version first, or delete the whole model.",
                    code="version_in_use",
                )
            self._files.delete_after_commit(*_delete_versions(unit, name, [version]))
            unit.write(audit("version.delete", name, before={"version": version}))

    @retry_if_stale
    def delete(self, name: str, *, with_events: bool = False) -> None:
        """One commit removes the versions, aliases, history and policies, and hides the events.

        The events and the files are purged after that commit.
        """
        self._files.check()
        with changing_snapshot(self._database, name) as unit:
            versions = _registered(unit.session, name).versions
            event_count = count_events(unit.session, EventFilter(name))
            unit.write(*(delete(table).where(table.model == name) for table in _TABLES_OF_MODEL))
            unit.write(delete(Counter).where(_starts_with(import_counter(name))))
            # This waits for the events that are being stored, and keeps out later ones.
            files = _delete_versions(unit, name, versions)
            if not with_events:
                _check_no_events(name, event_count)
                unit.require(~exists().where(*visible(unit.session, EventFilter(name))))
            # Events outlive a version that was deleted alone, so the newest version that is left will not do.
            last_version = unit.session.get_one(Counter, _version_counter(name)).value
            deleted = DeletedModel(name=name, last_version=last_version, files=files)
            unit.add(deleted)
            unit.write(audit("model.delete", name, before={"versions": [*versions], "events": event_count}))
            self._database.after_commit(partial(log, "model deleted", model=name, events=event_count))
            self._database.after_commit(partial(self._try_to_purge, deleted))

    def purge_deleted(self) -> None:
        """Finishes what an interrupted `delete` has left. A purge that is making progress is left to its process."""
        with self._database.reading() as session:
            unfinished = session.scalars(select(DeletedModel)).all()
        for deleted in unfinished:
            next_key = select(Event.id).where(*_events_of(deleted)).limit(1)
            before = self._database.query(next_key)
            time.sleep(STALLED_PURGE_SECONDS)
            if self._database.query(next_key) == before:
                self._purge(deleted)

    def _try_to_purge(self, deleted: DeletedModel) -> None:
        """The model is gone whether or not this works, and `purge_deleted` tries again."""
        try:
            self._purge(deleted)
            self._events.overwrite_deleted()
        except (*TRANSIENT_ERRORS, OSError):
            log_failure("purging a deleted model failed", model=deleted.name)

    def _purge(self, deleted: DeletedModel) -> None:
        try:
            self._files.delete(*deleted.files)  # first, since a full disk may need their room
        finally:
            self._events.purge(*_events_of(deleted))
        is_this = DeletedModel.name == deleted.name, DeletedModel.last_version == deleted.last_version
        self._database.commit(delete(DeletedModel).where(*is_this), frees_space=True)


def derived_policy_message(policy: Policy) -> str:
    how = "moved its thresholds to keep the same shares" if policy.rule.thresholds else "applied its costs afresh"
    return f"Policy {policy.number} was derived for this version from policy {policy.derived_from}: that {how}."


def check_same_classes(live: Card, other: Card) -> None:
    """Takes two versions' cards. One event log cannot hold scores and labels of two meanings."""
    if (live.classes, live.positive_label) != (other.classes, other.positive_label):
        raise ConflictError(
            f"The live version decides between {format_list(live.classes)} with {quoted(live.positive_label)} as "
            "positive, and this version's classes differ. Train it with the same, or under another name.",
            code="classes_differ",
        )


def _check_no_events(name: str, count: int) -> None:
    if count:
        raise ConflictError(
            f"Model {quoted(name)} has {count:,} event{'s' * (count > 1)}, which would be lost. To keep them, read "
            f"GET /v1/models/{name}/events, or make a data set of the labelled ones with "
            f"POST /v1/models/{name}/events/export. Then repeat this call with ?events=delete.",
            code="model_has_events",
            field="events",
        )


def _starts_with(prefix: str) -> ColumnElement[bool]:
    """Finds counters. SQLite's LIKE would ignore case."""
    return func.substr(Counter.name, 1, len(prefix)) == prefix


def _version_counter(name: str) -> str:
    return f"model:{name}"


def _events_of(deleted: DeletedModel) -> list[ColumnElement[bool]]:
    return [Event.model == deleted.name, Event.version <= deleted.last_version]


def _delete_versions(unit: UnitOfWork, name: str, versions: list[int]) -> list[str]:
    """Deletes the rows, and returns the keys of their files."""
    is_one = ModelVersion.name == name, ModelVersion.version.in_(versions)
    unit.write(delete(ModelVersion).where(*is_one))
    unit.frees_space = True
    found = unit.session.execute(select(ModelVersion.file, ModelVersion.held_out_file).where(*is_one))
    return [file for files in found for file in files]


def _versions(session: Session, name: str) -> list[int]:
    return sorted(session.scalars(select(ModelVersion.version).where(ModelVersion.name == name)))


def _aliases(session: Session, name: str) -> dict[str, int]:
    return {alias.alias: alias.version for alias in session.scalars(select(Alias).where(Alias.model == name))}


def _registered(session: Session, name: str) -> RegisteredModel:
    if versions := _versions(session, name):
        return RegisteredModel(name, versions, _aliases(session, name))
    raise NotFoundError(f"There is no model {quoted(name)}. GET /v1/models lists them.", code="model_not_found")


def _try_to_promote(unit: UnitOfWork, model: ModelVersion, draft: Draft) -> tuple[bool, str | None]:
    """Returns whether the new version goes live, and a warning for its job."""
    try:
        _hand_over_policy(unit, read_snapshot(unit.session), model, draft.policy)
    except ConflictError as error:
        return False, f"The version was not promoted. {draft.policy_error or error}"
    _move_alias(unit, model.name, LIVE, model.version)
    return True, derived_policy_message(draft.policy) if draft.policy else None


def _try_to_challenge(unit: UnitOfWork, model: ModelVersion) -> str | None:
    """Returns a warning for the new version's job, if it cannot be the challenger."""
    try:
        _check_beside_live(unit.session, read_snapshot(unit.session), model)
    except ConflictError as error:
        return f"The version is not the challenger. {error}"
    _move_alias(unit, model.name, CHALLENGER, model.version)
    return None


def _check_beside_live(session: Session, snapshot: RegistrySnapshot, model: ModelVersion) -> Policy | None:
    """Returns the live policy. If there is one, `model` must have the live version's classes."""
    live = snapshot.policies.get(snapshot.models[model.name]) if model.name in snapshot.models else None
    if live:
        check_same_classes(session.get_one(ModelVersion, (model.name, live.version)).card, model.card)
    return live


def _hand_over_policy(
    unit: UnitOfWork, snapshot: RegistrySnapshot, model: ModelVersion, derived: Policy | None
) -> None:
    """Makes sure that a version about to go live has a policy if the live version has one.

    `derived` is stored for it, provided that the policy that it came from is still the live one.
    """
    live = _check_beside_live(unit.session, snapshot, model)
    if derived and live and derived.derived_from == live.number:
        derived.model = model.name
        derived.version = model.version
        add_policy(unit, derived)
    elif derived or (live and ModelKey(model.name, model.version, model.file) not in snapshot.policies):
        raise ConflictError("The live policy changed meanwhile. Promote the version again.", code="policy_changed")


def _move_alias(unit: UnitOfWork, name: str, alias: str, version: int | None) -> None:
    """Points the alias at `version`, or removes it for None, and records the change."""
    aliases = _aliases(unit.session, name)
    if alias == LIVE and aliases.get(CHALLENGER) == version:  # it has won
        _move_alias(unit, name, CHALLENGER, None)
    previous = aliases.get(alias)
    if previous == version:
        return
    unit.add(AliasChange(model=name, alias=alias, version=version, previous=previous))
    action = "alias.remove" if version is None else "alias.set"
    unit.write(audit(action, name, {"alias": alias, "version": previous}, {"alias": alias, "version": version}))
    unit.write(delete(Alias).where(Alias.model == name, Alias.alias == alias))
    if version is not None:
        last_event = unit.session.scalar(select(func.max(Event.id))) or 0
        unit.add(Alias(model=name, alias=alias, version=version, cursor=last_event))
