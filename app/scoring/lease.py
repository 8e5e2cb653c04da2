"""This process's leased copy of the snapshot."""

import asyncio
import math
from time import monotonic

from sqlalchemy.exc import SQLAlchemyError

from app.core.errors import UnavailableError
from app.registry.db.database import Database
from app.registry.snapshot import LEASE_SECONDS, RegistrySnapshot, read_snapshot


class Lease:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._snapshot: RegistrySnapshot | None = None
        self._read_at = -math.inf
        self._turn = asyncio.Lock()

    async def snapshot(self, *, max_age: float = LEASE_SECONDS) -> RegistrySnapshot:
        oldest = monotonic() - max_age
        if self._snapshot and self._read_at > oldest:
            return self._snapshot
        async with self._turn:  # waiters share one read
            if not self._snapshot or self._read_at <= oldest:
                started = monotonic()
                self._snapshot = await asyncio.to_thread(self._read)
                self._read_at = started
            return self._snapshot

    def _read(self) -> RegistrySnapshot:
        try:
            with self._database.reading() as session:
                return read_snapshot(session, self._snapshot)
        except SQLAlchemyError as error:
            raise UnavailableError("The registry's database cannot be read. Try again shortly.") from error
