"""The log of decisions, with their late labels and their shadow scores."""

import time
from array import array
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeVar, TypeVarTuple

import msgspec
import numpy as np
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    Double,
    Executable,
    Integer,
    Row,
    Select,
    SQLColumnExpression,
    String,
    Update,
    case,
    cast,
    delete,
    exists,
    func,
    literal,
    null,
    select,
    update,
)
from sqlalchemy.orm import Session

from app.core.arrays import Floats, blocks
from app.core.decisions import DECISIONS, Decision
from app.core.errors import NotFoundError, quoted
from app.registry.audit import audit
from app.registry.db.counters import advance, increment
from app.registry.db.database import Database
from app.registry.db.pacing import paced
from app.registry.names import CHALLENGER, NUL
from app.registry.orm import IMPORTED, Alias, Counter, DeletedModel, Event, EventRow, JsonText, ModelVersion, NewEvent
from app.registry.overwriting import DELETIONS_COUNTER, overwrite_deleted

KEYS_PER_QUERY = 5000
FETCH_SIZE = 200
NOTABLE_SCORE = 0.05
LOAD_SIZE = 2000  # so that even the largest rows fit in one text
LOAD_AHEAD = 3  # blocks
OVERWRITE_TIMEOUT_SECONDS = 1

# Such an event only awaits its purge, and nobody may see it.
OF_DELETED_MODEL = exists().where(DeletedModel.name == Event.model, DeletedModel.last_version >= Event.version)
# Knuth's multiplicative hash, modulo a prime. The first modulus keeps the product within 64 bits.
_ID_HASH = Event.id % 2**31 * 2654435761 % 4294967291
# A verdict stands in for the label until that arrives.
LABEL_OR_VERDICT = func.coalesce(Event.label, Event.verdict_label)

LOGGED_COLUMNS = (
    Event.id,
    Event.event_id,
    Event.at,
    LABEL_OR_VERDICT,
    Event.row,
    cast(Event.features.is_not(None), Integer),
)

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
    imported: bool | None = None
    min_version: int | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        conditions = [Event.model == self.model]
        if self.since is not None:
            conditions.append(Event.at >= self.since)
        if self.until is not None:
            conditions.append(Event.at < self.until)
        if self.decision:
            conditions.append(Event.decision == self.decision)
        if self.labelled is not None:
            conditions.append(LABEL_OR_VERDICT.is_not(None) if self.labelled else LABEL_OR_VERDICT.is_(None))
        if self.version:
            conditions.append(Event.version == self.version)
        if self.min_version:
            conditions.append(Event.version >= self.min_version)
        if self.imported is not None:
            conditions.append(Event.decision == IMPORTED if self.imported else Event.decision != IMPORTED)
        return conditions


class EventRecord(NamedTuple):
    """What an export needs of an event."""

    key: int
    event_id: str
    at: float
    row: EventRow
    features: JsonText | None


class StoredLabels(NamedTuple):
    unknown: list[str]  # ids that name no event
    replaced: int  # how many changed an earlier label


class LoggedEvents(NamedTuple):
    """What history needs of some events: each of the `LOGGED_COLUMNS`."""

    keys: Sequence[int]
    ids: Sequence[str]
    times: Sequence[float] | Floats
    labels: Sequence[str | None]
    rows: JsonText  # one array
    have_own_times: Sequence[int]

    @classmethod
    def of(cls, events: Iterable[Sequence[Any]]) -> Self:
        keys, ids, times, labels, rows, have_own_times = zip(*events, strict=True)
        return cls(keys, ids, times, labels, f"[{','.join(rows)}]", have_own_times)


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, model: str, events: Sequence[NewEvent]) -> list[Event | None]:
        """Stores the events in one commit. For each: None if it is new, else the event that has its id already.

        New events take one round trip. Only a retry takes a second, to read its first answer.
        """
        self._database.forbid_unit_of_work()
        first_by_id = _first_by_id(events)
        version = min(event["version"] for event in events)
        skipped = self._database.dialect.insert_events(model, version, list(first_by_id.values()))
        is_retry = [event["event_id"] in skipped or first_by_id[event["event_id"]] is not event for event in events]
        if not any(is_retry):
            return [None] * len(events)

        retries = [event for event, retry in zip(events, is_retry, strict=True) if retry]
        ids = {event["event_id"] for event in retries}
        found = self.find_all(model, ids, version)
        if found.keys() == ids:
            earlier: Sequence[Event | None] = [found[event["event_id"]] for event in retries]
        else:  # an id belongs to a deleted model's event, or its event has just been erased
            self._check_exists(model, version)
            self.purge(Event.model == model, Event.event_id.in_(ids), OF_DELETED_MODEL)
            earlier = self.record(model, retries)
        in_order = iter(earlier)
        return [next(in_order) if retry else None for retry in is_retry]

    def add(self, model: str, events: Sequence[NewEvent], needed: Collection[str]) -> int:
        """Stores imported events, one chunk to a commit, and returns how many were new.

        One whose id is in the log only completes the logged event. It gives its label, unless one has been posted, and
        the fields that the logged row lacks. To a row that was decided, it gives only those that history has `needed`.
        """
        self._database.forbid_unit_of_work()
        version = events[0]["version"]
        if self._database.query(select(DeletedModel.name).where(DeletedModel.name == model)):
            self.purge(Event.model == model, OF_DELETED_MODEL)  # or they would keep their ids
        first_by_id = _first_by_id(events)
        distinct = list(first_by_id.values())
        skipped = self._add_first(distinct[0], audit("events.import", model, after={"rows": len(events)}))
        for chunk in paced(distinct[1:]):
            skipped |= self._database.dialect.insert_events(model, version, chunk)
        if skipped:
            self._check_exists(model, version)
            for ids in paced(list(skipped)):
                self._complete(model, self.find_all(model, ids).values(), first_by_id, needed)
        return len(distinct) - len(skipped)

    def _add_first(self, event: NewEvent, record: Executable) -> set[str]:
        """Like the dialect's `insert_events`, which can share its commit with nothing, but with an audit record."""
        is_version = ModelVersion.name == event["model"], ModelVersion.version == event["version"]
        values = select(*(literal(value, Event.__table__.c[name].type) for name, value in event.items()))
        row = values.where(*is_version).with_for_update(read=True, key_share=True)
        insert = self._database.dialect.insert(Event).from_select(list(event), row).on_conflict_do_nothing()
        return set() if self._database.commit(record, insert.returning(Event.id)) else {event["event_id"]}

    def _complete(
        self, model: str, logged: Collection[Event], imported: Mapping[str, NewEvent], needed: Collection[str]
    ) -> None:
        rows = {}
        labels = {}
        for event in logged:
            new = imported[event.event_id]
            row = event.parsed_row
            given = msgspec.json.decode(new["row"])
            if lacking := {n: given[n] for n in given if n not in row and (event.decision == IMPORTED or n in needed)}:
                rows[event.id] = msgspec.json.encode(row | lacking).decode()
            if new["label"] not in (None, event.label):
                labels[event.id] = new["label"]
        if rows:  # setting the label puts the event on the change feed
            completed = update(Event).where(_among(rows))
            self._database.commit(completed.values(row=case(rows, value=Event.id), label=Event.label))
        if labels:
            unposted = update(Event).where(_among(labels), Event.labelled_at.is_(None))
            reviews = [event.id for event in logged if event.id in labels and event.decision == "review"]
            self._database.commit(*_set_label(unposted, case(labels, value=Event.id), model, reviews))

    def _check_exists(self, model: str, version: int) -> None:
        if self._database.query(select(_version_exists(model, version))) == [(False,)]:
            raise NotFoundError(f"The model {quoted(model)} has been deleted.", code="model_not_found")

    def find_all(self, model: str, event_ids: Collection[str], version: int | None = None) -> dict[str, Event]:
        """The events that have these ids, by id. With `version`, there are none unless that still exists."""
        query = select(*Event.__table__.c).where(Event.model == model, Event.event_id.in_(event_ids), ~OF_DELETED_MODEL)
        if version:
            query = query.where(_version_exists(model, version))
        return {row.event_id: Event(**row._asdict()) for row in self._database.query(query)}

    def find(self, model: str, event_id: str) -> Event | None:
        return None if NUL in event_id else self.find_all(model, [event_id]).get(event_id)

    def get(self, model: str, event_id: str) -> Event:
        if event := self.find(model, event_id):
            return event
        raise NotFoundError(f"Model {quoted(model)} has no event {quoted(event_id)}.", code="event_not_found")

    def page(self, selection: EventFilter, offset: int, limit: int) -> tuple[list[Event], int]:
        """One page of the events, newest first, and their total count."""
        with self._database.reading() as session:
            query = select(Event).where(*visible(session, selection)).order_by(Event.at.desc(), Event.id.desc())
            return list(session.scalars(query.offset(offset).limit(limit))), count_events(session, selection)

    def count(self, selection: EventFilter) -> int:
        with self._database.reading() as session:
            return count_events(session, selection)

    def shadow_failures(self, selection: EventFilter, version: int) -> int:
        """How many events that version could not score."""
        query = select(func.count()).where(Event.shadow_version == version, Event.shadow_score.is_(None))
        with self._database.reading() as session:
            return session.execute(query.where(*visible(session, selection))).scalar_one()

    def scan(
        self, selection: EventFilter, column: SQLColumnExpression[T], limit: int | None = None
    ) -> Iterator[Row[T]]:
        """One column of the events, newest first."""
        return self._stream(selection, select(column).order_by(Event.at.desc()).limit(limit))

    def results(
        self, selection: EventFilter, good: str, fraud: str, challenger: int | None, with_rows: bool, one_in: int
    ) -> Iterator[Row[*tuple[Any, ...]]]:
        """Each event's key, time, version, decision's index, score, label as 0 or 1, count, shadow score and row.

        An imported one counts as approved. The plain ones, which went through and are not known to be fraud, are
        sampled: about one in `one_in` comes, and has that count. They have a row only if the challenger scored them.
        """
        decision = case({name: index for index, name in enumerate(DECISIONS)}, value=Event.decision, else_=0)
        label = case({good: 0, fraud: 1}, value=LABEL_OR_VERDICT)
        shadow_score = case((Event.shadow_version == (challenger or 0), Event.shadow_score))
        is_notable = Event.decision.in_(DECISIONS[1:]) | (label == 1) | (shadow_score > NOTABLE_SCORE)
        is_notable |= Event.matches.is_not(None)
        row = case((is_notable | shadow_score.is_not(None), Event.row)) if with_rows else null()
        count = case((is_notable, 1), else_=one_in)
        query = select(Event.id, Event.at, Event.version, decision, Event.score, label, count, shadow_score, row)
        return self._stream(selection, query.where(is_notable | (_ID_HASH % one_in == 0)) if one_in > 1 else query)

    def matches(self, selection: EventFilter) -> Iterator[Row[int, str | None, JsonText | None]]:
        """The key, the deciding rule and all matching rules of the events that any rule matched."""
        return self._stream(selection, select(Event.id, Event.rule, Event.matches).where(Event.matches.is_not(None)))

    def sample(
        self, selection: EventFilter, one_in: int, limit: int | None = None
    ) -> Iterator[Row[JsonText, JsonText | None, float]]:
        """The row, history values and score of about one event in `one_in`, newest first."""
        query = select(Event.row, Event.features, Event.score).order_by(Event.at.desc()).limit(limit)
        if one_in > 1:  # by a hash, which no rhythm in the traffic can match
            query = query.where(_ID_HASH % one_in == 0)
        return self._stream(selection, query)

    def records(self, selection: EventFilter) -> Iterator[EventRecord]:
        """Oldest first."""
        query = select(Event.id, Event.event_id, Event.at, Event.row, Event.features).order_by(Event.at, Event.id)
        for key, event_id, at, row, features in self._stream(selection, query):
            yield EventRecord(key, event_id, at, msgspec.json.decode(row), features)

    def logged(self, model: str) -> Iterator[LoggedEvents]:
        """All of a model's events, in blocks. Threads read them ahead, each at its own moment."""
        with self._database.reading() as session:
            query = select(self._database.dialect.json_array(Event.id)).where(*visible(session, EventFilter(model)))
            keys = np.sort(msgspec.json.decode(session.scalar(query) or "[]"))
        with ThreadPoolExecutor(LOAD_AHEAD) as pool:
            ahead = deque[Future[LoggedEvents]]()
            for block in blocks(len(keys), LOAD_SIZE):
                ahead.append(pool.submit(self._read_block, model, *keys[block][[0, -1]].tolist()))
                if len(ahead) > LOAD_AHEAD:
                    yield ahead.popleft().result()
            yield from (block.result() for block in ahead)

    def _read_block(self, model: str, first: int, last: int) -> LoggedEvents:
        """As one text for each column, which is several times as fast as rows."""
        key, event_id, at, label, row, has_own_time = LOGGED_COLUMNS
        whole = cast(at, BigInteger)  # SQLite would round a float's text to 15 digits
        columns = [key, event_id, whole, cast((at - whole) * 2.0**62, BigInteger), label, has_own_time]
        query = select(func.aggregate_strings(row, ","), *map(self._database.dialect.json_array, columns))
        of_model = Event.model + "" == model  # or SQLite would walk the model's index, and not the range of keys
        [(rows, *arrays)] = self._database.query(query.where(key.between(first, last), of_model))
        keys, ids, wholes, fractions, labels, have_own_times = (msgspec.json.decode(text or "[]") for text in arrays)
        times = np.array(wholes, float) + np.array(fractions, float) / 2.0**62
        return LoggedEvents(keys, ids, times, labels, f"[{rows or ''}]", have_own_times)

    def _stream(self, selection: EventFilter, query: Select[*Ts]) -> Iterator[Row[*Ts]]:
        with self._database.reading() as session:
            query = query.where(*visible(session, selection))
            for block in session.connection().execute(query.execution_options(yield_per=FETCH_SIZE)).partitions():
                yield from block

    def label(self, model: str, labels: Mapping[str, str | None]) -> StoredLabels:
        """Stores labels by event id, one chunk to a commit."""
        self._database.forbid_unit_of_work()
        unknown = []
        replaced = 0
        query = select(Event.event_id, Event.id, Event.label, Event.decision)
        query = query.where(Event.model == model, ~OF_DELETED_MODEL)
        first = [audit("labels.set", model, after={"labels": len(labels)})]
        for ids in paced(list(labels)):
            found = self._database.query(query.where(Event.event_id.in_(ids)))
            keys = {event_id: key for event_id, key, _, _ in found}
            unknown += [event_id for event_id in ids if event_id not in keys]
            replaced += sum(earlier not in (None, labels[event_id]) for event_id, _, earlier, _ in found)
            if keys:
                reviews = [key for _, key, _, decision in found if decision == "review"]
                self._store_labels(model, {key: labels[event_id] for event_id, key in keys.items()}, reviews, first)
                first = []
        return StoredLabels(unknown, replaced)

    def _store_labels(
        self, model: str, labels: Mapping[int, str | None], reviews: Sequence[int], first: Sequence[Executable]
    ) -> None:
        keys_by_label = defaultdict(list)
        for key, label in labels.items():
            keys_by_label[label].append(key)
        new_label = case(*((Event.id.in_(keys), literal(label, String)) for label, keys in keys_by_label.items()))
        labelled_at = case((Event.id.not_in(keys_by_label[None]), time.time()))
        statement = update(Event).where(_among(labels)).values(labelled_at=labelled_at)
        self._database.commit(*first, *_set_label(statement, new_label, model, reviews))

    def erase(self, model: str, event_id: str) -> bool:
        """Deletes an event. Returns whether it is also overwritten by now, which inside a unit of work it cannot be."""
        self._delete([self.get(model, event_id).id], [audit("event.erase", model, before={"events": 1})])
        if self._database.in_unit_of_work:
            self._database.after_commit(self.overwrite_deleted)
            return False
        return self.overwrite_deleted()

    def overwrite_deleted(self) -> bool:
        """Returns whether all deleted events have left the database's files. A long reader may delay that."""
        return overwrite_deleted(self._database, OVERWRITE_TIMEOUT_SECONDS)

    def purge(self, *conditions: ColumnElement[bool], first: Sequence[Executable] = ()) -> None:
        """Deletes the events that meet the conditions, one chunk to a commit. The first commit also has `first`."""
        self._database.forbid_unit_of_work()
        while found := self._database.query(select(Event.id).where(*conditions).limit(KEYS_PER_QUERY)):
            for keys in paced([key for (key,) in found]):
                self._delete(keys, first)
                first = ()

    def _delete(self, keys: Sequence[int], first: Sequence[Executable] = ()) -> None:
        with self._database.unit_of_work() as unit:
            unit.write(delete(Event).where(_among(keys)), increment(DELETIONS_COUNTER), *first)
            unit.frees_space = True

    def unscored_keys(self, challenger: Alias) -> "array[int]":
        """The events since the challenger was set that it has not tried."""
        query = select(Event.id).where(Event.id > challenger.cursor, _is_unscored(challenger))
        return array("q", (key for (key,) in self._stream(EventFilter(challenger.model), query)))

    def unscored_rows(self, challenger: Alias, keys: Sequence[int]) -> Sequence[Row[int, str, JsonText]]:
        """The key, id and row of those events that still exist, and that no other worker has scored meanwhile."""
        query = select(Event.id, Event.event_id, Event.row).where(Event.id.in_(keys), _is_unscored(challenger))
        return self._database.query(query)

    def record_shadow(self, challenger: Alias, scores: Mapping[int, float | None]) -> None:
        """Stores scores by key, unless the alias has moved meanwhile."""
        is_current = exists().where(
            Alias.model == challenger.model, Alias.alias == CHALLENGER, Alias.version == challenger.version
        )
        for keys in paced(list(scores)):
            score = cast(case({key: scores[key] for key in keys}, value=Event.id), Double)
            statement = update(Event).where(_among(keys), is_current)
            self._database.commit(statement.values(shadow_version=challenger.version, shadow_score=score))


def _first_by_id(events: Sequence[NewEvent]) -> dict[str, NewEvent]:
    """The first event with each id, in their order."""
    first: dict[str, NewEvent] = {}
    for event in events:
        first.setdefault(event["event_id"], event)
    return first


def _among(keys: Collection[int]) -> ColumnElement[bool]:
    """Finds events for a change. It locks them in the order of their keys, so that bulk changes cannot deadlock."""
    return Event.id.in_(
        select(Event.id).where(Event.id.in_(list(keys))).order_by(Event.id).with_for_update().correlate(None)
    )


def closing_times(model: str, reviews: Sequence[int]) -> tuple[Executable, ColumnElement[int]]:
    """A statement to commit before any event is locked, and the `closed_at` of the reviews with these keys.

    The times come from a counter that follows the clock but never goes back, and that stays locked until the commit.
    So each is unique, and they become visible in their order: nothing ever appears behind a poller.
    """
    counter = f"closed_at:{model}"
    last = select(Counter.value).where(Counter.name == counter).scalar_subquery()
    before_last = case({key: place for place, key in enumerate(reversed(reviews))}, value=Event.id)
    return advance(counter, time.time_ns() // 1000, len(reviews)), last - before_last


def _set_label(statement: Update, label: ColumnElement[Any], model: str, reviews: Sequence[int]) -> list[Executable]:
    """Completes an update of events. Of the `reviews` among them, it closes anew those whose outcome it changes."""
    if not reviews:
        return [statement.values(label=label)]
    take_times, new_time = closing_times(model, reviews)
    outcome = func.coalesce(label, Event.verdict_label)
    closed_at = case((outcome == LABEL_OR_VERDICT, Event.closed_at), (outcome.is_not(None), new_time))
    return [take_times, statement.values(label=label, closed_at=closed_at)]


def _is_unscored(challenger: Alias) -> ColumnElement[bool]:
    return Event.shadow_version.is_distinct_from(challenger.version) & (Event.decision != IMPORTED)


def _version_exists(model: str, version: int) -> ColumnElement[bool]:
    return exists().where(ModelVersion.name == model, ModelVersion.version == version)


def count_events(session: Session, selection: EventFilter) -> int:
    return session.execute(select(func.count()).select_from(Event).where(*visible(session, selection))).scalar_one()


def visible(session: Session, selection: EventFilter) -> list[ColumnElement[bool]]:
    """The filter's conditions, and one that hides a deleted model's events.

    That one is added only during a purge, because with it an index alone cannot answer a count.
    """
    if _is_being_purged(session, selection.model):
        return [*selection.conditions(), ~OF_DELETED_MODEL]
    return selection.conditions()


def _is_being_purged(session: Session, model: str) -> bool:
    return session.scalar(select(DeletedModel.name).where(DeletedModel.name == model)) is not None
