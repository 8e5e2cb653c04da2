"""What is particular to SQLite: one writer at a time, a write-ahead log (WAL) to look after, and a disk that can fill.

Before 3.51.3, a checkpoint can corrupt the database if a writer restarts the WAL just as the checkpoint begins
(sqlite.org/wal.html#walresetbug). So automatic checkpoints are off, and ours run only while no restart can happen.
"""

import errno
import os
import re
import shutil
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from datetime import datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

from sqlalchemy import (
    URL,
    ColumnElement,
    Connection,
    Executable,
    Row,
    SQLColumnExpression,
    bindparam,
    create_engine,
    event,
    exc,
    func,
    select,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.sql.functions import Function

from app.registry.db.free_space import pages_with, zero_unused
from app.registry.db.pacing import paced
from app.registry.db.write_lock import write_lock
from app.registry.faults import is_disk_full
from app.registry.orm import Change, NewEvent, now
from app.settings import MEGABYTE

PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # a commit is on disk before it returns
    "wal_autocheckpoint = 0",
    "foreign_keys = ON",
    "secure_delete = ON",
)
# How long a writer waits for its turn, and how often it looks. Decisions try again, without those that gave up.
WAIT_SECONDS = (30, 0.005)
CHECKOUT_WAIT_SECONDS = (0.1, 0.0003)
READER_WAIT_SECONDS = 0.005  # when truncating the WAL, which holds up writers
RESTART_PAGES = 4000  # a WAL this long is restarted
MAX_LOCKED_PAGES = 300  # the most that a checkpoint copies while it holds up writers
MAX_CATCH_UPS = 5
MAX_TRUNCATIONS = 20
RETRY_SECONDS = 0.1
RESERVE_BYTES = 2 * MEGABYTE  # kept for deleting on a full disk, which needs room in the WAL first
MIN_FREE_BYTES = MEGABYTE

_COLUMNS = list(NewEvent.__annotations__)
_INSERT_EVENT = (
    f"INSERT INTO events ({', '.join(_COLUMNS)}) VALUES (:{', :'.join(_COLUMNS)}) "
    "ON CONFLICT (model, event_id) DO NOTHING"
)


class Sqlite:
    insert = staticmethod(sqlite.insert)  # which can upsert

    def __init__(self, url: URL, for_checkout: bool) -> None:
        timeout, poll_seconds = CHECKOUT_WAIT_SECONDS if for_checkout else WAIT_SECONDS
        self.reader = create_engine(url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": timeout})
        self.one_shot = create_engine(url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": timeout})
        self._writer = self.reader.execution_options(writes=True)
        self._path = Path(str(url.database)).resolve()
        self._reserve = Path(f"{self._path}-reserve")
        self._write_lock = partial(write_lock, Path(f"{self._path}-lock"), timeout, poll_seconds)
        event.listen(self.reader, "connect", _configure)
        event.listen(self.reader, "begin", _begin)
        event.listen(self.one_shot, "connect", _configure)  # a lone statement needs no BEGIN

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        with self._writer.connect() as connection, self._write_lock(), connection.begin():
            yield connection

    def commit(self, statements: Sequence[Executable], frees_space: bool) -> Sequence[Row[*tuple[Any, ...]]]:
        try:
            return self._commit(statements)
        except exc.DBAPIError as error:
            if not (frees_space and is_disk_full(error)):
                raise
        self._reserve.unlink(missing_ok=True)
        self.truncate_wal()
        return self._commit(statements)

    def _commit(self, statements: Sequence[Executable]) -> Sequence[Row[*tuple[Any, ...]]]:
        with self.exclusive() as connection:
            for statement in statements:
                result = connection.execute(statement)
            return result.all() if result.returns_rows else []

    def insert_events(self, model: str, version: int, events: Sequence[NewEvent]) -> set[str]:
        """Stores the events whose ids are new, if the version still exists. Returns the ids of the others."""
        if not self._reserve.exists() and self.is_full():  # the room that is left is for deletions
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        with self.exclusive() as connection:
            execute = connection.exec_driver_sql
            count = 0
            if execute("SELECT 1 FROM model_versions WHERE name = ? AND version = ?", (model, version)).first():
                count = execute(_INSERT_EVENT, list(events)).rowcount
            if count == len(events):
                return set()
            stored = execute("SELECT event_id FROM events ORDER BY id DESC LIMIT ?", (count,)).scalars()
            return {event["event_id"] for event in events}.difference(stored)

    def feed_position(self) -> ColumnElement[Any]:
        """Writers take turns, so changes commit in the order of their ids."""
        return func.coalesce(select(func.max(Change.id)).correlate(None).scalar_subquery(), 0)

    def is_after_position(self) -> ColumnElement[bool]:
        return Change.id > bindparam("last_seen")

    def feed_parameters(self, position: str) -> dict[str, Any]:
        return {"last_seen": int(position)}

    def json_array(self, column: SQLColumnExpression[Any]) -> ColumnElement[str]:
        """The aggregate of all rows' values, as JSON text."""
        return func.json_group_array(column)

    def json_elements(self, array: ColumnElement[str]) -> Function[Any]:
        """A table of a JSON array, with the column `value`."""
        return func.json_each(array)

    def clock(self) -> datetime:
        return now()

    def maintain(self) -> None:
        """Call this about twice a second. It checkpoints, and keeps the reserve of disk space."""
        with suppress(sqlite3.OperationalError, OSError), closing(self._connect()) as connection:  # busy, or no room
            wal_pages = self._catch_up(connection)
            if wal_pages and wal_pages >= RESTART_PAGES:
                with self._write_lock():  # the next writer finds all of the WAL copied, and restarts it
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)")
        if not self._reserve.exists() and not self.is_full():
            self._reserve.write_bytes(bytes(RESERVE_BYTES))

    def truncate_wal(self, then: Callable[[], object] | None = None) -> bool:
        """Empties the WAL, where deleted rows linger. Returns False if a reader still uses it.

        If it is emptied, `then` is called before any writer goes on.
        """
        with suppress(sqlite3.OperationalError, OSError), closing(self._connect()) as connection:
            if self._catch_up(connection) is not None:
                with self._write_lock():
                    is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                    if then and not is_busy:
                        then()
                        # Restarting the WAL makes every connection drop the pages that it has cached meanwhile.
                        is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                return not is_busy
        return False

    def scrub(self, pattern: re.Pattern[bytes]) -> tuple[bool, list[Path]]:
        """Zeroes stale copies of deleted rows that match, in any case.

        Returns whether no reader was in the way, and the files that may still match.
        """
        descriptor = _descriptor(self._path)
        remaining: list[int] = []

        def zero(offsets: Sequence[int]) -> None:
            remaining.extend(offset for offset in offsets if pattern.search(zero_unused(descriptor, offset).lower()))

        is_done = self._truncate_patiently() and all(
            self._truncate_patiently(partial(zero, offsets)) for offsets in paced(pages_with(descriptor, pattern))
        )
        os.fsync(descriptor)
        return is_done, [self._path, Path(f"{self._path}-wal")] if remaining or not is_done else []

    def _truncate_patiently(self, then: Callable[[], object] | None = None) -> bool:
        for _ in range(MAX_TRUNCATIONS):
            if self.truncate_wal(then):
                return True
            time.sleep(RETRY_SECONDS)
        return False

    def _catch_up(self, connection: sqlite3.Connection) -> int | None:
        """Copies most of the WAL into the database while writers go on. Returns its pages, or None if it cannot.

        An open read makes this safe: it either keeps writers from restarting the WAL, or keeps us from copying.
        """
        was_copied = 0
        for _ in range(MAX_CATCH_UPS):
            with self.reader.connect() as reader:
                reader.exec_driver_sql("SELECT count(*) FROM sqlite_master").all()
                is_busy, pages, copied = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchone()
            os.fsync(_descriptor(self._path))  # SQLite would leave that to the last checkpoint, which holds up writers
            if is_busy or pages - copied > MAX_LOCKED_PAGES:  # another process is at it, or a long reader is in the way
                return None
            if pages - was_copied <= MAX_LOCKED_PAGES:  # this pass was short, so little was written during it
                break
            was_copied = copied
        return int(pages)

    def _connect(self) -> sqlite3.Connection:
        return sqlite3.connect(self._path, timeout=READER_WAIT_SECONDS)

    def is_full(self) -> bool:
        needed = MIN_FREE_BYTES if self._reserve.exists() else MIN_FREE_BYTES + RESERVE_BYTES
        return shutil.disk_usage(self._path.parent).free < needed

    def reset_sequence(self, connection: Connection, table: str) -> None:
        """SQLite continues after the highest id by itself."""

    def close(self) -> None:
        self.reader.dispose()
        self.one_shot.dispose()


@cache
def _descriptor(path: Path) -> int:
    """It is never closed, since that would release the locks that this process's connections hold on the file."""
    return os.open(path, os.O_RDWR)


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions begin below, not when the driver sees fit
    for pragma in PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin(connection: Connection) -> None:
    # A reader that later writes fails at once if another writer came between; IMMEDIATE waits for the lock.
    is_writer = connection.get_execution_options().get("writes")
    connection.exec_driver_sql("BEGIN IMMEDIATE" if is_writer else "BEGIN")
