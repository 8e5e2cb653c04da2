"""The event log's change feed: which events were added, labelled or deleted since a position.

Triggers write it, in the transaction of the change itself. A follower takes a position, loads what it needs of the log,
and reads on from there. Each read gives every change that had committed before it began, once. The changes of one
event come in the order in which they happened.
"""

import time
from typing import NamedTuple

from sqlalchemy import delete, func, select

from app.registry.db.database import Database
from app.registry.db.pacing import paced
from app.registry.orm import Change, ChangeKind

KEPT_SECONDS = 600
MAX_POSITION_AGE_SECONDS = KEPT_SECONDS / 2  # the rest is a margin for slow commits


class Position(NamedTuple):
    """A place in the feed. It is for a running process, and is never stored."""

    marker: str
    taken_at: float


class EventChange(NamedTuple):
    kind: ChangeKind
    key: int  # `Event.id`


class FellBehindError(Exception):
    """Changes after this position may have been trimmed. Take a new one, and load the log again."""


class Feed:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._position = select(database.dialect.feed_position().label("marker"))
        self._noted_id = 0
        self._noted_at = -float("inf")

    def position(self) -> Position:
        """The feed's end."""
        taken_at = time.time()
        [(marker,)] = self._database.query(self._position)
        return Position(str(marker), taken_at)

    def read(self, model: str, position: Position) -> tuple[list[EventChange], Position]:
        """The changes to a model's events after `position`, and the position after those. It takes one round trip."""
        taken_at = time.time()
        end = self._position.subquery()
        is_wanted = (Change.model == model) & self._database.dialect.is_after(position.marker)
        query = select(end.c.marker, Change.kind, Change.event).select_from(end).outerjoin(Change, is_wanted)
        rows = self._database.query(query.order_by(Change.id))
        if abs(time.time() - position.taken_at) > MAX_POSITION_AGE_SECONDS:
            raise FellBehindError
        return [EventChange(kind, key) for _, kind, key in rows if kind], Position(str(rows[0].marker), taken_at)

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
