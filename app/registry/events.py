"""The log of decisions, with their late labels and their shadow scores."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypedDict

from sqlalchemy import ColumnElement, Row, bindparam, exists, func, select, update
from sqlalchemy.orm import Session

from app.core.arrays import blocks
from app.core.decisions import Decision
from app.core.errors import NotFoundError, quoted
from app.registry.db.database import Database
from app.registry.names import CHALLENGER
from app.registry.orm import Alias, DeletedModel, Event, Policy
from app.registry.overwriting import delete_events, overwrite_deleted

# Bulk changes take the write lock for this many events at a time, so that decisions get their turn.
CHUNK = 1000
PAUSE_SECONDS = 0.01
OVERWRITE_TIMEOUT_SECONDS = 1

# Such an event only awaits its purge, and nobody may see it.
OF_DELETED_MODEL = exists().where(DeletedModel.name == Event.model, DeletedModel.last_version >= Event.version)
_POLICY = select(Policy.number).where(Policy.model == bindparam("model"), Policy.number == bindparam("number"))


@dataclass(frozen=True)
class EventFilter:
    """Some of a model's events. Times are seconds since 1970."""

    model: str
    since: float | None = None
    until: float | None = None
    decision: Decision | None = None
    labelled: bool | None = None
    version: int | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        tests = [Event.model == self.model]
        if self.since is not None:
            tests.append(Event.at >= self.since)
        if self.until is not None:
            tests.append(Event.at < self.until)
        if self.decision:
            tests.append(Event.decision == self.decision)
        if self.labelled is not None:
            tests.append(Event.label.is_not(None) if self.labelled else Event.label.is_(None))
        if self.version:
            tests.append(Event.version == self.version)
        return tests


class NewEvent(TypedDict):
    """The columns of an `Event` that deciding fills. Building ORM objects would take as long as deciding does."""

    model: str
    event_id: str
    at: float
    version: int
    policy: int
    score: float
    decision: Decision
    row: str
    grounds: str


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._insert = database.dialect.insert(Event).on_conflict_do_nothing().execution_options(preserve_rowcount=True)

    def record(self, model: str, events: Sequence[NewEvent]) -> list[Event | None]:
        """Stores the events in one commit. For each: None if it is new, else the event that has its id already."""
        oldest_policy = min(event["policy"] for event in events)
        with self._database.writing() as session:
            connection = session.connection()
            # The model may have been deleted since these were decided. Only that removes a policy.
            if not connection.scalar(_POLICY, {"model": model, "number": oldest_policy}):
                raise NotFoundError(f"The model {quoted(model)} has been deleted.")
            added = connection.execute(self._insert, events).rowcount
            if added == len(events):
                return [None] * len(events)
            ids = [event["event_id"] for event in events]
            same_ids = Event.model == model, Event.event_id.in_(ids)
            if _is_being_purged(session, model) and delete_events(session, *same_ids, OF_DELETED_MODEL):
                added += connection.execute(self._insert, events).rowcount
            in_order = select(Event).where(*same_ids).order_by(Event.id)
            stored = {event.event_id: event for event in session.scalars(in_order)}
        # The last `added` of them are this batch's, each from the first request that had its id.
        new = {ids.index(event_id) for event_id in list(stored)[len(stored) - added :]}
        return [None if position in new else stored[event_id] for position, event_id in enumerate(ids)]

    def find(self, model: str, event_id: str) -> Event | None:
        with self._database.reading() as session:
            return session.scalar(
                select(Event).where(*_visible(session, EventFilter(model)), Event.event_id == event_id)
            )

    def get(self, model: str, event_id: str) -> Event:
        if event := self.find(model, event_id):
            return event
        raise NotFoundError(f"Model {quoted(model)} has no event {quoted(event_id)}.")

    def page(self, selection: EventFilter, offset: int, limit: int) -> tuple[list[Event], int]:
        with self._database.reading() as session:
            query = select(Event).where(*_visible(session, selection)).order_by(Event.at.desc(), Event.id.desc())
            return list(session.scalars(query.offset(offset).limit(limit))), count_events(session, selection)

    def count(self, selection: EventFilter) -> int:
        with self._database.reading() as session:
            return count_events(session, selection)

    def shadow_counts(self, selection: EventFilter, version: int) -> tuple[int, int]:
        """How many events that version has tried, and how many it could score."""
        counting = select(func.count(), func.count(Event.shadow_score)).where(Event.shadow_version == version)
        with self._database.reading() as session:
            tried, scored = session.execute(counting.where(*_visible(session, selection))).one()
        return tried, scored

    def scan(
        self, selection: EventFilter, *columns: Any, every: int = 1, most: int | None = None, oldest_first: bool = False
    ) -> Iterator[Any]:
        """Those columns, by default newest first. `every` samples about one event in so many."""
        query = select(*columns).order_by(Event.at if oldest_first else Event.at.desc()).limit(most)
        if every > 1:  # by a hash of the id, which no rhythm in the traffic can match
            query = query.where(Event.id % 2**31 * 2654435761 % 4294967291 % every == 0)
        with self._database.reading() as session:
            query = query.where(*_visible(session, selection))
            yield from session.connection().execute(query.execution_options(yield_per=200))

    def label(self, model: str, labels: dict[str, str | None]) -> list[str]:
        """Returns the ids that name no event."""
        ids, unknown = list(labels), []
        change = (
            update(Event)
            .where(Event.id == bindparam("key"))
            .values(label=bindparam("new"), labelled_at=bindparam("now"))
        )
        for part in blocks(len(ids), CHUNK):
            with self._database.writing() as session:
                own = _visible(session, EventFilter(model))
                found = select(Event.event_id, Event.id).where(*own, Event.event_id.in_(ids[part]))
                keys = dict(session.execute(found).all())
                changes = [
                    {"key": key, "new": labels[id_], "now": labels[id_] and time.time()} for id_, key in keys.items()
                ]
                if changes:
                    session.connection().execute(change, changes)
            unknown += [event_id for event_id in ids[part] if event_id not in keys]
            time.sleep(PAUSE_SECONDS)
        return unknown

    def erase(self, model: str, event_id: str) -> bool:
        """False if the event is deleted, but is still to be overwritten."""
        key = self.get(model, event_id).id
        with self._database.writing() as session:
            delete_events(session, Event.id == key)
        return overwrite_deleted(self._database, OVERWRITE_TIMEOUT_SECONDS)

    def purge(self, *conditions: ColumnElement[bool]) -> None:
        while True:
            with self._database.reading() as session:
                keys = session.scalars(select(Event.id).where(*conditions).limit(CHUNK)).all()
            if not keys:
                return
            started = time.monotonic()
            with self._database.writing() as session:
                delete_events(session, Event.id.in_(keys))
            time.sleep(PAUSE_SECONDS + time.monotonic() - started)  # other writers get at least half of the time

    def awaiting_shadow(self) -> Iterator[tuple[Alias, Sequence[Row[int, str, str]]]]:
        """For each challenger, the next events after its cursor: id, model and row. They may be of any model."""
        with self._database.reading() as session:
            challengers = session.scalars(select(Alias).where(Alias.alias == CHALLENGER)).all()
            following = select(Event.id, Event.model, Event.row).order_by(Event.id).limit(CHUNK)
            batches = [session.execute(following.where(Event.id > alias.cursor)).all() for alias in challengers]
        return ((alias, batch) for alias, batch in zip(challengers, batches, strict=True) if batch)

    def record_shadow(self, alias: Alias, scores: dict[int, float | None], cursor: int) -> None:
        change = (
            update(Event)
            .where(Event.id == bindparam("key"))
            .values(shadow_version=alias.version, shadow_score=bindparam("new"))
        )
        is_unmoved = (
            Alias.model == alias.model,
            Alias.alias == CHALLENGER,
            Alias.version == alias.version,
            Alias.cursor == alias.cursor,
        )
        with self._database.writing() as session:
            connection = session.connection()
            if connection.execute(update(Alias).where(*is_unmoved).values(cursor=cursor)).rowcount and scores:
                connection.execute(change, [{"key": key, "new": score} for key, score in scores.items()])


def count_events(session: Session, selection: EventFilter) -> int:
    return session.execute(select(func.count()).select_from(Event).where(*_visible(session, selection))).scalar_one()


def _visible(session: Session, selection: EventFilter) -> list[ColumnElement[bool]]:
    """The further test is left out where it can be, since with it an index alone cannot answer a count."""
    if _is_being_purged(session, selection.model):
        return [*selection.conditions(), ~OF_DELETED_MODEL]
    return selection.conditions()


def _is_being_purged(session: Session, model: str) -> bool:
    return session.scalar(select(DeletedModel.name).where(DeletedModel.name == model)) is not None
