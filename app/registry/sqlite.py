"""What is particular to SQLite."""

import sqlite3
import time
from contextlib import closing
from datetime import datetime

from sqlalchemy import URL, Connection, create_engine, event
from sqlalchemy.dialects.sqlite import insert

from app.registry.tables import now

CHECKPOINT_TRIES = 150
PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # a commit is on disk before it returns
    "wal_autocheckpoint = 8000",  # pages: a busy index page is copied back once, not again and again
    "foreign_keys = ON",
    "secure_delete = ON",
)


class Sqlite:
    insert = staticmethod(insert)

    def __init__(self, url: URL, patience_seconds: float) -> None:
        self.reader = create_engine(
            url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": patience_seconds}
        )
        self.writer = self.reader.execution_options(writes=True)
        event.listen(self.reader, "connect", _configure)
        event.listen(self.reader, "begin", _begin)

    def clock(self) -> datetime:
        return now()

    def forget_deleted(self) -> None:
        """Deleted rows are overwritten in the database, but linger in its write-ahead log until that is emptied.

        Emptying it holds up writers while it waits for readers, so each try is short.
        """
        with closing(sqlite3.connect(str(self.reader.url.database), timeout=0.02)) as connection:
            for _ in range(CHECKPOINT_TRIES):
                is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                if not is_busy:
                    return
                time.sleep(0.2)

    def continue_numbering(self, connection: Connection, table: str) -> None:
        """SQLite does so by itself."""


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions begin below, not when the driver sees fit
    for pragma in PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    # A reader that later writes fails at once if another writer came between; IMMEDIATE waits its turn.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
