"""Connections and transactions."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple

from sqlalchemy import URL, Executable, Row, Select, func, make_url, select, type_coerce
from sqlalchemy.exc import IntegrityError
from sqlalchemy.orm import Session

from app.registry.db.sqlite import Sqlite
from app.registry.db.unit_of_work import Action, StaleError, UnitOfWork, run_all
from app.registry.faults import may_have_committed
from app.registry.orm import UtcDateTime
from app.settings import Settings

if TYPE_CHECKING:
    from app.registry.db.postgres import Postgres

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
DATABASE_FILE = "registry.db"


class _ThreadState(threading.local):
    unit: UnitOfWork | None = None


class Database:
    def __init__(self, settings: Settings, *, for_checkout: bool = False) -> None:
        """Connections `for_checkout` go before other writers, and give up by the deadline."""
        default = URL.create("sqlite", database=str(settings.data_dir.resolve() / DATABASE_FILE))
        url = make_url(settings.database_url.get_secret_value()) if settings.database_url else default
        self._thread = _ThreadState()
        self.dialect: Sqlite | Postgres
        if url.get_backend_name() == "sqlite":
            self.dialect = Sqlite(url, for_checkout)
        else:
            from app.registry.db import postgres  # slow to import

            self.dialect = postgres.Postgres(url, for_checkout, settings.deadline_seconds)

    def __str__(self) -> str:
        url = self.dialect.reader.url
        return f"the database {url.database} on {url.host}" if url.host else str(url.database)

    def reading(self) -> Session:
        """A session that sees one consistent state."""
        return Session(self.dialect.reader, expire_on_commit=False)

    def query(self, statement: Select[*Ts], parameters: Mapping[str, Any] | None = None) -> Sequence[Row[*Ts]]:
        """The rows of one query, in one round trip."""
        with self.dialect.one_shot.connect() as connection:
            return connection.execute(statement, parameters).all()

    def commit(self, *statements: Executable, frees_space: bool = False) -> Sequence[Row[*tuple[Any, ...]]]:
        """Runs the statements as one transaction, in one round trip. Returns the last one's rows, if it has any.

        Keep those few: the server sends them while it holds its locks. `frees_space` marks a deletion, which may use
        the last of a full disk.
        """
        self.forbid_unit_of_work()
        return self.dialect.commit(statements, frees_space)

    @contextmanager
    def unit_of_work(self) -> Iterator[UnitOfWork]:
        """Commits what the block writes, or raises `StaleError`. An inner block of the same thread joins the outer."""
        if unit := self._thread.unit:
            try:
                yield unit
            except Exception as error:
                unit.error = error
                raise
            return
        unit = self._thread.unit = UnitOfWork(self.reading())
        try:
            try:
                yield unit
            finally:
                self._thread.unit = None
                unit.session.close()
            self._commit_unit(unit)
        except Exception as error:
            if not may_have_committed(error):
                run_all(unit.after_rollback)
            raise
        run_all(unit.after_commit)

    def _commit_unit(self, unit: UnitOfWork) -> None:
        if unit.error:
            raise unit.error
        try:
            if unit.statements:
                self.commit(*unit.statements, frees_space=unit.frees_space)
        except IntegrityError as error:
            raise StaleError("Other changes to the same thing came first. Try again.") from error

    @contextmanager
    def exclusive(self) -> Iterator[Session]:
        """An ordinary transaction, one at a time. It holds locks across round trips, so it is only for setting up."""
        with self.dialect.exclusive() as connection, Session(connection, expire_on_commit=False) as session:
            yield session
            session.flush()

    @property
    def in_unit_of_work(self) -> bool:
        return self._thread.unit is not None

    def after_commit(self, action: Action) -> None:
        """Runs `action` once, when this thread's unit of work has committed."""
        assert self._thread.unit, "There is no unit of work."
        if action not in self._thread.unit.after_commit:
            self._thread.unit.after_commit.append(action)

    def after_rollback(self, action: Action) -> None:
        """Runs `action` if this thread is in a unit of work, and that fails."""
        if self._thread.unit:
            self._thread.unit.after_rollback.append(action)

    def forbid_unit_of_work(self) -> None:
        """Guards work that must commit by itself, such as a bulk change that lets other writers in between chunks."""
        if self.in_unit_of_work:
            raise RuntimeError("This call commits by itself, so it cannot be part of a unit of work.")

    def now(self) -> datetime:
        """The time by the database's clock. With SQLite that is this machine's."""
        [(now,)] = self.query(select(type_coerce(self.dialect.clock(), UtcDateTime)))
        return now

    def page(self, query: Select[T], offset: int, limit: int) -> tuple[list[T], int]:
        """One page of the query's results, and their total count."""
        with self.reading() as session:
            total = session.execute(select(func.count()).select_from(query.order_by(None).subquery())).scalar_one()
            return list(session.scalars(query.offset(offset).limit(limit))), total

    def close(self) -> None:
        self.dialect.close()
