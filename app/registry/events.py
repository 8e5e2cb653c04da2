"""The log of decisions, with their late labels and their shadow scores."""

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict, TypeVar, TypeVarTuple

import msgspec
from sqlalchemy import ColumnElement, Row, Select, SQLColumnExpression, bindparam, exists, func, select, update
from sqlalchemy.orm import Session

from app.core.arrays import blocks
from app.core.decisions import Decision
from app.core.errors import NotFoundError, quoted
from app.registry.db.database import Database
from app.registry.names import CHALLENGER, NUL
from app.registry.orm import Alias, DeletedModel, Event, EventRow, JsonText, Policy
from app.registry.overwriting import delete_events, overwrite_deleted

# Bulk changes take the write lock for this many events at a time, so that decisions can be written in between.
CHUNK_SIZE = 1000
PAUSE_SECONDS = 0.01
FETCH_SIZE = 200
OVERWRITE_TIMEOUT_SECONDS = 1

# Such an event only awaits its purge, and nobody may see it.
OF_DELETED_MODEL = exists().where(DeletedModel.name == Event.model, DeletedModel.last_version >= Event.version)
_FIND_POLICY = select(Policy.number).where(Policy.model == bindparam("model"), Policy.number == bindparam("number"))
# Knuth's multiplicative hash, modulo a prime. The first modulus keeps the product within 64 bits.
_ID_HASH = Event.id % 2**31 * 2654435761 % 4294967291

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


@dataclass(frozen=True)
class EventFilter:
    """Selects among a model's events. Times are seconds since 1970."""

    model: str
    since: float | None = None
    until: float | None = None
    decision: Decision | None = None
    labelled: bool | None = None
    version: int | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        conditions = [Event.model == self.model]
        if self.since is not None:
            conditions.append(Event.at >= self.since)
        if self.until is not None:
            conditions.append(Event.at < self.until)
        if self.decision:
            conditions.append(Event.decision == self.decision)
        if self.labelled is not None:
            conditions.append(Event.label.is_not(None) if self.labelled else Event.label.is_(None))
        if self.version:
            conditions.append(Event.version == self.version)
        return conditions


class NewEvent(TypedDict):
    """The columns of an `Event` that deciding fills. Building ORM objects would take as long as deciding does."""

    model: str
    event_id: str
    at: float
    version: int
    policy: int
    score: float
    decision: Decision
    row: JsonText
    grounds: JsonText


class EventRecord(NamedTuple):
    """What an export needs of an event."""

    event_id: str
    at: float
    row: EventRow
    label: str | None


class ShadowBatch(NamedTuple):
    """The next events that a challenger is to score."""

    challenger: Alias
    rows: dict[int, JsonText]  # by `Event.id`
    cursor: int  # the last id that was looked at, which may be another model's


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
            if not connection.scalar(_FIND_POLICY, {"model": model, "number": oldest_policy}):
                raise NotFoundError(f"The model {quoted(model)} has been deleted.", code="model_not_found")
            inserted = connection.execute(self._insert, events).rowcount
            if inserted == len(events):
                return [None] * len(events)
            ids = [event["event_id"] for event in events]
            same_ids = Event.model == model, Event.event_id.in_(ids)
            if _is_being_purged(session, model) and delete_events(session, *same_ids, OF_DELETED_MODEL):
                inserted += connection.execute(self._insert, events).rowcount
            oldest_first = select(Event).where(*same_ids).order_by(Event.id)
            stored = {event.event_id: event for event in session.scalars(oldest_first)}
        # The last `inserted` of them are this batch's, each from the first request that had its id.
        new_positions = {ids.index(event_id) for event_id in list(stored)[len(stored) - inserted :]}
        return [None if position in new_positions else stored[event_id] for position, event_id in enumerate(ids)]

    def find(self, model: str, event_id: str) -> Event | None:
        if NUL in event_id:
            return None
        with self._database.reading() as session:
            query = select(Event).where(*_visible(session, EventFilter(model)), Event.event_id == event_id)
            return session.scalar(query)

    def get(self, model: str, event_id: str) -> Event:
        if event := self.find(model, event_id):
            return event
        raise NotFoundError(f"Model {quoted(model)} has no event {quoted(event_id)}.", code="event_not_found")

    def page(self, selection: EventFilter, offset: int, limit: int) -> tuple[list[Event], int]:
        """One page of the events, newest first, and their total count."""
        with self._database.reading() as session:
            query = select(Event).where(*_visible(session, selection)).order_by(Event.at.desc(), Event.id.desc())
            return list(session.scalars(query.offset(offset).limit(limit))), count_events(session, selection)

    def count(self, selection: EventFilter) -> int:
        with self._database.reading() as session:
            return count_events(session, selection)

    def shadow_counts(self, selection: EventFilter, version: int) -> tuple[int, int]:
        """How many events that version has tried, and how many it could score."""
        query = select(func.count(), func.count(Event.shadow_score)).where(Event.shadow_version == version)
        with self._database.reading() as session:
            tried, scored = session.execute(query.where(*_visible(session, selection))).one()
        return tried, scored

    def scan(
        self, selection: EventFilter, column: SQLColumnExpression[T], limit: int | None = None
    ) -> Iterator[Row[T]]:
        """One column of the events, newest first."""
        return self._stream(selection, select(column).order_by(Event.at.desc()).limit(limit))

    def labels_and_scores(
        self, selection: EventFilter, limit: int
    ) -> Iterator[Row[str | None, float, int | None, float | None]]:
        """The label, score, shadow version and shadow score of the newest events."""
        query = select(Event.label, Event.score, Event.shadow_version, Event.shadow_score)
        return self._stream(selection, query.order_by(Event.at.desc()).limit(limit))

    def sample(self, selection: EventFilter, one_in: int) -> Iterator[Row[JsonText, float]]:
        """The row and score of about one event in `one_in`, newest first. A `RowReader` parses such rows in bulk."""
        query = select(Event.row, Event.score).order_by(Event.at.desc())
        if one_in > 1:  # by a hash, which no rhythm in the traffic can match
            query = query.where(_ID_HASH % one_in == 0)
        return self._stream(selection, query)

    def records(self, selection: EventFilter) -> Iterator[EventRecord]:
        """Oldest first."""
        query = select(Event.event_id, Event.at, Event.row, Event.label).order_by(Event.at)
        for event_id, at, row, label in self._stream(selection, query):
            yield EventRecord(event_id, at, msgspec.json.decode(row), label)

    def _stream(self, selection: EventFilter, query: Select[*Ts]) -> Iterator[Row[*Ts]]:
        with self._database.reading() as session:
            query = query.where(*_visible(session, selection))
            yield from session.connection().execute(query.execution_options(yield_per=FETCH_SIZE))

    def label(self, model: str, labels: Mapping[str, str | None]) -> list[str]:
        """Stores labels by event id, one chunk to a commit. Returns the ids that name no event."""
        self._database.forbid_unit_of_work()
        statement = (
            update(Event)
            .where(Event.id == bindparam("key"))
            .values(label=bindparam("new"), labelled_at=bindparam("now"))
        )
        ids = list(labels)
        unknown = []
        for chunk in blocks(len(ids), CHUNK_SIZE):
            with self._database.writing() as session:
                query = select(Event.event_id, Event.id).where(*_visible(session, EventFilter(model)))
                keys = dict(session.execute(query.where(Event.event_id.in_(ids[chunk]))).all())
                now = time.time()
                changes = [
                    {"key": key, "new": labels[event_id], "now": None if labels[event_id] is None else now}
                    for event_id, key in keys.items()
                ]
                if changes:
                    session.connection().execute(statement, changes)
            unknown += [event_id for event_id in ids[chunk] if event_id not in keys]
            time.sleep(PAUSE_SECONDS)
        return unknown

    def erase(self, model: str, event_id: str) -> bool:
        """Deletes an event. Returns whether it is also overwritten by now, which inside a unit of work it cannot be."""
        key = self.get(model, event_id).id
        with self._database.writing() as session:
            delete_events(session, Event.id == key)
        if self._database.in_unit_of_work:
            self._database.after_commit(self.overwrite_deleted)
            return False
        return self.overwrite_deleted()

    def overwrite_deleted(self) -> bool:
        """Returns whether all deleted events have left the database's files. A long reader may delay that."""
        return overwrite_deleted(self._database, OVERWRITE_TIMEOUT_SECONDS)

    def purge(self, *conditions: ColumnElement[bool]) -> None:
        """Deletes the events that meet the conditions, one chunk to a commit."""
        self._database.forbid_unit_of_work()
        while True:
            with self._database.reading() as session:
                keys = session.scalars(select(Event.id).where(*conditions).limit(CHUNK_SIZE)).all()
            if not keys:
                return
            started = time.monotonic()
            with self._database.writing() as session:
                delete_events(session, Event.id.in_(keys))
            time.sleep(PAUSE_SECONDS + time.monotonic() - started)  # other writers get at least half of the time

    def awaiting_shadow(self) -> list[ShadowBatch]:
        """One batch for each challenger whose cursor is behind the log."""
        query = select(Event.id, Event.model, Event.row).order_by(Event.id).limit(CHUNK_SIZE)
        batches = []
        with self._database.reading() as session:
            for challenger in session.scalars(select(Alias).where(Alias.alias == CHALLENGER)).all():
                if events := session.execute(query.where(Event.id > challenger.cursor)).all():
                    rows = {key: row for key, model, row in events if model == challenger.model}
                    batches.append(ShadowBatch(challenger, rows, events[-1].id))
        return batches

    def record_shadow(self, batch: ShadowBatch, scores: Sequence[float | None]) -> None:
        """Stores a score for each row and advances the cursor, unless the alias or its cursor has moved meanwhile."""
        challenger = batch.challenger
        advance_cursor = (
            update(Alias)
            .where(Alias.model == challenger.model, Alias.alias == CHALLENGER)
            .where(Alias.version == challenger.version, Alias.cursor == challenger.cursor)
            .values(cursor=batch.cursor)
        )
        store_score = (
            update(Event)
            .where(Event.id == bindparam("key"))
            .values(shadow_version=challenger.version, shadow_score=bindparam("new"))
        )
        changes = [{"key": key, "new": score} for key, score in zip(batch.rows, scores, strict=True)]
        with self._database.writing() as session:
            connection = session.connection()
            has_advanced = connection.execute(advance_cursor).rowcount > 0
            if has_advanced and changes:
                connection.execute(store_score, changes)


def count_events(session: Session, selection: EventFilter) -> int:
    return session.execute(select(func.count()).select_from(Event).where(*_visible(session, selection))).scalar_one()


def _visible(session: Session, selection: EventFilter) -> list[ColumnElement[bool]]:
    """The filter's conditions, and one that hides a deleted model's events.

    That one is added only during a purge, because with it an index alone cannot answer a count.
    """
    if _is_being_purged(session, selection.model):
        return [*selection.conditions(), ~OF_DELETED_MODEL]
    return selection.conditions()


def _is_being_purged(session: Session, model: str) -> bool:
    return session.scalar(select(DeletedModel.name).where(DeletedModel.name == model)) is not None
