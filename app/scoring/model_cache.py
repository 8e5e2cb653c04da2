"""The model versions that this process holds in memory. Past a size, the least recently used ones go."""

import asyncio
from collections import OrderedDict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import NamedTuple

from anyio import CapacityLimiter, to_thread

from app.core.errors import UnavailableError
from app.logs import log, log_failure
from app.processes import usable_memory
from app.registry.snapshot import LEASE_SECONDS, ModelKey, RegistrySnapshot
from app.registry.storage.files import Files
from app.scoring.footprint import footprint
from app.scoring.lease import SnapshotLease
from app.scoring.live_history import LiveHistories
from app.scoring.predictor import Predictor
from app.scoring.scorer import Scorer
from app.settings import MEGABYTE, Settings

DEFAULT_MEMORY_SHARE = 0.2  # for all API processes together. It is what a job leaves by default
FETCH_THREADS = 32
LOAD_THREADS = 8

Preparation = Callable[[Scorer, RegistrySnapshot], Awaitable[None]]


class _Loaded(NamedTuple):
    scorer: Scorer
    size: int  # in bytes


class _Loading(NamedTuple):
    fetch_ended: asyncio.Event
    task: asyncio.Task[Scorer]


class ModelCache:
    def __init__(
        self, lease: SnapshotLease, files: Files, histories: LiveHistories, settings: Settings, prepare: Preparation
    ) -> None:
        """`prepare` readies whatever else a preloaded version needs to decide."""
        self._prepare = prepare
        self._lease = lease
        self._files = files
        self._histories = histories
        self._settings = settings
        self._max_size = (
            settings.max_model_cache_mb * MEGABYTE
            if settings.max_model_cache_mb
            else DEFAULT_MEMORY_SHARE * usable_memory() / settings.workers
        )
        self._size = 0
        self._loaded: OrderedDict[ModelKey, _Loaded] = OrderedDict()  # the least recently used first
        self._loading: dict[ModelKey, _Loading] = {}
        self._preloaded: set[ModelKey] = set()
        self.has_preloaded = False
        self._preload_lock = asyncio.Lock()
        self._fetch_threads = CapacityLimiter(FETCH_THREADS)
        self._load_threads = CapacityLimiter(LOAD_THREADS)

    def get(self, key: ModelKey) -> Scorer | None:
        """The version, if it is in memory. This counts as a use."""
        loaded = self._loaded.get(key)
        if loaded is None:
            return None
        self._loaded.move_to_end(key)
        return loaded.scorer

    async def scorer(self, ref: str) -> Scorer:
        """The version that `ref` names."""
        return await self.load(await self.fetch(ref))

    async def fetch(self, ref: str) -> ModelKey:
        """The half of `scorer` that waits for the database and the bucket. The load goes on if this is cancelled."""
        key = (await self._lease.snapshot()).find(ref)
        if key is None:  # it may be newer than the snapshot
            key = (await self._lease.snapshot(max_age=0)).resolve(ref)
        if key not in self._loaded:
            loading = self._start_loading(key)
            await loading.fetch_ended.wait()
            if loading.task.done():
                loading.task.result()  # raises if the fetch failed
        return key

    async def load(self, key: ModelKey) -> Scorer:
        """A version is loaded once, however many requests wait for it, and whether or not they give up."""
        return self.get(key) or await asyncio.shield(self._start_loading(key).task)

    async def _preload(self, snapshot: RegistrySnapshot) -> None:
        """Loads the live versions that have a policy, so that no first decision waits for that.

        History takes seconds to load, so the newest version of a model that has one is loaded before it goes live.
        Each is tried once: otherwise, versions that do not fit together would evict one another at every change.
        """
        newest = {key.name: key for key in sorted(snapshot.models.values()) if key.name in snapshot.with_history}
        deciding = {key for key in snapshot.policies if snapshot.models.get(key.name) == key} | {*newest.values()}
        async with self._preload_lock:
            self._preloaded &= deciding
            for key in deciding - self._preloaded:
                with suppress(Exception):  # it is logged, and the next request tries again
                    await self.load(key)
                self._preloaded.add(key)
            for key in deciding:
                if loaded := self._loaded.get(key):
                    await self._prepare(loaded.scorer, snapshot)
            self.has_preloaded = True

    async def refresh_forever(self) -> None:
        """Runs until cancelled. Renews the lease early, so that no request waits for it, and follows its changes."""
        revision = None
        async with asyncio.TaskGroup() as background:
            while True:
                with suppress(UnavailableError):  # requests and /readyz report it
                    snapshot = await self._lease.snapshot(max_age=0)
                    if snapshot.revision != revision:
                        revision = snapshot.revision
                        self._drop_deleted(snapshot)
                        background.create_task(self._preload(snapshot))
                await asyncio.sleep(LEASE_SECONDS / 2)

    def _start_loading(self, key: ModelKey) -> _Loading:
        if key not in self._loading:
            fetch_ended = asyncio.Event()
            task = asyncio.create_task(self._fetch_and_load(key, fetch_ended))
            # Every caller may have left, and asyncio would log an error that nobody retrieved a second time.
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
            self._loading[key] = _Loading(fetch_ended, task)
        return self._loading[key]

    async def _fetch_and_load(self, key: ModelKey, fetch_ended: asyncio.Event) -> Scorer:
        try:
            await to_thread.run_sync(self._files.path, key.file, limiter=self._fetch_threads)
            fetch_ended.set()
            loaded = await to_thread.run_sync(self._read, key, limiter=self._load_threads)
        except Exception:
            log_failure("loading a model failed", model=key.name, version=key.version)
            raise
        finally:
            fetch_ended.set()
            del self._loading[key]
        while self._loaded and self._size + loaded.size > self._max_size:  # one that is larger still stays, alone
            self._drop(next(iter(self._loaded)))
        self._loaded[key] = loaded
        self._size += loaded.size
        log("model loaded", model=key.name, version=key.version, bytes=loaded.size)
        return loaded.scorer

    def _read(self, key: ModelKey) -> _Loaded:
        scorer = Scorer(key, self._files.load(key.file, Predictor), self._settings)
        size = footprint(scorer)  # without its history, which versions share
        scorer.log = self._histories.of(key.name, scorer.predictor)
        return _Loaded(scorer, size)

    def _drop_deleted(self, snapshot: RegistrySnapshot) -> None:
        for key in self._loaded.keys() - snapshot.models.values():
            self._drop(key)

    def _drop(self, key: ModelKey) -> None:
        self._size -= self._loaded.pop(key).size
