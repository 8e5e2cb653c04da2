"""Connections and transactions."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import URL, Select, func, make_url, select, type_coerce, update
from sqlalchemy.orm import Session

from app.registry.db.sqlite import Sqlite
from app.registry.db.unit_of_work import Action, UnitOfWork, run_all
from app.registry.orm import Counter, UtcDateTime
from app.settings import Settings

if TYPE_CHECKING:
    from app.registry.db.postgres import Postgres

T = TypeVar("T")
DATABASE_FILE = "registry.db"


class _ThreadState(threading.local):
    unit: UnitOfWork | None = None


class Database:
    def __init__(self, settings: Settings, timeout_seconds: float = 30) -> None:
        """A writer waits up to `timeout_seconds` for the write lock."""
        default = URL.create("sqlite", database=str(settings.data_dir.resolve() / DATABASE_FILE))
        url = make_url(settings.database_url.get_secret_value()) if settings.database_url else default
        self._thread = _ThreadState()
        self.dialect: Sqlite | Postgres
        if url.get_backend_name() == "sqlite":
            self.dialect = Sqlite(url, timeout_seconds)
        else:
            from app.registry.db import postgres  # slow to import

            self.dialect = postgres.Postgres(url, timeout_seconds)

    def __str__(self) -> str:
        url = self.dialect.reader.url
        return f"the database {url.database} on {url.host}" if url.host else str(url.database)

    def reading(self) -> AbstractContextManager[Session]:
        """A session that sees one consistent state: inside a unit of work, that of its transaction."""
        if self._thread.unit:
            return self._thread.unit.session()
        return self.reading_committed()

    def reading_committed(self) -> Session:
        """A session that never joins a unit of work, and so never takes the write lock."""
        return Session(self.dialect.reader, expire_on_commit=False)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """A session that holds the write lock, so what it reads stays true until the commit.

        It joins this thread's unit of work, or else is one by itself.
        """
        with self.unit_of_work(), self._unit.session() as session:
            yield session

    @contextmanager
    def unit_of_work(self) -> Iterator[None]:
        """All that this thread reads and writes inside the block is one transaction. An inner block joins the outer."""
        if self._thread.unit:
            with self._thread.unit.failing_on(Exception):  # it cannot be rolled back alone
                yield
            return
        unit = self._thread.unit = UnitOfWork(self.dialect.writer)
        try:
            with unit.transaction():
                try:
                    yield
                finally:
                    self._thread.unit = None
        except Exception as error:
            if not getattr(error, "connection_invalidated", False):  # or the commit may yet have gone through
                run_all(unit.after_rollback)
            raise
        run_all(unit.after_commit)

    @property
    def in_unit_of_work(self) -> bool:
        return self._thread.unit is not None

    @property
    def _unit(self) -> UnitOfWork:
        assert self._thread.unit, "There is no unit of work."
        return self._thread.unit

    def after_commit(self, action: Action) -> None:
        """Runs `action` once, when this thread's unit of work has committed and released the write lock."""
        if action not in self._unit.after_commit:
            self._unit.after_commit.append(action)

    def after_rollback(self, action: Action) -> None:
        """Runs `action` when this thread's unit of work has rolled back and released the write lock."""
        self._unit.after_rollback.append(action)

    def forbid_unit_of_work(self) -> None:
        """Guards work that must commit by itself, such as a bulk change that lets other writers in between chunks."""
        if self.in_unit_of_work:
            raise RuntimeError("This call commits by itself, so it cannot be part of a unit of work.")

    def now(self) -> datetime:
        """The time by the database's clock. With SQLite that is this machine's."""
        with self.reading() as session:
            return session.execute(select(type_coerce(self.dialect.clock(), UtcDateTime))).scalar_one()

    def page(self, query: Select[T], offset: int, limit: int) -> tuple[list[T], int]:
        """One page of the query's results, and their total count."""
        with self.reading() as session:
            total = session.execute(select(func.count()).select_from(query.order_by(None).subquery())).scalar_one()
            return list(session.scalars(query.offset(offset).limit(limit))), total

    def close(self) -> None:
        self.dialect.reader.dispose()


def increment(session: Session, counter: str) -> int:
    """Adds one to the named counter, and returns its new value. The first is 1."""
    statement = update(Counter).where(Counter.name == counter).values(value=Counter.value + 1)
    value = session.scalar(statement.returning(Counter.value))
    if value is None:
        value = 1
        session.add(Counter(name=counter, value=value))
    return value
