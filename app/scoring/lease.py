"""This process's copy of the registry's snapshot, which it may trust for `LEASE_SECONDS`."""

import asyncio
import math
from time import monotonic

from sqlalchemy.exc import SQLAlchemyError

from app.core.errors import UnavailableError
from app.registry.db.database import Database
from app.registry.snapshot import LEASE_SECONDS, RegistrySnapshot, read_snapshot


class SnapshotLease:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._snapshot: RegistrySnapshot | None = None
        self._read_at = -math.inf
        self._lock = asyncio.Lock()

    async def snapshot(self, *, max_age: float = LEASE_SECONDS) -> RegistrySnapshot:
        """Reads the registry again only if the copy is more than `max_age` seconds old."""
        cutoff = monotonic() - max_age
        if self._snapshot and self._read_at > cutoff:
            return self._snapshot
        async with self._lock:  # waiters share one read
            if not self._snapshot or self._read_at <= cutoff:
                started = monotonic()
                self._snapshot = await asyncio.to_thread(self._read)
                self._read_at = started
            return self._snapshot

    def _read(self) -> RegistrySnapshot:
        try:
            with self._database.reading() as session:
                return read_snapshot(session, self._snapshot)
        except SQLAlchemyError as error:
            message = "The registry's database cannot be read. Try again shortly."
            raise UnavailableError(message, code="database_unavailable") from error
