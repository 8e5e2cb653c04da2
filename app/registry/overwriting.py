"""Deleted events linger in SQLite's write-ahead log, which cannot be emptied while an earlier reader is still reading.

So deletions are counted as they commit, and the log is emptied until a second counter has caught up.
"""

import time

from sqlalchemy import select

from app.registry.db.counters import read_counter, set_counter
from app.registry.db.database import Database
from app.registry.orm import Counter

DELETIONS_COUNTER = "deletions"
OVERWRITTEN_COUNTER = "overwritten"
RETRY_SECONDS = 0.1
CALM_SECONDS = 0.5


def overwrite_when_calm(database: Database) -> None:
    """Emptying the log holds up decisions for a moment, so a purge that is under way has it done once, at its end."""
    deletions = select(Counter.value).where(Counter.name == DELETIONS_COUNTER)
    before = database.query(deletions)
    time.sleep(CALM_SECONDS)
    if database.query(deletions) == before:
        overwrite_deleted(database)


def overwrite_deleted(database: Database, timeout: float = 0) -> bool:
    """Tries for `timeout` seconds to empty the log. Returns whether all events deleted so far have left it."""
    database.forbid_unit_of_work()
    deadline = time.monotonic() + timeout
    with database.reading() as session:
        deletions = read_counter(session, DELETIONS_COUNTER)
        if deletions == read_counter(session, OVERWRITTEN_COUNTER):
            return True
    while not database.dialect.truncate_wal():
        if time.monotonic() >= deadline:
            return False
        time.sleep(RETRY_SECONDS)
    database.commit(set_counter(OVERWRITTEN_COUNTER, deletions), frees_space=True)
    return True
