"""What is particular to PostgreSQL.

A transaction reaches the server whole, and is committed without a further word from us. So a process that freezes
holds no lock. No state is kept on a connection, so PgBouncer may swap it between transactions.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import msgspec
import psycopg
from sqlalchemy import (
    ARRAY,
    JSON,
    URL,
    BigInteger,
    ColumnElement,
    Connection,
    Executable,
    Row,
    SQLColumnExpression,
    String,
    bindparam,
    cast,
    create_engine,
    event,
    func,
)
from sqlalchemy.dialects import postgresql
from sqlalchemy.engine.default import DefaultExecutionContext
from sqlalchemy.sql.functions import Function

from app.core.errors import ConflictError
from app.registry.db.postgres_connection import WatchfulConnection
from app.registry.orm import Change, NewEvent

WAIT_SECONDS = 30  # for a lock or a connection
# A connection whose other end has vanished fails within seconds. The URL can say otherwise.
TIMEOUTS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "5", "keepalives_interval": "2"}
# Each statement must see what was committed while an earlier one waited for a row.
BEGIN_WRITING = f"SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{WAIT_SECONDS}s'"
# Pages that bulk work leaves to the kernel would be flushed in a burst, and commits would queue behind that.
FLUSH_STEADILY = "SET LOCAL backend_flush_after = '256kB'"
BEGIN_EXCLUSIVE = f"""{BEGIN_WRITING}; SET LOCAL idle_in_transaction_session_timeout = '10s';
    SELECT pg_advisory_xact_lock({int.from_bytes(b"oddsmith")})"""


class Postgres:
    insert = staticmethod(postgresql.insert)

    def __init__(self, url: URL, for_checkout: bool, deadline_seconds: float) -> None:
        self.one_shot = create_engine(
            url.set(drivername="postgresql+psycopg", query=TIMEOUTS | dict(url.query)),
            connect_args={"prepare_threshold": None},
            hide_parameters=True,
            pool_pre_ping=not for_checkout,  # it costs a round trip, and checkout tries again anyway
            # A frozen process keeps its open reads, and each of those takes one of PgBouncer's 20 default connections.
            max_overflow=10 if for_checkout else 3,
            pool_timeout=deadline_seconds if for_checkout else WAIT_SECONDS,
            isolation_level="AUTOCOMMIT",
            use_native_hstore=False,
        )
        self.reader = self.one_shot.execution_options(isolation_level="REPEATABLE READ")
        event.listen(self.one_shot, "do_execute", _add_to_script)

        @event.listens_for(self.one_shot, "do_connect")
        def connect(_dialect: object, _record: object, _args: object, options: dict[str, Any]) -> WatchfulConnection:
            return _check_encoding(WatchfulConnection.open(deadline_seconds if for_checkout else None, **options))

    @contextmanager
    def exclusive(self) -> Iterator[Connection]:
        with self.reader.begin() as connection:
            connection.exec_driver_sql(BEGIN_EXCLUSIVE)
            yield connection

    def commit(self, statements: Sequence[Executable], frees_space: bool) -> Sequence[Row[*tuple[Any, ...]]]:
        """Sends them as one query, which the server reads to its end and then runs as one transaction."""
        script = [BEGIN_WRITING, FLUSH_STEADILY]
        with self.one_shot.connect() as connection:
            for statement in statements[:-1]:
                connection.execute(statement, execution_options={"script": script})
            result = connection.execute(statements[-1], execution_options={"script": script, "is_last": True})
            return result.all() if result.returns_rows else []

    def insert_events(self, model: str, version: int, events: Sequence[NewEvent]) -> set[str]:
        """Stores the events whose ids are new, if the version still exists. Returns the ids of the others.

        This calls a function from the migrations. A script would hold the payments in its text, which servers log.
        """
        batch = msgspec.json.encode(events).decode()
        with self.one_shot.connect() as connection:
            result = connection.exec_driver_sql("SELECT insert_events(%s, %s, %s)", (model, version, batch))
            return {events[position - 1]["event_id"] for position in result.scalar_one()}

    def feed_position(self) -> ColumnElement[Any]:
        """Ids commit out of order, so a position is a snapshot: it tells which transactions had ended."""
        return cast(func.txid_current_snapshot(), String)

    def is_after_position(self) -> ColumnElement[bool]:
        # The upper bound shows the planner that the range is short.
        is_new = Change.txid.between(bindparam("first_unseen"), func.txid_snapshot_xmax(func.txid_current_snapshot()))
        return is_new | (Change.txid == func.any(bindparam("running", type_=ARRAY(BigInteger))))

    def feed_parameters(self, position: str) -> dict[str, Any]:
        _, first_unseen, running = position.split(":")
        return {"first_unseen": int(first_unseen), "running": [int(txid) for txid in running.split(",") if txid]}

    def json_array(self, column: SQLColumnExpression[Any]) -> ColumnElement[str]:
        return cast(func.json_agg(column), String)

    def json_elements(self, array: ColumnElement[str]) -> Function[Any]:
        return func.json_array_elements(cast(array, JSON))

    def scrub(self, pattern: re.Pattern[bytes]) -> tuple[bool, list[Path]]:
        """The server's files are out of reach."""
        return True, []

    def clock(self) -> ColumnElement[datetime]:
        """The server's clock, because machines' own clocks differ."""
        return func.timezone("UTC", func.clock_timestamp())

    def maintain(self) -> None:
        """The server looks after itself."""

    def truncate_wal(self) -> bool:
        """There is nothing to wait for: the server reuses its log and its dead rows' space when it sees fit."""
        return True

    def is_full(self) -> bool:
        """A client cannot tell until a write fails."""
        return False

    def reset_sequence(self, connection: Connection, table: str) -> None:
        """Moves the id sequence past rows that were inserted with explicit ids."""
        connection.exec_driver_sql(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")

    def close(self) -> None:
        self.one_shot.dispose()


def _add_to_script(cursor: psycopg.Cursor, statement: str, parameters: Any, context: DefaultExecutionContext) -> bool:
    """Holds back a statement of `commit`, and sends them all with the last. Returns False for any other statement."""
    script = context.execution_options.get("script")
    if script is None:
        return False
    script.append(psycopg.ClientCursor(cursor.connection).mogrify(statement, parameters))
    if context.execution_options.get("is_last"):
        cursor.execute(";\n".join(script))
        cursor.set_result(-1)
    return True


def _check_encoding(connection: WatchfulConnection) -> WatchfulConnection:
    if connection.pgconn.parameter_status(b"server_encoding") == b"SQL_ASCII":
        connection.close()
        raise ConflictError(
            "The database's encoding is SQL_ASCII. Create it with `createdb --encoding UTF8 --template template0`.",
            code="database_encoding",
        )
    return connection
