"""Connections and transactions."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import TypeVar

from sqlalchemy import URL, Connection, Select, create_engine, event, func, select, update
from sqlalchemy.orm import Session

from app.registry.tables import Counter
from app.settings import Settings

Row = TypeVar("Row")
CHECKPOINT_TRIES = 150
SQLITE_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # a commit is on disk before it returns
    "wal_autocheckpoint = 8000",  # pages: a busy index page is copied back once, not again and again
    "foreign_keys = ON",
    "secure_delete = ON",
)


class Database:
    def __init__(self, settings: Settings, patience_seconds: float = 30) -> None:
        """A writer waits this long for its turn."""
        default = URL.create("sqlite", database=str(settings.data_dir / "registry.db"))
        url = settings.database_url.get_secret_value() if settings.database_url else default
        self.engine = create_engine(
            url, hide_parameters=True, max_overflow=-1, connect_args={"timeout": patience_seconds}
        )
        self._writer = self.engine.execution_options(writes=True)
        if self.engine.dialect.name == "sqlite":
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)

    def reading(self) -> Session:
        return Session(self.engine, expire_on_commit=False)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction. Writers take turns, so what one reads stays true until it commits."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session

    def forget_deleted(self) -> None:
        """Deleted rows are overwritten in the database, but linger in its write-ahead log until that is emptied.

        Emptying it holds up writers while it waits for readers, so each try is short.
        """
        with closing(sqlite3.connect(str(self.engine.url.database), timeout=0.02)) as connection:
            for _ in range(CHECKPOINT_TRIES):
                is_busy, _, _ = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                if not is_busy:
                    return
                time.sleep(0.2)

    def page(self, query: Select[Row], offset: int, limit: int) -> tuple[list[Row], int]:
        with self.reading() as session:
            total = session.execute(select(func.count()).select_from(query.order_by(None).subquery()))
            return list(session.scalars(query.offset(offset).limit(limit))), total.scalar_one()


def next_number(session: Session, counter: str) -> int:
    raised = update(Counter).where(Counter.name == counter).values(value=Counter.value + 1)
    if (value := session.scalar(raised.returning(Counter.value))) is None:
        session.add(Counter(name=counter, value=(value := 1)))
    return value


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None  # transactions begin below, not when the driver sees fit
    for pragma in SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A reader that later writes fails at once if another writer came between; IMMEDIATE waits its turn.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")
