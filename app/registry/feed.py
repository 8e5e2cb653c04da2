"""The event log's change feed: which events were added, labelled or deleted since a position.

Triggers write it, in the transaction of the change itself. A follower takes a position, loads what it needs of the log,
and reads on from there. Each read gives every change that had committed before it began, once. The changes of one
event come in the order in which they happened.
"""

import time
from functools import cache
from typing import Any, NamedTuple

from sqlalchemy import Select, SQLColumnExpression, bindparam, delete, func, select

from app.registry.db.database import Database
from app.registry.db.pacing import paced
from app.registry.orm import Change, ChangeKind, Event

KEPT_SECONDS = 600
MAX_POSITION_AGE_SECONDS = KEPT_SECONDS / 2  # the rest is a margin for slow commits


class Position(NamedTuple):
    """A place in the feed. It is for a running process, and is never stored."""

    marker: str
    taken_at: float


class EventChange(NamedTuple):
    kind: ChangeKind
    key: int  # `Event.id`
    event: Any = None  # the columns that were asked for, as they are now. None if it has been deleted


class FellBehindError(Exception):
    """Changes after this position may have been trimmed. Take a new one, and load the log again."""


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._position = select(database.dialect.feed_position().label("marker"))
        self._query = cache(self._build_query)  # building takes longer than running
        self._noted_id = 0
        self._noted_at = -float("inf")

    def position(self) -> Position:
        """The feed's end."""
        taken_at = time.time()
        [(marker,)] = self._database.query(self._position)
        return Position(str(marker), taken_at)

    def read(
        self, model: str, position: Position, *columns: SQLColumnExpression[Any]
    ) -> tuple[list[EventChange], Position]:
        """The changes to a model's events after `position`, and the position after those. It takes one round trip.

        `columns` are those to fetch of each event. The first must never be null.
        """
        taken_at = time.time()
        parameters = {"model": model} | self._database.dialect.feed_parameters(position.marker)
        rows = self._database.query(self._query(*columns), parameters)
        if abs(time.time() - position.taken_at) > MAX_POSITION_AGE_SECONDS:
            raise FellBehindError
        changes = [EventChange(row[1], row[2], row[3:] if columns and row[3] else None) for row in rows if row[1]]
        return changes, Position(str(rows[0][0]), taken_at)

    def _build_query(self, *columns: SQLColumnExpression[Any]) -> Select[*tuple[Any, ...]]:
        end = self._position.subquery()
        is_wanted = (Change.model == bindparam("model")) & self._database.dialect.is_after_position()
        query = select(end.c.marker, Change.kind, Change.event, *columns).select_from(end).outerjoin(Change, is_wanted)
        return (query.outerjoin(Event, Event.id == Change.event) if columns else query).order_by(Change.id)

    def trim(self) -> None:
        """Call this now and then. It deletes the changes that it saw `KEPT_SECONDS` ago, so no clock can mislead it."""
        if time.monotonic() - self._noted_at < KEPT_SECONDS:
            return
        [(first,)] = self._database.query(select(func.min(Change.id)))
        for ids in paced(range(first, self._noted_id + 1) if first else []):
            self._database.commit(delete(Change).where(Change.id.between(ids[0], ids[-1])))
        [(last,)] = self._database.query(select(func.max(Change.id)))
        self._noted_id = last or 0
        self._noted_at = time.monotonic()
