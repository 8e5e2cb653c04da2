"""The model versions that this process holds in memory."""

import asyncio
from collections import Counter
from contextlib import suppress
from weakref import WeakValueDictionary

from app.core.errors import UnavailableError
from app.registry.snapshot import LEASE_SECONDS, Directory, Entry
from app.registry.storage.files import Files
from app.scoring.lease import Lease
from app.scoring.scorer import Scorer
from app.settings import Settings

MOST_LOADED, MOST_UNALIASED = 256, 16


class LoadedModels:
    def __init__(self, lease: Lease, files: Files, settings: Settings) -> None:
        self._lease, self._files, self._settings = lease, files, settings
        self.by_entry: dict[Entry, Scorer] = {}
        self._loading: WeakValueDictionary[Entry, asyncio.Lock] = WeakValueDictionary()

    async def scorer(self, ref: str) -> Scorer:
        entry = (await self._lease.directory()).find(ref)
        entry = entry or (await self._lease.directory(max_age=0)).resolve(ref)  # it may be brand new
        async with self._loading.setdefault(entry, asyncio.Lock()):
            if entry not in self.by_entry:
                self.by_entry[entry] = await asyncio.to_thread(self._load, entry)
            return self.by_entry[entry]

    async def keep_fresh(self) -> None:
        """Renews the lease early, so that no request waits for it, and lets go of versions that were left behind."""
        revision = None
        while True:
            with suppress(UnavailableError):  # requests and /readyz report it
                directory = await self._lease.directory(max_age=0)
                if directory.revision != revision or len(self.by_entry) > MOST_LOADED:
                    revision = directory.revision
                    self.by_entry = {entry: self.by_entry[entry] for entry in self._worth_keeping(directory)}
            await asyncio.sleep(LEASE_SECONDS / 2)

    def _worth_keeping(self, directory: Directory) -> list[Entry]:
        references = Counter(directory.models.values())  # one is its number, and any more are aliases
        unaliased = [entry for entry in self.by_entry if references[entry] == 1][-MOST_UNALIASED:]
        return (unaliased + [entry for entry in self.by_entry if references[entry] > 1])[-MOST_LOADED:]

    def _load(self, entry: Entry) -> Scorer:
        return Scorer(entry, self._files.load(entry.file), self._settings)
