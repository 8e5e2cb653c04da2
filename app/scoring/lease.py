"""This process's copy of the registry's snapshot, which it may trust for `LEASE_SECONDS`."""

import asyncio
import math
from concurrent.futures import ThreadPoolExecutor
from time import monotonic

from sqlalchemy.exc import SQLAlchemyError

from app.core.errors import UnavailableError
from app.logs import log_failure
from app.registry.db.database import Database
from app.registry.snapshot import LEASE_SECONDS, REVISION, RegistrySnapshot, read_snapshot
from app.settings import Settings

RETRY_SECONDS = 0.05


class SnapshotLease:
    """It has a connection and a thread of its own, so that no write can hold up a prediction."""

    def __init__(self, settings: Settings) -> None:
        self._database = Database(settings, for_checkout=True)
        self._thread = ThreadPoolExecutor(1)
        self._deadline_seconds = settings.deadline_seconds
        self._snapshot = RegistrySnapshot(-1, {}, {})
        self._read_at = -math.inf
        self._is_failing = False
        self._renewal: asyncio.Task[None] | None = None

    async def snapshot(self, *, max_age: float = LEASE_SECONDS) -> RegistrySnapshot:
        """Reads the registry again only if the copy is more than `max_age` seconds old. Gives up by the deadline."""
        cutoff = monotonic() - max_age
        if self._read_at > cutoff:
            return self._snapshot
        try:
            async with asyncio.timeout(self._deadline_seconds):
                while self._read_at <= cutoff:
                    if self._renewal is None or self._renewal.done():  # waiters share one read
                        self._renewal = asyncio.create_task(self._renew())
                    await asyncio.shield(self._renewal)
        except TimeoutError:
            message = "The registry's database cannot be read. Try again shortly."
            raise UnavailableError(message, code="database_unavailable") from None
        return self._snapshot

    def close(self) -> None:
        self._database.close()

    async def _renew(self) -> None:
        started = monotonic()
        try:
            self._snapshot = await asyncio.wrap_future(self._thread.submit(self._read))
            self._read_at = started
            self._is_failing = False
        except SQLAlchemyError:
            if not self._is_failing:
                log_failure("the registry cannot be read")
            self._is_failing = True
            await asyncio.sleep(RETRY_SECONDS)

    def _read(self) -> RegistrySnapshot:
        [(revision,)] = self._database.query(REVISION)
        if revision == self._snapshot.revision:
            return self._snapshot
        with self._database.reading() as session:
            return read_snapshot(session)
