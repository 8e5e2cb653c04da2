"""This process's leased copy of the directory."""

import asyncio
import math
from time import monotonic

from sqlalchemy.exc import SQLAlchemyError

from app.core.errors import UnavailableError
from app.registry.db.database import Database
from app.registry.snapshot import LEASE_SECONDS, Directory, read_directory


class Lease:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._directory: Directory | None = None
        self._read_at = -math.inf
        self._turn = asyncio.Lock()

    async def directory(self, *, max_age: float = LEASE_SECONDS) -> Directory:
        oldest = monotonic() - max_age
        if self._directory and self._read_at > oldest:
            return self._directory
        async with self._turn:  # waiters share one read
            if not self._directory or self._read_at <= oldest:
                started = monotonic()
                self._directory = await asyncio.to_thread(self._read)
                self._read_at = started
            return self._directory

    def _read(self) -> Directory:
        try:
            with self._database.reading() as session:
                return read_directory(session, self._directory)
        except SQLAlchemyError as error:
            raise UnavailableError("The registry's database cannot be read. Try again shortly.") from error
