"""The model versions that this process holds in memory."""

import asyncio
from collections import Counter
from contextlib import suppress
from weakref import WeakValueDictionary

from app.core.errors import UnavailableError
from app.registry.snapshot import LEASE_SECONDS, ModelKey, RegistrySnapshot
from app.registry.storage.files import Files
from app.scoring.lease import SnapshotLease
from app.scoring.predictor import Predictor
from app.scoring.scorer import Scorer
from app.settings import Settings

MAX_LOADED = 256
MAX_UNALIASED = 16  # versions that are reached only by their number


class ModelCache:
    def __init__(self, lease: SnapshotLease, files: Files, settings: Settings) -> None:
        self._lease = lease
        self._files = files
        self._settings = settings
        self.by_key: dict[ModelKey, Scorer] = {}  # in the order of loading
        self._load_locks: WeakValueDictionary[ModelKey, asyncio.Lock] = WeakValueDictionary()

    async def scorer(self, ref: str) -> Scorer:
        """The version that `ref` names. It is loaded once, however many requests are waiting for it."""
        key = (await self._lease.snapshot()).find(ref)
        if key is None:  # it may be newer than the snapshot
            key = (await self._lease.snapshot(max_age=0)).resolve(ref)
        async with self._load_locks.setdefault(key, asyncio.Lock()):
            if key not in self.by_key:
                self.by_key[key] = await asyncio.to_thread(self._load, key)
            return self.by_key[key]

    async def refresh_forever(self) -> None:
        """Runs until cancelled. Renews the lease early, so that no request waits for it, and evicts versions."""
        revision = None
        while True:
            with suppress(UnavailableError):  # requests and /readyz report it
                snapshot = await self._lease.snapshot(max_age=0)
                if snapshot.revision != revision or len(self.by_key) > MAX_LOADED:
                    revision = snapshot.revision
                    self._evict(snapshot)
            await asyncio.sleep(LEASE_SECONDS / 2)

    def _evict(self, snapshot: RegistrySnapshot) -> None:
        """Drops deleted versions. Over a limit, it drops those without an alias first, the earliest loaded first."""
        references = Counter(snapshot.models.values())  # one is the version's number, and any more are aliases
        unaliased = [key for key in self.by_key if references[key] == 1]
        aliased = [key for key in self.by_key if references[key] > 1]
        kept = (unaliased[-MAX_UNALIASED:] + aliased)[-MAX_LOADED:]
        self.by_key = {key: self.by_key[key] for key in kept}

    def _load(self, key: ModelKey) -> Scorer:
        return Scorer(key, self._files.load(key.file, Predictor), self._settings)
