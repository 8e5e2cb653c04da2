"""What is particular to PostgreSQL. It is made to behave like SQLite: readers see a snapshot, writers share a lock."""

from datetime import datetime

from sqlalchemy import URL, ColumnElement, Connection, create_engine, event, func
from sqlalchemy.dialects.postgresql import insert

WRITE_LOCK_ID = int.from_bytes(b"oddsmith")
# A writer that goes silent, as a frozen or cut-off machine does, loses the write lock after this long.
IDLE_WRITER_TIMEOUT_MS = 10_000
# A connection whose other end has vanished fails within seconds. The URL can say otherwise.
TIMEOUTS = {"connect_timeout": "3", "tcp_user_timeout": "10000", "keepalives_idle": "5", "keepalives_interval": "2"}


class Postgres:
    insert = staticmethod(insert)

    def __init__(self, url: URL, timeout_seconds: float) -> None:
        engine = create_engine(
            url.set(drivername="postgresql+psycopg", query=TIMEOUTS | dict(url.query)),
            hide_parameters=True,
            pool_pre_ping=True,
            pool_timeout=timeout_seconds,
            isolation_level="REPEATABLE READ",
        )
        self.reader = engine
        # A writer must see what was committed while it waited for the lock.
        self.writer = engine.execution_options(isolation_level="READ COMMITTED")
        take_write_lock = f"""SELECT set_config('lock_timeout', '{1000 * timeout_seconds:.0f}', true),
            set_config('idle_in_transaction_session_timeout', '{IDLE_WRITER_TIMEOUT_MS}', true),
            pg_advisory_xact_lock({WRITE_LOCK_ID})"""
        event.listen(self.writer, "begin", lambda connection: connection.exec_driver_sql(take_write_lock))

    def clock(self) -> ColumnElement[datetime]:
        """The server's clock, because machines' own clocks differ."""
        return func.timezone("UTC", func.clock_timestamp())

    def truncate_wal(self) -> bool:
        """There is nothing to wait for: the server reuses its log and its dead rows' space when it sees fit."""
        return True

    def reset_sequence(self, connection: Connection, table: str) -> None:
        """Moves the id sequence past rows that were inserted with explicit ids."""
        connection.exec_driver_sql(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
