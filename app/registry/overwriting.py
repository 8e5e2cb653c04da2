"""Deleted events linger in SQLite's write-ahead log, which cannot be emptied while an earlier reader is still reading.

So deletions are counted as they commit, and the log is emptied until a second counter has caught up.
"""

import time

from sqlalchemy import ColumnElement, delete, select
from sqlalchemy.orm import Session

from app.registry.db.database import Database, next_number
from app.registry.orm import Counter, Event

DELETIONS = "deletions"
OVERWRITTEN = "overwritten"
RETRY_SECONDS = 0.1


def delete_events(session: Session, *conditions: ColumnElement[bool]) -> int:
    """Returns how many there were."""
    count = session.connection().execute(delete(Event).where(*conditions)).rowcount
    if count:
        next_number(session, DELETIONS)
    return count


def overwrite_deleted(database: Database, timeout: float = 0) -> bool:
    """Whether every event that was deleted before this call has left the log."""
    deadline = time.monotonic() + timeout
    with database.reading() as session:
        deletions = _value(session, DELETIONS)
        if deletions == _value(session, OVERWRITTEN):
            return True
    while not database.dialect.empty_log():
        if time.monotonic() >= deadline:
            return False
        time.sleep(RETRY_SECONDS)
    with database.writing() as session:
        session.merge(Counter(name=OVERWRITTEN, value=deletions))
    return True


def _value(session: Session, counter: str) -> int:
    return session.scalar(select(Counter.value).where(Counter.name == counter)) or 0
