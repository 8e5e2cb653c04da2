"""The model versions that this process holds in memory."""

import asyncio
from collections import Counter
from contextlib import suppress
from weakref import WeakValueDictionary

from app.core.errors import UnavailableError
from app.registry.snapshot import LEASE_SECONDS, ModelKey, RegistrySnapshot
from app.registry.storage.files import Files
from app.scoring.lease import Lease
from app.scoring.predictor import Predictor
from app.scoring.scorer import Scorer
from app.settings import Settings

MAX_LOADED, MAX_UNALIASED = 256, 16


class ModelCache:
    def __init__(self, lease: Lease, files: Files, settings: Settings) -> None:
        self._lease, self._files, self._settings = lease, files, settings
        self.by_entry: dict[ModelKey, Scorer] = {}
        self._loading: WeakValueDictionary[ModelKey, asyncio.Lock] = WeakValueDictionary()

    async def scorer(self, ref: str) -> Scorer:
        entry = (await self._lease.snapshot()).find(ref)
        entry = entry or (await self._lease.snapshot(max_age=0)).resolve(ref)  # it may be brand new
        async with self._loading.setdefault(entry, asyncio.Lock()):
            if entry not in self.by_entry:
                self.by_entry[entry] = await asyncio.to_thread(self._load, entry)
            return self.by_entry[entry]

    async def keep_fresh(self) -> None:
        """Renews the lease early, so that no request waits for it, and lets go of versions that were left behind."""
        revision = None
        while True:
            with suppress(UnavailableError):  # requests and /readyz report it
                snapshot = await self._lease.snapshot(max_age=0)
                if snapshot.revision != revision or len(self.by_entry) > MAX_LOADED:
                    revision = snapshot.revision
                    self.by_entry = {entry: self.by_entry[entry] for entry in self._worth_keeping(snapshot)}
            await asyncio.sleep(LEASE_SECONDS / 2)

    def _worth_keeping(self, snapshot: RegistrySnapshot) -> list[ModelKey]:
        references = Counter(snapshot.models.values())  # one is its number, and any more are aliases
        unaliased = [entry for entry in self.by_entry if references[entry] == 1][-MAX_UNALIASED:]
        return (unaliased + [entry for entry in self.by_entry if references[entry] > 1])[-MAX_LOADED:]

    def _load(self, entry: ModelKey) -> Scorer:
        return Scorer(entry, self._files.load(entry.file, Predictor), self._settings)
