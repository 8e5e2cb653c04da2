"""Deleted events linger in SQLite's write-ahead log, which cannot be emptied while an earlier reader is still reading.

So deletions are counted as they commit, and the log is emptied until a second counter has caught up.
"""

import time

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from app.registry.db.database import Database, increment
from app.registry.orm import Counter, Event

DELETIONS_COUNTER = "deletions"
OVERWRITTEN_COUNTER = "overwritten"
RETRY_SECONDS = 0.1


def delete_events(session: Session, *conditions: ColumnElement[bool]) -> int:
    """Deletes the events that meet the conditions, and returns their count."""
    count = session.connection().execute(delete(Event).where(*conditions)).rowcount
    if count:
        increment(session, DELETIONS_COUNTER)
    return count


def overwrite_deleted(database: Database, timeout: float = 0) -> bool:
    """Tries for `timeout` seconds to empty the log. Returns whether all events deleted so far have left it."""
    database.forbid_unit_of_work()
    deadline = time.monotonic() + timeout
    with database.reading() as session:
        deletions = _read_counter(session, DELETIONS_COUNTER)
        if deletions == _read_counter(session, OVERWRITTEN_COUNTER):
            return True
    while not database.dialect.truncate_wal():
        if time.monotonic() >= deadline:
            return False
        time.sleep(RETRY_SECONDS)
    with database.writing() as session:
        session.merge(Counter(name=OVERWRITTEN_COUNTER, value=deletions))
    return True


def _read_counter(session: Session, counter: str) -> int:
    return session.scalar(select(Counter.value).where(Counter.name == counter)) or 0
