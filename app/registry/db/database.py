"""Connections and transactions."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, TypeVar

from sqlalchemy import URL, Select, func, make_url, select, type_coerce, update
from sqlalchemy.orm import Session

from app.registry.db.sqlite import Sqlite
from app.registry.orm import Counter, Instant
from app.settings import Settings

if TYPE_CHECKING:
    from app.registry.db.postgres import Postgres

Row = TypeVar("Row")
DATABASE_FILE = "registry.db"


class Database:
    def __init__(self, settings: Settings, timeout_seconds: float = 30) -> None:
        """A writer waits this long for its turn."""
        default = URL.create("sqlite", database=str(settings.data_dir.resolve() / DATABASE_FILE))
        url = make_url(settings.database_url.get_secret_value()) if settings.database_url else default
        self.dialect: Sqlite | Postgres
        if url.get_backend_name() == "sqlite":
            self.dialect = Sqlite(url, timeout_seconds)
        else:
            from app.registry.db import postgres  # slow to import

            self.dialect = postgres.Postgres(url, timeout_seconds)

    def __str__(self) -> str:
        url = self.dialect.reader.url
        return f"the database {url.database} on {url.host}" if url.host else str(url.database)

    def reading(self) -> Session:
        """All that it reads is of one instant."""
        return Session(self.dialect.reader, expire_on_commit=False)

    @contextmanager
    def writing(self) -> Iterator[Session]:
        """One transaction. Writers take turns, so what one reads stays true until it commits."""
        with Session(self.dialect.writer, expire_on_commit=False) as session, session.begin():
            yield session

    def now(self) -> datetime:
        """By the database's clock. With SQLite that is this machine's."""
        with self.reading() as session:
            return session.execute(select(type_coerce(self.dialect.clock(), Instant))).scalar_one()

    def close(self) -> None:
        self.dialect.reader.dispose()

    def page(self, query: Select[Row], offset: int, limit: int) -> tuple[list[Row], int]:
        with self.reading() as session:
            total = session.execute(select(func.count()).select_from(query.order_by(None).subquery()))
            return list(session.scalars(query.offset(offset).limit(limit))), total.scalar_one()


def next_number(session: Session, counter: str) -> int:
    raised = update(Counter).where(Counter.name == counter).values(value=Counter.value + 1)
    if (value := session.scalar(raised.returning(Counter.value))) is None:
        session.add(Counter(name=counter, value=(value := 1)))
    return value
