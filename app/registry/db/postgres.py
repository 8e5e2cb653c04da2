"""What is particular to PostgreSQL. It is made to behave as SQLite does: readers see a snapshot, writers take turns."""

from datetime import datetime

from sqlalchemy import URL, ColumnElement, Connection, create_engine, event, func
from sqlalchemy.dialects.postgresql import insert

WRITERS_LOCK = int.from_bytes(b"oddsmith")
# A writer that goes silent in its turn, as a frozen or cut-off machine does, loses it after this long.
SILENT_WRITER_MS = 10_000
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
        # A writer's snapshot must not date from before its turn.
        self.reader, self.writer = engine, engine.execution_options(isolation_level="READ COMMITTED")
        take_turn = f"""SELECT set_config('lock_timeout', '{1000 * timeout_seconds:.0f}', true),
            set_config('idle_in_transaction_session_timeout', '{SILENT_WRITER_MS}', true),
            pg_advisory_xact_lock({WRITERS_LOCK})"""
        event.listen(self.writer, "begin", lambda connection: connection.exec_driver_sql(take_turn))

    def clock(self) -> ColumnElement[datetime]:
        """The server's, because machines' own clocks differ."""
        return func.timezone("UTC", func.clock_timestamp())

    def empty_log(self) -> bool:
        """There is nothing to wait for: the server reuses its log and its dead rows' space when it sees fit."""
        return True

    def continue_numbering(self, connection: Connection, table: str) -> None:
        """After rows were inserted with ids of their own."""
        connection.exec_driver_sql(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")
