"""The model versions that this process holds in memory."""

import asyncio
from collections import defaultdict
from contextlib import suppress

from app.core.errors import UnavailableError
from app.registry.directory import LEASE_SECONDS, Entry
from app.registry.files import Files
from app.scoring.lease import Lease
from app.scoring.scorer import Scorer
from app.settings import Settings

MOST_LOADED = 256


class LoadedModels:
    def __init__(self, lease: Lease, files: Files, settings: Settings) -> None:
        self._lease, self._files, self._settings = lease, files, settings
        self.by_entry: dict[Entry, Scorer] = {}
        self._loading: defaultdict[Entry, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def scorer(self, ref: str) -> Scorer:
        entry = (await self._lease.directory()).models.get(ref)
        entry = entry or (await self._lease.directory(max_age=0)).resolve(ref)  # it may be brand new
        async with self._loading[entry]:
            if entry not in self.by_entry:
                self.by_entry[entry] = await asyncio.to_thread(self._load, entry)
            return self.by_entry[entry]

    async def keep_fresh(self) -> None:
        """Renews the lease early, so that no request waits for it, and lets go of deleted models."""
        revision = None
        while True:
            with suppress(UnavailableError):  # requests and /readyz report it
                directory = await self._lease.directory(max_age=0)
                if directory.revision != revision or len(self.by_entry) > MOST_LOADED:
                    revision, stored = directory.revision, set(directory.models.values())
                    kept = [entry for entry in self.by_entry if entry in stored][-MOST_LOADED:]
                    self.by_entry = {entry: self.by_entry[entry] for entry in kept}
            await asyncio.sleep(LEASE_SECONDS / 2)

    def _load(self, entry: Entry) -> Scorer:
        return Scorer(entry, self._files.load(entry.file), self._settings)
