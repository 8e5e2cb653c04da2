"""What is particular to SQLite."""

import sqlite3
from contextlib import closing
from datetime import datetime

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.dialects.sqlite import insert

from app.registry.orm import now

PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # a commit is on disk before it returns
    "wal_autocheckpoint = 8000",  # pages: a busy index page is copied back once, not again and again
    "foreign_keys = ON",
    "secure_delete = ON",
)


class Sqlite:
    insert = staticmethod(insert)

    def __init__(self, url: URL, timeout_seconds: float) -> None:
        self.reader = create_engine(
            url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": timeout_seconds}
        )
        self.writer = self.reader.execution_options(writes=True)
        event.listen(self.reader, "connect", _configure)
        event.listen(self.reader, "begin", _begin)

    def clock(self) -> datetime:
        return now()

    def truncate_wal(self) -> bool:
        """Empties the write-ahead log, where deleted rows linger. Returns False if a reader still uses it.

        Truncating holds up writers, so the pages are copied back first, and readers get only a moment to finish.
        """
        with closing(sqlite3.connect(str(self.reader.url.database), timeout=0.02)) as connection:
            try:
                connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
                is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
            except sqlite3.OperationalError:  # locked, or no room to copy them
                return False
        return not is_busy

    def reset_sequence(self, connection: Connection, table: str) -> None:
        """SQLite continues after the highest id by itself."""


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions begin below, not when the driver sees fit
    for pragma in PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    # A reader that later writes fails at once if another writer came between; IMMEDIATE waits for the lock.
    is_writer = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_writer else "BEGIN")
